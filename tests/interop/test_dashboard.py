"""The calls behind the RocketMQ dashboard's pages, made as it makes them: on the VIP channel."""

from testbed import BROKER_NAME, CLUSTER_NAME, wait_until
from tests.interop.clients import Received, numbered, refusal, texts, tick

TIMEOUT_MS = 30_000


class Dashboard:
    """A DefaultMQAdminExt whose methods return plain values."""

    def __init__(self, stage):
        self.java = stage.admin(vipChannelEnabled=True)
        self._jvm = stage.jvm

    def __getattr__(self, method):
        return lambda *arguments: self._jvm.plain(getattr(self.java, method)(*arguments))


def test_cluster_page(stage):
    dashboard, broker = Dashboard(stage), stage.cluster.broker_address

    cluster = dashboard.examineBrokerClusterInfo()
    assert cluster["clusterAddrTable"] == {CLUSTER_NAME: [BROKER_NAME]}
    assert cluster["brokerAddrTable"][BROKER_NAME]["brokerAddrs"] == {"0": broker}
    assert dashboard.getBrokerConfig(broker)["brokerClusterName"] == CLUSTER_NAME
    figures = dashboard.fetchBrokerRuntimeStats(broker)["table"]
    for rate in ("putTps", "getTotalTps", "getTransferredTps"):
        assert all(float(number) >= 0 for number in figures[rate].split())
    for total in ("Put", "Get"):
        counts = [figures[f"msg{total}Total{day}"] for day in ("YesterdayMorning", "TodayMorning")]
        assert int(counts[0]) <= int(counts[1]) <= int(figures[f"msg{total}TotalTodayNow"])


def test_topic_page(stage):
    dashboard, broker, topic = Dashboard(stage), stage.cluster.broker_address, stage.unique("topic")
    config = stage.jvm["common.TopicConfig"](topic, 2, 2, 6)
    config.setAttributes({"+message.type": "FIFO"})
    dashboard.createAndUpdateTopicConfig(broker, config)
    stage.wait_for_route(topic)
    producer = stage.producer()
    producer.spread(topic, numbered("m", 3), queues=2)
    stored = stage.reader.read(topic, 3, queues=2)

    expected = {"readQueueNums": 2, "perm": 6, "attributes": {"message.type": "FIFO"}}
    assert expected.items() <= dashboard.examineTopicConfig(broker, topic).items()
    every_topic = dashboard.getAllTopicConfig(broker, TIMEOUT_MS)["topicConfigTable"]
    assert expected.items() <= every_topic[topic].items()
    assert topic in dashboard.fetchAllTopicList()["topicList"]
    assert topic in dashboard.fetchTopicsByCLuster(CLUSTER_NAME)["topicList"]
    assert dashboard.examineTopicStats(topic)["offsetTable"][f"{topic}@0"] == {
        "minOffset": 0,
        "maxOffset": 2,
        "lastUpdateTimestamp": stored[1].storeTimestamp,
    }
    api = producer.java.getDefaultMQProducerImpl().getMqClientFactory().getMQClientAPIImpl()
    system_topics = stage.jvm.plain(api.getSystemTopicList(TIMEOUT_MS))["topicList"]
    assert {CLUSTER_NAME, BROKER_NAME, "TBW102", "SCHEDULE_TOPIC_XXXX"} <= set(system_topics)
    assert topic not in system_topics

    def counted():  # Apache samples this every 10 s.
        stats = dashboard.viewBrokerStatsData(broker, "TOPIC_PUT_NUMS", topic)
        return stats["statsMinute"]["sum"] == 3

    wait_until(counted, "the topic's three messages to be counted")

    dashboard.deleteTopicInBroker({broker}, topic)
    dashboard.deleteTopicInNameServer({stage.cluster.nameserver}, topic)
    assert refusal(dashboard.examineTopicConfig, broker, topic)[0] == 17


def test_consumer_page(stage):
    dashboard, broker, group = Dashboard(stage), stage.cluster.broker_address, stage.unique("group")
    config = stage.jvm["remoting.protocol.subscription.SubscriptionGroupConfig"]()
    stage.jvm.configure(config, groupName=group, retryMaxTimes=3, consumeMessageOrderly=True)
    dashboard.createAndUpdateSubscriptionGroupConfig(broker, config)
    expected = {"groupName": group, "retryMaxTimes": 3, "consumeMessageOrderly": True}
    assert expected.items() <= dashboard.examineSubscriptionGroupConfig(broker, group).items()
    every_group = dashboard.getAllSubscriptionGroup(broker, TIMEOUT_MS)["subscriptionGroupTable"]
    assert expected.items() <= every_group[group].items()

    topic, producer = stage.topic(1), stage.producer()
    producer.send(topic, "early", tags="paid")
    moment = tick()
    producer.send(topic, "late", tags="paid")
    consumer = stage.push_consumer(topic, "paid", group=group)
    consumer.wait_for_retry_queue()
    stage.wait_for_commit(group, topic, [2])
    queue = f"{topic}@0"

    progress = dashboard.examineConsumeStats(group, topic)["offsetTable"][queue]
    assert (progress["brokerOffset"], progress["consumerOffset"]) == (2, 2)
    assert progress["lastTimestamp"] == max(m.storeTimestamp for m in consumer.received.all())
    [connection] = dashboard.examineConsumerConnectionInfo(group)["connectionSet"]
    assert (connection["clientId"], connection["version"]) == (consumer.client_id, 513)
    assert dashboard.queryTopicConsumeByWho(topic)["groupList"] == [group]
    assert topic in dashboard.queryTopicsByConsumer(group)["topicList"]
    assert dashboard.querySubscription(group, topic)["tagsSet"] == ["paid"]
    assert dashboard.getConsumeStatus(topic, group, "") == {consumer.client_id: {queue: 2}}
    running = dashboard.getConsumerRunningInfo(group, consumer.client_id, True)
    assert running["mqTable"][queue]["commitOffset"] == 2
    assert "PullMessageService" in running["jstack"]

    consumer.shutdown()
    assert refusal(dashboard.examineConsumerConnectionInfo, group)[0] == 206
    [rollback] = dashboard.resetOffsetByTimestampOld(group, topic, moment, True)
    assert (rollback["consumerOffset"], rollback["rollbackOffset"]) == (2, 1)
    assert stage.committed(group, topic, 1) == [1]
    dashboard.deleteSubscriptionGroup(broker, group, True)
    assert stage.committed(group, topic, 1) == [None]


def test_message_and_dead_letter_pages(stage):
    dashboard, topic, producer = Dashboard(stage), stage.topic(1), stage.producer()
    consumer = stage.push_consumer(topic, maxReconsumeTimes=0)
    properties = {"UNIQ_KEY": stage.unique_id(), "failures": 1}
    sent = producer.send(topic, "poison", properties, keys="order-1")
    [dead] = stage.dead_letters(consumer.group, 1)
    consumer.wait_for_retry_queue()
    stage.wait_for_commit(consumer.group, topic, [1])
    producer.look_up(dead.topic, "order-1")

    found = dashboard.queryMessage(topic, "order-1", 64, 0, 2**62)["messageList"]
    assert texts(map(Received, found)) == ["poison"]
    message = dashboard.java.viewMessage(topic, sent["msgId"])
    [track] = dashboard.messageTrackDetail(message)
    assert (track["consumerGroup"], track["trackType"]) == (consumer.group, "CONSUMED")
    assert Received(dashboard.viewMessage(dead.topic, sent["msgId"])).msgId == dead.msgId

    resend = (consumer.group, consumer.client_id, dead.topic, dead.msgId)
    assert dashboard.consumeMessageDirectly(*resend)["consumeResult"] == "CR_SUCCESS"
    assert texts(consumer.received.all()) == ["poison", "poison"]


def test_producer_page(stage):
    dashboard, topic, producer = Dashboard(stage), stage.topic(1), stage.producer()
    producer.send(topic, "m")
    stage.wait_for_producer(producer)

    [connection] = dashboard.examineProducerConnectionInfo(producer.group, topic)["connectionSet"]
    assert (connection["clientId"], connection["language"]) == (producer.client_id, "JAVA")


def test_key_values_are_listed_by_namespace(stage):
    dashboard, namespace = Dashboard(stage), stage.unique("namespace")
    values = {"a": "1", "城市": '"杭州"'}
    for key, value in values.items():
        dashboard.createAndUpdateKvConfig(namespace, key, value)

    assert dashboard.getKVListByNamespace(namespace)["table"] == values


def test_transaction_that_was_given_up_is_checked_again_on_request(stage):
    dashboard, topic, producer = Dashboard(stage), stage.topic(1), stage.producer(verdict="UNKNOW")
    parked = stage.given_up(producer.transact(topic, "second chance", "UNKNOW"))
    producer.shutdown()
    heir = stage.producer(producer.group, verdict="COMMIT_MESSAGE")
    heir.transact(stage.topic(1), "so that the heir knows this broker", "COMMIT_MESSAGE")
    stage.wait_for_producer(heir)

    assert dashboard.resumeCheckHalfMessage(parked.topic, parked.msgId)
    assert set(texts(stage.reader.read(topic, 1, queues=1))) == {"second chance"}
