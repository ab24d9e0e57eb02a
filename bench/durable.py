"""Sends that wait for the disk or for a slave, beside Apache's broker under the same keys."""

from bench.brokers import Broker
from bench.harness import Run
from bench.load import Sends
from bench.rows import APACHE, GANTRY, Row
from bench.workloads import flood, primed, warm_up
from testbed import BROKER_NAME, wait_until

ROWS = (
    Row("sync-flush", "Sends, 1 KiB, SYNC_FLUSH", "/s", 1.5, 3),
    Row("sync-master", "Sends, 1 KiB, SYNC_MASTER with one slave", "/s", 2, 5),
)

# Without the two counts, Apache's SYNC_MASTER waits for nobody.
_SYNC_MASTER = {"brokerRole": "SYNC_MASTER", "totalReplicas": 2, "inSyncReplicas": 2}


def measure(run: Run) -> None:
    for kind in run.peers(APACHE, GANTRY):
        if run.wants("sync-flush"):
            with run.broker(kind, {"flushDiskType": "SYNC_FLUSH"}, gigabytes=5) as broker:
                _send(run, broker, "sync-flush")
        if run.wants("sync-master"):
            with run.broker(kind, _SYNC_MASTER, gigabytes=10) as broker:
                _add_slave(broker)
                _send(run, broker, "sync-master")


def _add_slave(broker: Broker) -> None:
    if broker.cluster:
        broker.cluster.add_broker(BROKER_NAME, {"brokerId": 1, "brokerRole": "SLAVE"})
    probe = broker.load("probe")
    wait_until(lambda: probe.send(Sends(1, 10)).acknowledged, "the slave to be in sync")


def _send(run: Run, broker: Broker, key: str) -> None:
    warm = broker.load("warm")
    warm_up(run, broker, lambda seconds: warm.send(Sends(run.count(200_000), seconds)))
    load = primed(broker, "durable")
    run.settle()
    sent = load.send(flood(run))
    load.drain()
    run.record(key, broker.kind, sent.send_rate, sent)
