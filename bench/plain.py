"""Plain messages: sends, pulls, latency, start time and memory, beside Apache's broker."""

import contextlib
from dataclasses import replace
from pathlib import Path

from bench import brokers
from bench.brokers import FLOOR, Broker
from bench.harness import Run
from bench.load import Load, Pulls, Sends
from bench.rows import APACHE, GANTRY, Row
from bench.usage import cpu_seconds, memory_mib
from bench.workloads import flood, latency, primed, warm_up_plain
from testbed import Process, apache, compile_java, java_command

ROWS = (
    Row("send-1k", "Sends, 1 KiB", "/s", 3, 8),
    Row("send-cpu", "Broker CPU for each of those", "µs", 4, 10, lower_is_better=True),
    Row("send-128", "Sends, 128 B", "/s", 3, 10),
    Row("many-queues", "Sends, 1 KiB, over 100 topics of 100 queues", "/s", 2, 6),
    Row("blocking", "Sends, one blocking sender", "/s", 1.5, 2.5),
    Row("java-cpu", "Broker CPU a send, 64 Java threads", "µs", 2, 4, lower_is_better=True),
    Row("drain", "Draining 1 KiB in pulls of 32", "/s", 1, 2),
    Row("latency", "Send to long poll at 5,000/s, p99", "ms", 1, 3, lower_is_better=True),
    Row("start", "Start to registered, empty store", "s", 5, 10, lower_is_better=True),
    Row("memory", "Private memory after the rows above", "MiB", 10, 20, lower_is_better=True),
)

_JAVA_THREADS = 64


def measure(run: Run) -> None:
    for kind in run.peers(APACHE, GANTRY, FLOOR):
        if kind == FLOOR:
            _measure_floor(run)
            continue
        with run.broker(kind, gigabytes=12) as broker:
            if broker.start_seconds is not None:
                run.record("start", kind, broker.start_seconds)
            steps = [step for step, *keys in _STEPS if run.wants(*keys)]
            if steps:
                warm_up_plain(run, broker)
            for step in steps:
                step(run, broker)
            run.record("memory", kind, memory_mib(broker.pid))


def _one_at_a_time(run: Run) -> Sends:
    return replace(flood(run, seconds=5), connections=1, in_flight=1)


def _measure_floor(run: Run) -> None:
    for keys, sends in (
        (("send-1k", "send-cpu"), flood(run)),
        (("send-128",), flood(run, 128)),
        (("blocking",), _one_at_a_time(run)),
    ):
        if run.wants(*keys):
            with run.scratch(FLOOR, gigabytes=2) as folder, brokers.floor(folder) as server:
                sent = Load(server.address, folder, "floor").send(sends)
                run.record(keys[0], FLOOR, sent.send_rate, sent)
                for key in keys[1:]:
                    run.record(key, FLOOR, cpu_seconds(server.pid) / sent.acknowledged * 1e6)


def _send_and_drain(run: Run, broker: Broker) -> None:
    load = primed(broker, "large")
    run.settle()
    before = cpu_seconds(broker.pid)
    sent = load.send(flood(run))
    rate = sent.send_rate
    load.wait_until_indexed(load.acknowledged, sent.last_number)
    cpu = cpu_seconds(broker.pid) - before
    run.settle()
    drained = load.drain()
    run.record("send-1k", broker.kind, rate, sent)
    run.record("send-cpu", broker.kind, cpu / sent.acknowledged * 1e6)
    run.record("drain", broker.kind, drained.receive_rate, drained)


def _send(run: Run, broker: Broker, key: str, load: Load, sends: Sends) -> None:
    run.settle()
    sent = load.send(sends)
    load.drain()
    run.record(key, broker.kind, sent.send_rate, sent)


def _send_small(run: Run, broker: Broker) -> None:
    _send(run, broker, "send-128", primed(broker, "small"), flood(run, 128))


def _send_blocking(run: Run, broker: Broker) -> None:
    _send(run, broker, "blocking", primed(broker, "blocking"), _one_at_a_time(run))


def _send_to_many_queues(run: Run, broker: Broker) -> None:
    load = primed(broker, "many", topics=run.count(100), queues=100)
    _send(run, broker, "many-queues", load, flood(run))


def _latency(run: Run, broker: Broker) -> None:
    load = primed(broker, "latency")
    run.settle()
    outcome = latency(load, run.seconds(8))
    detail = (
        f"median {outcome.p50_latency_ns / 1e6:.2f} ms, "
        f"longest {outcome.max_latency_ns / 1e6:.1f} ms, {outcome}"
    )
    run.record("latency", broker.kind, outcome.p99_latency_ns / 1e6, detail)


def _java_producer(run: Run, broker: Broker) -> None:
    load = broker.routed_load("java")
    jars = compile_java([Path(__file__).with_name("Senders.java")], apache.client_classpath())
    home = broker.folder / "java"
    command = java_command(jars, "Senders", home, ("-Xmx1g", "-XX:+UseParallelGC"))
    arguments = [broker.nameserver, load.topic, str(_JAVA_THREADS)]
    senders = Process([*command, *arguments], home / "output.log", piped=True)

    def send_for(seconds: float) -> int:
        """Return how many got SEND_OK, once they are indexed."""
        sends = flood(run, seconds=seconds)
        assert senders.popen.stdin is not None
        assert senders.popen.stdout is not None
        senders.popen.stdin.write(f"{sends.count} {int(sends.seconds * 1000)}\n".encode())
        senders.popen.stdin.flush()
        if not (answer := senders.popen.stdout.readline()):
            raise senders.failure("sent nothing")
        acknowledged, last_number = map(int, answer.split())
        load.acknowledged += acknowledged
        load.wait_until_indexed(load.acknowledged, last_number)
        return acknowledged

    with contextlib.ExitStack() as stack:
        senders.start()
        stack.callback(senders.kill)
        send_for(10)  # The client's JVM has to warm up too.
        run.settle()
        before = cpu_seconds(broker.pid)
        count = send_for(6)
        cpu = cpu_seconds(broker.pid) - before
    load.drain(Pulls(foreign_count=load.acknowledged))
    run.record("java-cpu", broker.kind, cpu / count * 1e6, f"{count:,} acknowledged")


# Ten thousand queues come last: they would burden the broker in every row after them.
_STEPS = (
    (_send_and_drain, "send-1k", "send-cpu", "drain"),
    (_send_small, "send-128"),
    (_send_blocking, "blocking"),
    (_latency, "latency"),
    (_java_producer, "java-cpu"),
    (_send_to_many_queues, "many-queues"),
)
