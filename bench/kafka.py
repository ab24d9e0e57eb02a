"""One Kafka broker on loopback, the peer of the Python client and the Spark connector."""

import contextlib
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from bench.brokers import SERVER_JVM
from bench.errors import BenchError
from testbed import Process, classpath, free_port, java_command, run, wait_until

VERSION = "4.4.0"
_CLUSTER_ID = "Z2FudHJ5LWJlbmNobWFyaw"  # Any 16 bytes in Base64.
_TIMEOUT_S = 120


@dataclass(frozen=True)
class Kafka:
    address: str
    pid: int

    def create_topic(self, name: str, partitions: int = 16) -> None:
        admin = AdminClient({"bootstrap.servers": self.address})
        admin.create_topics([NewTopic(name, partitions, 1)])[name].result(_TIMEOUT_S)

        def has_leaders() -> bool:
            found = admin.list_topics(name, timeout=_TIMEOUT_S).topics[name].partitions
            return sum(each.leader >= 0 for each in found.values()) == partitions

        wait_until(has_leaders, f"the partitions of {name}")

    def fill(self, topic: str, count: int, body_bytes: int = 1024, partitions: int = 16) -> None:
        """Store `count` random bodies, each with a key, spread evenly over the partitions."""
        errors: list[object] = []
        producer = Producer(
            {
                "bootstrap.servers": self.address,
                "linger.ms": 20,
                "enable.idempotence": True,  # A retry must not change the count.
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: errors.append(error),
            }
        )
        bodies = [os.urandom(body_bytes) for _ in range(251)]
        for number in range(count):
            key = b"order-%010d" % number
            producer.produce(topic, bodies[number % len(bodies)], key, number % partitions)
            if number % 50_000 == 49_999:  # Half of what the client's queue holds.
                producer.flush(_TIMEOUT_S)
        if producer.flush(_TIMEOUT_S) or errors:
            raise BenchError(f"Kafka did not take all {count:,} messages: {errors[:1]}")


@contextlib.contextmanager
def started(folder: Path) -> Iterator[Kafka]:
    """A broker that is its own controller: one copy, no fsync, a heap of 2 GiB."""
    port = free_port()
    address, controller = f"127.0.0.1:{port}", f"127.0.0.1:{port + 1}"
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://{address},CONTROLLER://{controller}",
        "advertised.listeners": f"PLAINTEXT://{address}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": folder / "data",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
    }
    config = folder / "server.properties"
    config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    jars = classpath(f"org.apache.kafka:kafka_2.13:{VERSION}")
    storage_tool = java_command(jars, "kafka.tools.StorageTool", folder)
    run([*storage_tool, "format", "--cluster-id", _CLUSTER_ID, "--config", config])
    command = java_command(jars, "kafka.Kafka", folder, SERVER_JVM)
    server = Process([*command, str(config)], folder / "output.log")

    def listens() -> bool:
        if not server.running:
            raise server.failure("exited instead of starting")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server.start()
    try:
        wait_until(listens, "Kafka to start", _TIMEOUT_S)
        AdminClient({"bootstrap.servers": address}).list_topics(timeout=_TIMEOUT_S)
        yield Kafka(address, server.pid)
    finally:
        server.kill()
