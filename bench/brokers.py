"""The servers that the generator drives: Gantry's broker, Apache's, and the floor."""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.errors import BenchError
from bench.load import Load, program
from bench.rows import APACHE
from testbed import Cluster, Process, Settings, free_port, wait_until, wire

FLOOR = "floor"

# Those of Apache's start script, but for 2 GiB of heap in place of 8, and that not touched in
# advance: both would count against it in the rows for memory and start time.
SERVER_JVM = (
    "-server",
    "-Xms2g",
    "-Xmx2g",
    "-XX:+UseG1GC",
    "-XX:G1HeapRegionSize=16m",
    "-XX:G1ReservePercent=25",
    "-XX:InitiatingHeapOccupancyPercent=30",
    "-XX:SoftRefLRUPolicyMSPerMB=0",
    "-XX:MaxDirectMemorySize=15g",
)

# The fastest that were found for two cores. Gantry runs with its defaults.
_APACHE_SETTINGS = {
    "useEpollNativeSelector": True,
    "waitTimeMillsInSendQueue": 5000,
    "sendMessageThreadPoolNums": 1,
    "serverSelectorThreads": 1,
    "serverWorkerThreads": 1,
}
_GET_BROKER_CONFIG = 26
_GET_ROUTEINFO_BY_TOPIC = 105


@dataclass(frozen=True)
class Broker:
    """A running broker. It has no `cluster` if somebody else started it."""

    kind: str
    address: str
    folder: Path
    cluster: Cluster | None = None
    start_seconds: float | None = None
    attached_pid: int = 0

    @property
    def pid(self) -> int:
        return self.cluster.broker.pid if self.cluster else self.attached_pid

    @property
    def own_cluster(self) -> Cluster:
        if self.cluster is None:
            raise BenchError("This workload starts and stops brokers. Run it without --broker.")
        return self.cluster

    @property
    def nameserver(self) -> str:
        if self.cluster:
            return self.cluster.nameserver
        settings = wire.call(self.address, _GET_BROKER_CONFIG).body.decode().replace("\\", "")
        found = re.search(r"^namesrvAddr=(127\.0\.0\.1:\d+)", settings, re.M)
        if not found:
            raise BenchError("This workload needs a broker with a name server on 127.0.0.1.")
        return found[1]

    def load(self, name: str, *, topics: int = 1, queues: int = 16) -> Load:
        """Create fresh topics whose names start with `name`."""
        load = Load(self.address, self.folder, name, topics=topics, queues=queues)
        load.create_topics()
        return load

    def routed_load(self, name: str, *, queues: int = 16) -> Load:
        """Create a fresh topic, and wait until clients can find it through the name server."""
        load, nameserver = self.load(name, queues=queues), self.nameserver

        def routed() -> bool:
            reply = wire.call(nameserver, _GET_ROUTEINFO_BY_TOPIC, {"topic": load.topic})
            return reply.code == 0 and bool(json.loads(reply.body)["queueDatas"])

        wait_until(routed, f"the route of {load.topic}")
        return load


@contextlib.contextmanager
def started(kind: str, folder: Path, settings: Settings) -> Iterator[Broker]:
    """A name server and a broker on an empty store."""
    tuned = {**(_APACHE_SETTINGS if kind == APACHE else {}), **settings}
    with contextlib.closing(Cluster(kind, folder, tuned, jvm_flags=SERVER_JVM)) as cluster:
        cluster.namesrv.start()
        yield Broker(kind, cluster.broker_address, folder, cluster, timed_start(cluster))


def timed_start(cluster: Cluster) -> float:
    """Start the broker, and return the seconds until its name server lists it."""
    start = time.perf_counter()
    cluster.broker.start()
    return time.perf_counter() - start


@contextlib.contextmanager
def floor(folder: Path) -> Iterator[Broker]:
    """The server in native/floor.c. It answers sends and nothing else."""
    port = free_port()
    server = Process([str(program(FLOOR)), str(port), str(folder / "log")], folder / "output.log")
    server.start()
    try:
        wait_until(server.log_text, "the floor to start")
        yield Broker(FLOOR, f"127.0.0.1:{port}", folder, attached_pid=server.pid)
    finally:
        server.kill()
