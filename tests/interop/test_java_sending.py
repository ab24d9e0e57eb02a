"""Every kind of send from the Java clients, and what is stored for it."""

import random
import threading
import zlib

import pytest

from testbed import BROKER_NAME, CLUSTER_NAME, wait_until
from tests.interop.clients import Recorder, now_ms, numbered, refusal, texts
from tests.interop.jvm import VERSIONS, each_header, each_version

_codec_property = threading.Lock()


def offset_id(address, log_offset):
    return f"7F000001{int(address.rpartition(':')[2]):08X}{log_offset:016X}"


@each_header
def test_blocking_send_is_stored_field_for_field(stage):
    topic, producer = stage.topic(), stage.producer()
    producer.send(topic, "first", queue=2)
    body = bytes(range(256))
    before = now_ms()
    result = producer.send(topic, body, {"shop": "7"}, queue=2, tags="paid", flag=42)
    after = now_ms()

    _, stored = stage.reader.read(topic, 2)
    assert result["messageQueue"] == {"topic": topic, "brokerName": BROKER_NAME, "queueId": 2}
    assert (result["queueOffset"], result["regionId"]) == (1, "DefaultRegion")
    assert result["offsetMsgId"] == offset_id(stage.cluster.broker_address, stored.commitLogOffset)
    assert (stored.id, stored.msgId) == (result["msgId"], result["offsetMsgId"])
    assert (stored.topic, stored.queueId, stored.queueOffset) == (topic, 2, 1)
    assert (stored.body, stored.bodyCRC) == (body, zlib.crc32(body) & 0x7FFFFFFF)
    assert (stored.tag, stored.flag, stored.sysFlag, stored.reconsumeTimes) == ("paid", 42, 0, 0)
    # Without a region in the message, a consumer of 5.x drops its traces.
    added = {"CLUSTER": CLUSTER_NAME, "MSG_REGION": "DefaultRegion", "TRACE_ON": "true"}
    assert {"shop": "7", **added}.items() <= stored.properties.items()
    assert before <= stored.bornTimestamp <= stored.storeTimestamp <= after
    assert stored.storeHost == stage.cluster.broker_address
    assert stored.bornHost.startswith("127.0.0.1:")
    assert stored.bornHost != stored.storeHost


@each_version
def test_sends_without_a_queue_use_all_queues(stage):
    topic, producer = stage.topic(), stage.producer()
    results = {body: producer.send(topic, body) for body in numbered("m", 24)}

    stored = stage.reader.read(topic, 24)
    assert {each.text: (each.queueId, each.queueOffset) for each in stored} == {
        body: (result["messageQueue"]["queueId"], result["queueOffset"])
        for body, result in results.items()
    }
    assert {each.queueId for each in stored} == {0, 1, 2, 3}


@each_header
def test_asynchronous_sends_each_get_their_own_answer(stage):
    topic, producer = stage.topic(), stage.producer()
    results = Recorder(stage.jvm, dict)
    callback = results.java.sendCallback()
    for body in numbered("m", 100):
        producer.java.send(producer.message(topic, body), callback)

    answers = results.wait(100)
    assert {answer["sendStatus"] for answer in answers} == {"SEND_OK"}
    stored = stage.reader.read(topic, 100)
    assert sorted(texts(stored)) == numbered("m", 100)
    assert {each.id: each.msgId for each in stored} == {
        answer["msgId"]: answer["offsetMsgId"] for answer in answers
    }


@each_header
def test_one_way_sends_are_stored(stage):
    topic, producer = stage.topic(), stage.producer()
    for body in numbered("m", 20):
        producer.java.sendOneway(producer.message(topic, body))

    assert sorted(texts(stage.reader.read(topic, 20))) == numbered("m", 20)


@each_header
def test_batch_becomes_consecutive_records(stage):
    topic, producer = stage.topic(), stage.producer()
    producer.send(topic, "before", queue=1)
    batch = [
        producer.message(topic, body, {"n": n}, tags=f"tag{n}", flag=n)
        for n, body in enumerate(numbered("m", 5))
    ]
    result = stage.jvm.plain(producer.java.send(batch, producer.queue(topic, 1)))

    _, *stored = stage.reader.read(topic, 6)
    assert (result["sendStatus"], result["queueOffset"]) == ("SEND_OK", 1)
    assert result["msgId"].split(",") == [each.id for each in stored]
    assert result["offsetMsgId"].split(",") == [each.msgId for each in stored]
    assert [(m.text, m.queueOffset, m.tag, m.flag, m.properties["n"]) for m in stored] == [
        (f"m-{n:03}", n + 1, f"tag{n}", n, str(n)) for n in range(5)
    ]
    assert texts(stage.reader.pull(topic, 1, 0, "tag3").messages) == ["m-003"]


@each_version
@pytest.mark.parametrize(("asked", "created"), [(4, 4), (100, 8)])
def test_first_send_creates_the_topic(stage, asked, created):
    topic, producer = stage.unique("auto"), stage.producer(defaultTopicQueueNums=asked)
    producer.send(topic, "first")

    stage.wait_for_route(topic)
    assert stage.reader.java.fetchSubscribeMessageQueues(topic).size() == created
    assert texts(stage.reader.read(topic, 1, created)) == ["first"]


@each_version
def test_vip_channel_takes_sends_and_offsets(stage):
    topic = stage.topic(1)
    result = stage.producer(vipChannelEnabled=True).send(topic, "by the side door")
    consumer = stage.push_consumer(topic, vipChannelEnabled=True)

    assert texts(consumer.received.wait(1)) == ["by the side door"]
    # The id names the main port, whichever port took the message.
    assert result["offsetMsgId"][:16] == offset_id(stage.cluster.broker_address, 0)[:16]
    stage.wait_for_commit(consumer.group, topic, [1])


@each_header
def test_text_outside_ascii_survives(stage):
    topic, producer = stage.topic(1), stage.producer()
    properties = {"城市": "杭州", "mood": "😀 café", "quoted": 'a "b" \\ \n\t{c}'}
    for tag in ("订单", "😀", "plain"):
        producer.send(topic, f"{tag}的正文", properties, tags=tag)

    consumer = stage.push_consumer(topic, "订单 || 😀")
    received = consumer.received.wait(2)
    assert sorted(texts(received)) == ["订单的正文", "😀的正文"]
    assert all(properties.items() <= each.properties.items() for each in received)
    assert texts(stage.reader.pull(topic, 0, 0, "😀").messages) == ["😀的正文"]


@each_version
@pytest.mark.parametrize(("codec", "flag"), [("ZLIB", 0x301), ("LZ4", 0x101), ("ZSTD", 0x201)])
def test_compressed_body_is_stored_compressed_and_read_by_both_clients(stage, codec, flag):
    topic, system = stage.topic(1), stage.jvm.own("java.lang.System")
    # Read when a producer is made. The setter of 4.9.8 changes the flag but not the compressor.
    with _codec_property:
        system.setProperty("rocketmq.message.compressType", codec)
        producer = stage.producer()
        system.clearProperty("rocketmq.message.compressType")
    body = "订单 order ".encode() * 5000
    producer.send(topic, body)

    for version in VERSIONS:
        [stored] = stage.with_client(version).reader.read(topic, 1, queues=1)
        assert stored.body == body
        assert stored.storeSize < 2000
        # The newer client clears the lowest bit once it has decompressed the body.
        assert stored.sysFlag | 1 == flag


@each_version
def test_large_bodies_come_back_whole(stage):
    topic, producer = stage.topic(1), stage.producer(compressMsgBodyOverHowmuch=2**30)
    bodies = [random.Random(size).randbytes(size) for size in (300_000, 4 * 2**20, 1)]
    for body in bodies:
        producer.send(topic, body)

    assert [each.body for each in stage.reader.read(topic, 3, queues=1)] == bodies


@each_version
def test_message_past_a_limit_is_refused_and_not_stored(stage):
    topic = stage.topic(1)
    producer = stage.producer(compressMsgBodyOverHowmuch=2**30, maxMessageSize=2**23)

    assert refusal(producer.send, topic, bytes(4 * 2**20 + 1), queue=0)[0] == 13
    assert refusal(producer.send, topic, "m", {"long": "x" * 33_000}, queue=0)[0] == 13
    assert producer.send(topic, "fits")["queueOffset"] == 0


def test_sends_reach_both_brokers_and_go_on_when_one_dies(stage):
    second = stage.use_private_cluster().add_broker("broker-b")
    topic, producer = stage.topic(2), stage.producer()

    def brokers_of(bodies):
        return {producer.send(topic, body)["messageQueue"]["brokerName"] for body in bodies}

    assert brokers_of(numbered("both", 16)) == {BROKER_NAME, "broker-b"}
    assert sorted(texts(stage.push_consumer(topic).received.wait(16))) == numbered("both", 16)
    second.kill()
    assert brokers_of(numbered("one", 8)) == {BROKER_NAME}
    wait_until(
        lambda: producer.java.fetchPublishMessageQueues(topic).size() == 2,
        "the name server to drop the dead broker",
    )
