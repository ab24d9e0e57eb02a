"""mqadmin on single messages and queues."""

import re
from pathlib import Path

from testbed import BROKER_NAME, wait_until
from tests.interop.clients import numbered, texts
from tests.interop.printed import pairs, rows


def bodies(output):
    return re.findall(r"BODY: (.*)", output)


def test_message_is_found_in_every_way(stage):
    topic, producer, unique_id = stage.topic(2), stage.producer(), stage.unique_id()
    consumer, choosy = stage.push_consumer(topic), stage.push_consumer(topic, "other")
    producer.send(topic, "before", queue=1)
    sent = producer.send(topic, "正文", {"UNIQ_KEY": unique_id}, queue=1, tags="paid", keys="k1 k2")
    producer.send(topic, "after", queue=1, tags="other")
    for each in (consumer, choosy):
        each.wait_for_retry_queue()
        stage.wait_for_commit(each.group, topic, [0, 3])
    producer.look_up(topic, "k2")

    for command, *arguments in [
        ("queryMsgById", "-i", sent["offsetMsgId"]),
        ("queryMsgById", "-i", unique_id),
        ("queryMsgByUniqueKey", "-i", unique_id),
        ("queryMsgByOffset", "-b", BROKER_NAME, "-i", 1, "-o", 1),
    ]:
        output = stage.mqadmin(command, "-t", topic, *arguments)
        shown = pairs(output, ":")
        body_file = Path(shown["Message Body Path"])
        assert body_file.read_text(encoding="utf-8") == "正文"
        body_file.unlink()
        assert {
            "Topic": topic,
            "Tags": "[paid]",
            "Keys": "[k1 k2]",
            "Queue ID": "1",
            "Queue Offset": "1",
            "Store Host": stage.cluster.broker_address,
        }.items() <= shown.items()
        assert f"consumerGroup={consumer.group}, trackType=CONSUMED," in output
        assert f"consumerGroup={choosy.group}, trackType=CONSUMED_BUT_FILTERED," in output

    [found] = rows(stage.mqadmin("queryMsgByKey", "-t", topic, "-k", "k2"), unique_id)
    assert found[:2] == ["1", "1"]


def test_message_is_handed_to_one_consumer_again(stage):
    topic = stage.topic(1)
    sent = stage.producer().send(topic, "again")
    consumer = stage.push_consumer(topic)
    consumer.received.wait(1)
    consumer.wait_for_retry_queue()

    member = ("-g", consumer.group, "-d", consumer.client_id)
    output = stage.mqadmin("queryMsgById", "-t", topic, "-i", sent["offsetMsgId"], *member)
    assert "consumeResult=CR_SUCCESS" in output
    assert texts(consumer.received.all()) == ["again", "again"]


def test_trace_of_a_message(stage):
    topic, producer = stage.topic(1), stage.producer(trace=True)
    consumer = stage.push_consumer(topic, trace=True)
    sent = producer.send(topic, "traced")

    def steps():
        output = stage.mqadmin_unchecked("queryMsgTraceById", "-i", sent["msgId"])
        return {(row[0], row[-1]) for kind in ("Pub", "Sub") for row in rows(output, kind)}

    producer.look_up("RMQ_SYS_TRACE_TOPIC", sent["msgId"])
    expected = {(producer.group, "success"), (consumer.group, "success")}
    wait_until(lambda: steps() == expected, "both ends of the trace")


def test_queues_are_printed(stage):
    topic, producer = stage.topic(2), stage.producer()
    for n, body in enumerate(numbered("m", 6)):
        producer.send(topic, body, queue=n % 2, tags="paid" if n < 3 else "other")
    stored = stage.reader.read(topic, 6, queues=2)

    assert sorted(bodies(stage.mqadmin("printMsg", "-t", topic, "-s", "paid"))) == numbered("m", 3)
    printing = ("-a", BROKER_NAME, "-i", 1, "-p", True, "-d", True)
    by_queue = stage.mqadmin("printMsgByQueue", "-t", topic, *printing)
    assert bodies(by_queue) == ["m-001", "m-003", "m-005"]
    one = stage.mqadmin("consumeMessage", "-t", topic, "-b", BROKER_NAME, "-i", 0, "-o", 1, "-c", 1)
    assert bodies(one) == ["m-002"]

    span = ("-q", 0, "-i", 0, "-c", 2, "-b", stage.cluster.broker_address)
    entries = stage.mqadmin("queryCq", "-t", topic, *span)
    assert "max: 3, min: 0" in entries
    assert re.findall(r"physicOffset=(\d+), physicSize=(\d+), tagsCode=(\d+)", entries) == [
        (str(each.commitLogOffset), str(each.storeSize), "3433164") for each in stored[:2]
    ]


def test_messages_are_sent(stage):
    topic = stage.topic(2)
    message = ("-p", "by hand", "-k", "k", "-c", "paid", "-b", BROKER_NAME, "-i", 1)
    [[queue, status, identifier]] = rows(
        stage.mqadmin("sendMessage", "-t", topic, *message), BROKER_NAME
    )
    [stored] = stage.reader.read(topic, 1, queues=2)
    assert (queue, status, identifier) == ("1", "SEND_OK", stored.id)
    assert (stored.text, stored.tag, stored.queueId) == ("by hand", "paid", 1)

    timed = stage.mqadmin("checkMsgSendRT", "-t", topic, "-a", 3, "-s", 10)
    assert [row[1] for row in rows(timed, BROKER_NAME)] == ["true"] * 3
    assert stage.mqadmin("sendMsgStatus", "-b", BROKER_NAME, "-c", 2).count("SEND_OK") == 2
