"""mqadmin on whole servers: figures, exports, configuration and maintenance."""

import json

from testbed import BROKER_NAME, CLUSTER_NAME, wait_until
from tests.interop.clients import now_ms, numbered, refusal, texts
from tests.interop.printed import pairs, rows

IN_CLUSTER = ("-c", CLUSTER_NAME)


def test_figures_are_real(stage):
    started = now_ms()
    broker = stage.use_private_cluster().broker_address
    topic = stage.topic(2)
    consumer = stage.push_consumer(topic)
    consumer.wait_for_retry_queue()
    stage.producer().spread(topic, numbered("m", 7), queues=2)
    last = max(consumer.received.wait(7), key=lambda each: each.commitLogOffset)
    stage.wait_for_commit(consumer.group, topic, [4, 3])

    status = pairs(stage.mqadmin("brokerStatus", "-b", broker), ":")
    assert (status["msgPutTotalTodayNow"], status["msgGetTotalTodayNow"]) == ("7", "7")
    assert started <= int(status["bootTimestamp"]) <= last.storeTimestamp
    assert started <= int(status["earliestMessageTimeStamp"]) <= last.storeTimestamp
    assert int(status["commitLogMaxOffset"]) >= last.commitLogOffset + last.storeSize
    assert status["commitLogMinOffset"] == "0"
    assert 0 < float(status["commitLogDiskRatio"]) < 1
    assert "brokerVersionDesc" in stage.mqadmin("brokerStatus", *IN_CLUSTER)

    [member] = rows(stage.mqadmin("clusterList"), CLUSTER_NAME, BROKER_NAME)
    assert member[:3] == ["0", broker, status["brokerVersionDesc"]]
    assert member[-1] == "true"
    totals = rows(stage.mqadmin("clusterList", "-m"), CLUSTER_NAME, BROKER_NAME)
    assert sum(map(int, totals[0])) == 14  # In and out, today or, just after midnight, yesterday.

    assert rows(stage.mqadmin("topicList", "-c"), CLUSTER_NAME, topic) == [[consumer.group]]
    [group] = rows(stage.mqadmin("consumerProgress"), consumer.group)
    assert [*group[:4], group[-1]] == ["1", "V5_5_0", "PUSH", "CLUSTERING", "0"]

    def counted():  # Apache samples these every 10 s.
        [figures] = rows(stage.mqadmin("statsAll", "-t", topic), topic, consumer.group)
        return [figures[0], *figures[-2:]] == ["0", "7", "7"]

    wait_until(counted, "statsAll to count 7 in and 7 out")

    folder = stage.directory()
    exports = {}
    for what in ("Metadata", "Configs", "Metrics"):
        assert "success" in stage.mqadmin(f"export{what}", *IN_CLUSTER, "-f", folder)
        exports[what] = json.loads((folder / f"{what.lower()}.json").read_text())
    assert list(exports["Metadata"]["topicConfigTable"]) == [topic]
    assert list(exports["Metadata"]["subscriptionGroupTable"]) == [consumer.group]
    assert exports["Configs"]["clusterScale"]["masterBrokerSize"] == 1
    assert exports["Configs"]["brokerConfigs"][BROKER_NAME]["flushDiskType"] == "ASYNC_FLUSH"
    report = exports["Metrics"]["evaluateReport"][BROKER_NAME]
    assert report["runtimeVersion"]["clientInfo"] == ["JAVA%V5_5_0"]
    assert (report["runtimeQuota"]["topicSize"], report["runtimeQuota"]["groupSize"]) == (1, 1)


def test_servers_are_reconfigured_and_maintained(stage):
    cluster = stage.use_private_cluster()
    at_broker, path = ("-b", cluster.broker_address), stage.directory() / "elsewhere"
    topic, producer = stage.topic(1), stage.producer()
    producer.send(topic, "kept")

    def update_broker(key, value):
        return stage.mqadmin_unchecked("updateBrokerConfig", *at_broker, "-k", key, "-v", value)

    def update_namesrv(key, value):
        return stage.mqadmin_unchecked("updateNamesrvConfig", "-k", key, "-v", value)

    assert "success" in update_broker("fileReservedTime", 48)
    assert "CODE: 16" in update_broker("brokerConfigPath", path)
    assert {
        "fileReservedTime": "48",
        "brokerName": BROKER_NAME,
        "listenPort": str(cluster.broker.settings["listenPort"]),
        "enablePropertyFilter": "true",
        "storePathRootDir": str(cluster.store),
    }.items() <= pairs(stage.mqadmin("getBrokerConfig", *at_broker), "=").items()

    assert "success" in update_namesrv("orderMessageEnable", True)
    assert "CODE: 16" in update_namesrv("kvConfigPath", path)
    assert {
        "orderMessageEnable": "true",
        "kvConfigPath": str(cluster.namesrv.settings["kvConfigPath"]),
    }.items() <= pairs(stage.mqadmin("getNamesrvConfig"), "=").items()

    for command in ("cleanExpiredCQ", "cleanUnusedTopic", "deleteExpiredCommitLog"):
        assert stage.mqadmin(command, *at_broker).strip() == "success"
    assert texts(stage.reader.read(topic, 1, queues=1)) == ["kept"]

    assert " OK, " in stage.mqadmin("wipeWritePerm", "-b", BROKER_NAME)
    assert stage.route(topic)["perm"] == 4
    assert " OK, " in stage.mqadmin("addWritePerm", "-b", BROKER_NAME)
    assert stage.route(topic)["perm"] == 6

    assert "success" in update_broker("brokerPermission", 4)
    wait_until(lambda: stage.route(topic)["perm"] == 4, "the broker to register as read-only")
    assert texts(stage.reader.read(topic, 1, queues=1)) == ["kept"]
    assert "success" in update_broker("brokerPermission", 2)
    assert refusal(stage.reader.pull, topic, 0, 0)[0] == 16
