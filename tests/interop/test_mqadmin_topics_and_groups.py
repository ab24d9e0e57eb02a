"""mqadmin on topics, groups, progress and connections."""

import json
from datetime import UTC, datetime

from testbed import BROKER_NAME, CLUSTER_NAME, wait_until
from tests.interop.clients import numbered, texts, tick
from tests.interop.jvm import OLD
from tests.interop.printed import pairs, rows

IN_CLUSTER = ("-c", CLUSTER_NAME)


def stopped_group(stage, topic, offsets):
    """A group that has consumed the topic up to `offsets`, and has no member left."""
    consumer = stage.push_consumer(topic)
    consumer.wait_for_retry_queue()
    stage.wait_for_commit(consumer.group, topic, offsets)
    consumer.shutdown()
    return consumer.group


def test_topic_is_created_listed_changed_and_deleted(stage):
    topic, broker = stage.unique("topic"), stage.cluster.broker_address
    created = stage.mqadmin("updateTopic", *IN_CLUSTER, "-t", topic, "-r", 3, "-w", 2)
    assert f"create topic to {broker} success" in created
    stage.wait_for_route(topic)

    assert [topic] in rows(stage.mqadmin("topicList"))
    assert stage.mqadmin("topicClusterList", "-t", topic).split() == [CLUSTER_NAME]
    assert f'0:"{broker}"' in stage.mqadmin("topicRoute", "-t", topic)
    route = rows(stage.mqadmin("topicRoute", "-t", topic, "-l"), CLUSTER_NAME)
    assert route == [[BROKER_NAME, f"{{0={broker}}}", "3", "2", "6"]]
    shares = json.loads(stage.mqadmin("allocateMQ", "-t", topic, "-i", "127.0.0.1,127.0.0.2"))
    assert sorted(map(len, shares["result"].values())) == [1, 2]

    assert "from 6 to 4" in stage.mqadmin("updateTopicPerm", "-b", broker, "-t", topic, "-p", 4)
    wait_until(lambda: stage.route(topic)["perm"] == 4, "the new permission")

    assert "NameServer success" in stage.mqadmin("deleteTopic", *IN_CLUSTER, "-t", topic)
    assert [topic] not in rows(stage.mqadmin("topicList"))
    assert "CODE: 17" in stage.mqadmin_unchecked("topicRoute", "-t", topic)


def test_deleted_topic_starts_again_at_zero(stage):
    topic, producer = stage.topic(1), stage.producer()
    producer.spread(topic, numbered("gone", 3), queues=1)
    group = stopped_group(stage, topic, [3])

    stage.mqadmin("deleteTopic", *IN_CLUSTER, "-t", topic)
    stage.cluster.create_topic(topic, 1)
    assert stage.committed(group, topic, 1) == [None]
    assert producer.send(topic, "anew", queue=0)["queueOffset"] == 0
    assert texts(stage.reader.read(topic, 1, queues=1)) == ["anew"]


def test_system_topic_cannot_be_changed(stage):
    output = stage.mqadmin_unchecked("updateTopic", *IN_CLUSTER, "-t", "SCHEDULE_TOPIC_XXXX")
    assert "CODE: 29" in output
    assert stage.route("SCHEDULE_TOPIC_XXXX")["readQueueNums"] == 18


def test_topics_and_groups_are_created_from_lists(stage):
    topics, groups = [stage.unique("topic") for _ in "ab"], [stage.unique("group") for _ in "ab"]
    file = stage.directory() / "list.json"
    shape = {"readQueueNums": 3, "writeQueueNums": 3, "perm": 6}
    file.write_text(json.dumps([{"topicName": name, **shape} for name in topics]))
    assert "success" in stage.mqadmin("updateTopicList", *IN_CLUSTER, "-f", file)
    file.write_text(json.dumps([{"groupName": name, "retryMaxTimes": 3} for name in groups]))
    assert "success" in stage.mqadmin("updateSubGroupList", *IN_CLUSTER, "-f", file)

    for topic, group in zip(topics, groups, strict=True):
        stage.wait_for_route(topic)
        assert shape.items() <= stage.route(topic).items()
        assert pairs(stage.mqadmin("getConsumerConfig", "-g", group), "=")["retryMaxTimes"] == "3"


def test_topic_status_shows_each_queue(stage):
    topic = stage.topic(2)
    stage.producer().spread(topic, numbered("m", 3), queues=1)
    *_, last = stage.reader.read(topic, 3, queues=2)
    stored = datetime.fromtimestamp(last.storeTimestamp // 1000, UTC)

    assert rows(stage.mqadmin("topicStatus", "-t", topic), BROKER_NAME) == [
        ["0", "0", "3", f"{stored:%F}", f"{stored:%T},{last.storeTimestamp % 1000:03}"],
        ["1", "0", "0"],
    ]


def test_key_values_and_order_configuration(stage):
    topic = stage.topic(2)
    order = ("updateOrderConf", "-t", topic, "-m")
    assert "success" in stage.mqadmin(*order, "put", "-v", "broker-a:2")
    assert "orderConf=[broker-a:2]" in stage.mqadmin(*order, "get")
    assert "success" in stage.mqadmin(*order, "delete")
    assert "CODE: 22" in stage.mqadmin_unchecked(*order, "get")

    entry = ("-s", "ORDER_TOPIC_CONFIG", "-k", topic)
    assert "success" in stage.mqadmin("updateKvConfig", *entry, "-v", "broker-a:1")
    assert "orderConf=[broker-a:1]" in stage.mqadmin(*order, "get")
    assert "success" in stage.mqadmin("deleteKvConfig", *entry)
    assert "CODE: 22" in stage.mqadmin_unchecked(*order, "get")


def delete_group(stage, group, topic):
    assert "success" in stage.mqadmin("deleteSubGroup", *IN_CLUSTER, "-g", group, "-r", True)
    assert stage.mqadmin("getConsumerConfig", "-g", group).strip() == ""
    assert stage.committed(group, topic, 1) == [None]


def test_group_is_created_shown_and_deleted(stage):
    group, topic = stage.unique("group"), stage.topic(1)
    created = stage.mqadmin(
        "updateSubGroup", *IN_CLUSTER, "-g", group, "-r", 5, "-q", 2, "-d", True
    )
    assert f"create subscription group to {stage.cluster.broker_address} success" in created
    assert {
        "groupName": group,
        "consumeEnable": "true",
        "consumeBroadcastEnable": "true",
        "retryQueueNums": "2",
        "retryMaxTimes": "5",
    }.items() <= pairs(stage.mqadmin("getConsumerConfig", "-g", group), "=").items()

    stage.producer().send(topic, "m")
    consumer = stage.push_consumer(topic, group=group)
    consumer.wait_for_queues(f"%RETRY%{group}", 2)
    stage.wait_for_commit(group, topic, [1])
    if stage.cluster.kind != "apache":  # There, a held pull may create the group again.
        consumer.shutdown()
        delete_group(stage, group, topic)


def test_group_is_deleted_with_its_offsets(stage):
    # It never pulls: a held pull would make Apache's broker create the group again.
    group, topic = stage.unique("group"), stage.topic(1)
    stage.mqadmin("updateSubGroup", *IN_CLUSTER, "-g", group)
    stage.producer().send(topic, "m")
    consumer = stage.pull_consumer(group)
    consumer.commit(topic, 0, 1)
    stage.wait_for_commit(group, topic, [1])
    consumer.java.shutdown()
    delete_group(stage, group, topic)


def test_progress_shows_the_backlog(stage):
    topic, producer = stage.topic(2), stage.producer()
    producer.spread(topic, numbered("read", 4), queues=2)
    group = stopped_group(stage, topic, [2, 2])
    producer.spread(topic, numbered("unread", 3), queues=1)
    stage.reader.read(topic, 7, queues=2)

    progress = stage.mqadmin("consumerProgress", "-g", group)
    expected = [["0", "5", "2", "3"], ["1", "2", "2", "0"]]
    assert [row[:4] for row in rows(progress, topic, BROKER_NAME)] == expected
    assert "Consume Diff Total: 3" in progress
    on_broker = stage.mqadmin("brokerConsumeStats", "-b", stage.cluster.broker_address)
    assert [row[:4] for row in rows(on_broker, topic, group, BROKER_NAME)] == expected


def test_offsets_of_a_stopped_group_are_reset_skipped_and_cloned(stage):
    topic, producer = stage.topic(2), stage.producer()
    producer.spread(topic, numbered("early", 2), queues=2)
    moment = tick()
    producer.spread(topic, numbered("late", 5), queues=2)
    group = stopped_group(stage, topic, [4, 3])
    target = ("-g", group, "-t", topic)

    reset = stage.mqadmin("resetOffsetByTime", *target, "-s", moment)
    assert sorted(rows(reset, BROKER_NAME)) == [["0", "1"], ["1", "1"]]
    assert stage.committed(group, topic, 2) == [1, 1]

    skipped = stage.mqadmin("skipAccumulatedMessage", *target)
    assert sorted(rows(skipped, BROKER_NAME)) == [["0", "4"], ["1", "3"]]
    assert stage.committed(group, topic, 2) == [4, 3]

    one_queue = ("-b", stage.cluster.broker_address, "-q", 0, "-o", 2)
    stage.mqadmin("resetOffsetByTime", *target, "-s", 1, *one_queue)
    assert stage.committed(group, topic, 2) == [2, 3]

    clone = stage.unique("group")
    cloning = ("cloneGroupOffset", "-s", group, "-d", clone, "-t", topic)
    assert "CODE: 26" in stage.mqadmin_unchecked("skipAccumulatedMessage", "-g", clone, "-t", topic)
    stage.mqadmin("updateSubGroup", *IN_CLUSTER, "-g", clone)
    assert "success" in stage.mqadmin(*cloning)
    for name in (group, clone):
        received = stage.push_consumer(topic, group=name).wait_nudging(2)
        assert sorted(texts(received)) == ["late-002", "late-004"]


def test_connections_and_status_of_a_running_group(stage):
    topic = stage.topic(2)
    stage.producer().spread(topic, numbered("m", 3), queues=2)
    new = stage.push_consumer(topic, "a || b")
    old = stage.with_client(OLD).push_consumer(topic, "a || b", group=new.group)
    for member in (new, old):
        member.wait_for_queues(topic, 1)
    stage.wait_for_commit(new.group, topic, [2, 1])
    stage.wait_for_route(f"%RETRY%{new.group}")

    connections = stage.mqadmin("consumerConnection", "-g", new.group)
    for member, version in ((new, "V5_5_0"), (old, "V4_9_8")):
        [[address, *kind]] = rows(connections, member.client_id)
        assert (address.partition(":")[0], kind) == ("127.0.0.1", ["JAVA", version])
        status = stage.mqadmin_unchecked("consumerStatus", "-g", new.group, "-i", member.client_id)
        assert f"Topic: {topic}" in status
        assert "SubExpression: a || b" in status
    assert rows(connections, topic) == [["a", "||", "b"]]
    assert {
        "ConsumeType": "CONSUME_PASSIVELY",
        "MessageModel": "CLUSTERING",
        "ConsumeFromWhere": "CONSUME_FROM_FIRST_OFFSET",
    }.items() <= pairs(connections, ":").items()
    assert "Same subscription" in stage.mqadmin("consumerStatus", "-g", new.group)
    progress = stage.mqadmin("consumerProgress", "-g", new.group, "-s", True)
    assert [row[3] for row in rows(progress, topic, BROKER_NAME)] == ["127.0.0.1"] * 2

    for member in (new, old):
        member.shutdown()
    assert "CODE: 206" in stage.mqadmin_unchecked("consumerConnection", "-g", new.group)


def test_producer_connections(stage):
    topic, producer = stage.topic(1), stage.producer()
    producer.send(topic, "m")
    stage.wait_for_producer(producer)
    asking = ("producerConnection", "-g", producer.group, "-t", topic)

    [[client_id, _, *kind]] = rows(stage.mqadmin(*asking), "0001")
    assert (client_id, kind) == (producer.client_id, ["JAVA", "V5_5_0"])
    everyone = stage.mqadmin("producer", "-b", stage.cluster.broker_address)
    assert f"({producer.group}) instance : clientId={producer.client_id}," in everyone
    producer.shutdown()
    assert producer.client_id not in stage.mqadmin_unchecked(*asking)
