"""Delays, timers, transactions and what was administered outlast a stop and a kill."""

import pytest

from testbed import CLUSTER_NAME, wait_until
from tests.interop.clients import now_ms, refusal, texts


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_pending_work_is_finished_after_a_restart(stage, ending):
    cluster = stage.use_private_cluster(messageDelayLevel="10s", transactionCheckMax=1000)
    topic, switched_off = stage.topic(1), stage.unique("group")
    stage.mqadmin("updateSubGroup", "-c", CLUSTER_NAME, "-g", switched_off, "-s", False)
    producer, undecided = stage.producer(), stage.producer(verdict="UNKNOW")
    producer.send(topic, "plain", keys="order-1")
    undecided.transact(topic, "transaction", "UNKNOW")
    undecided.shutdown()
    due = now_ms() + 10_000
    recalled = producer.send(topic, "recalled", deliverTimeMs=due)
    producer.java.recallMessage(topic, recalled["recallHandle"])
    producer.send(topic, "timer", deliverTimeMs=due + 2000)
    producer.send(topic, "level", delayTimeLevel=1)
    producer.send(topic, "tomorrow", delayTimeSec=86_400)

    getattr(cluster.broker, ending)()
    cluster.broker.start()
    heir = stage.producer(undecided.group, verdict="COMMIT_MESSAGE")
    heir.transact(stage.topic(1), "so that the heir knows this broker", "COMMIT_MESSAGE")

    wanted = {"plain", "transaction", "timer", "level"}
    wait_until(lambda: wanted <= set(texts(stage.reader.read_queue(topic, 0))), f"all of {wanted}")
    stored = texts(stage.reader.read_queue(topic, 0))
    # Apache may deliver again what it had delivered just before it ended.
    assert sorted(set(stored) if cluster.kind == "apache" else stored) == sorted(wanted)
    assert set(texts(producer.look_up(topic, "order-1"))) == {"plain"}
    assert refusal(stage.pull_consumer(switched_off).pull, topic, 0, 0)[0] == 16
