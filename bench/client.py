"""Gantry's Python client beside confluent-kafka on Kafka, and beside the `rocketmq` wheel."""

import json
import os
import statistics
import sys
import timeit
from pathlib import Path

from bench.brokers import Broker
from bench.client_jobs import Timed
from bench.errors import BenchError
from bench.harness import Run
from bench.load import Pulls
from bench.rows import APACHE, GANTRY, Row
from testbed import run as run_program

_KAFKA, _WHEEL = "kafka", "wheel"

ROWS = (
    Row("client-send", "Python send_nowait, 1 KiB", "/s", 0.5, 1, rival=_KAFKA),
    Row("client-poll", "Python poll and ack, 1 KiB", "/s", 0.5, 1, rival=_KAFKA),
    Row("client-blocking", "Python blocking send, 1 KiB", "/s", 2, rival=_WHEEL),
    Row("client-memory", "Peak memory of a consumer 10 million behind", "MiB", at_most=150),
    Row("client-help", "gantry --help", "s", at_most=0.3),
)

_MESSAGES = 1_500_000
_SECONDS = 8
_KAFKA_WARM_ROUNDS = (500_000,) * 4


def measure(run: Run) -> None:
    peers = run.peers(_KAFKA, _WHEEL, GANTRY, on_request=[APACHE])
    wheel_host = GANTRY if GANTRY in peers else APACHE
    if GANTRY in peers and run.wants("client-help"):
        command = [sys.executable, "-m", "gantry_cli", "--help"]
        times = timeit.repeat(lambda: run_program(command), number=1, repeat=9)
        run.record("client-help", GANTRY, statistics.median(times))
    for peer in peers:
        if peer == _KAFKA and run.wants("client-send", "client-poll"):
            _measure_kafka(run)
        elif peer in (GANTRY, APACHE):
            # Under "apache" stands our client on Apache's broker.
            with run.broker(peer) as broker:
                _measure_ours(run, broker)
                if _WHEEL in peers and peer == wheel_host and run.wants("client-blocking"):
                    _send(run, broker, "client-blocking", _WHEEL, "wheel_send")


def _job(name: str, folder: Path, *arguments: object) -> tuple[Timed, float]:
    """Run a job in a process of its own, and return its result and its peak memory in MiB."""
    command = [sys.executable, "-m", "bench.client_jobs", name, json.dumps(arguments)]
    repository = Path(__file__).resolve().parent.parent
    # The wheel writes logs into the home folder.
    output = run_program(command, cwd=repository, env=os.environ | {"HOME": str(folder)})
    result, peak_mib = json.loads(output.splitlines()[-1])
    return Timed(*result), peak_mib


def _poll(run: Run, job: str, folder: Path, address: str, topic: str, count: int) -> Timed:
    run.settle()
    polled, _ = _job(job, folder, address, topic, count, 120)
    if polled.total < count:
        raise BenchError(f"{job} returned {polled.total:,} of {count:,} messages.")
    return polled


def _measure_kafka(run: Run) -> None:
    from bench import kafka  # Only those who measure Kafka need its client.

    with run.scratch(_KAFKA, gigabytes=5) as folder, kafka.started(folder) as server:
        for number, count in enumerate((*_KAFKA_WARM_ROUNDS, _MESSAGES)):
            topic = f"round-{number}"
            server.create_topic(topic)
            run.settle()
            bounds = run.count(count), run.seconds(_SECONDS)
            sent, _ = _job("kafka_send", folder, server.address, topic, *bounds)
            polled = _poll(run, "kafka_poll", folder, server.address, topic, sent.total)
        run.record("client-send", _KAFKA, sent.rate, sent)
        run.record("client-poll", _KAFKA, polled.rate, polled)


def _measure_ours(run: Run, broker: Broker) -> None:
    if run.wants("client-send", "client-poll"):
        topic, count = _send(run, broker, "client-send", broker.kind, "gantry_send_nowait")
        if run.wants("client-poll"):
            polled = _poll(run, "gantry_poll", broker.folder, broker.nameserver, topic, count)
            run.record("client-poll", broker.kind, polled.rate, polled)
    if run.wants("client-blocking"):
        _send(run, broker, "client-blocking", broker.kind, "gantry_send")
    if run.wants("client-memory"):
        _far_behind(run, broker)


def _send(run: Run, broker: Broker, key: str, peer: str, job: str) -> tuple[str, int]:
    load = broker.routed_load("python")
    run.settle()
    bounds = run.count(_MESSAGES), run.seconds(_SECONDS)
    sent, _ = _job(job, broker.folder, broker.nameserver, load.topic, *bounds)
    load.drain(Pulls(foreign_count=sent.total))
    run.record(key, peer, sent.rate, sent)
    return load.topic, sent.total


def _far_behind(run: Run, broker: Broker) -> None:
    # All at 1 KiB would take 13 GB. The large ones come first, where prefetching meets them.
    load = broker.routed_load("backlog")
    load.fill(run.count(1_000_000), 1024)
    load.fill(run.count(9_000_000), 16)
    arguments = load.topic, load.acknowledged, run.seconds(30), run.seconds(5)
    polled, peak_mib = _job("gantry_poll", broker.folder, broker.nameserver, *arguments)
    if not polled.total:
        raise BenchError("The consumer received nothing.")
    detail = f"it read {polled.total:,} of {load.acknowledged:,}"
    run.record("client-memory", broker.kind, peak_mib, detail)
