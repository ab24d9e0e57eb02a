"""Steps that several suites share."""

import time
from collections.abc import Callable
from dataclasses import replace

from bench.brokers import Broker
from bench.errors import BenchError
from bench.harness import Run
from bench.load import Load, Outcome, Pulls, Sends
from bench.rows import APACHE

# More would measure the disk: Linux throttles a writer once some 15% of memory is dirty.
_BYTES_PER_WORKLOAD = 2_000_000_000
_RECORD_OVERHEAD_BYTES = 300
_LATENCY_RATE = 5000
_FILL_STEP, _FILL_STEP_SECONDS = 2_000_000, 400


def flood(run: Run, body_bytes: int = 1024, seconds: float = 8) -> Sends:
    """As many sends as the broker takes in that time, up to 2 GB of log."""
    count = _BYTES_PER_WORKLOAD // (body_bytes + _RECORD_OVERHEAD_BYTES)
    return Sends(run.count(count), run.seconds(seconds), body_bytes)


def primed(broker: Broker, name: str, *, topics: int = 1, queues: int = 16) -> Load:
    """Fresh topics with one message in each queue, so that their files exist before timing."""
    load = broker.load(name, topics=topics, queues=queues)
    load.fill(topics * queues)
    load.drain()
    return load


def fill_in_steps(run: Run, load: Load, total: int, sends: Sends) -> None:
    """Send like `sends` until the load holds `total` messages, and show the progress."""
    while (left := total - load.acknowledged) > 0:
        step = replace(sends, count=min(left, _FILL_STEP), seconds=_FILL_STEP_SECONDS)
        sent = load.send(step)
        if sent.refused or sent.acknowledged < step.count:
            raise BenchError(f"Filling stopped at {load.acknowledged:,} messages: {sent}")
        run.say(f"{load.acknowledged:,} of {total:,} sent, at {sent.send_rate:,.0f} a second")


def latency(load: Load, seconds: float) -> Outcome:
    """Sends on a fixed schedule to a consumer that long-polls."""
    sends = Sends(int(_LATENCY_RATE * seconds) + 1, seconds, rate=_LATENCY_RATE)
    return load.run(sends, Pulls(hold=True))


def warm_up(run: Run, broker: Broker, step: Callable[[float], object]) -> None:
    """Repeat `step(seconds)` for the 30 s that a JVM needs to compile. Gantry gets one round."""
    deadline = time.monotonic() + run.seconds(30 if broker.kind == APACHE else 0)
    run.say(f"{broker.kind}: warming up")
    step(run.seconds(1))
    while (left := deadline - time.monotonic()) > 0:
        step(min(left, run.seconds(3)))


def warm_up_plain(run: Run, broker: Broker) -> None:
    """Warm the paths of plain sends, pulls and long polls."""

    def step(seconds: float) -> None:
        load = broker.load("warm")
        latency(load, seconds / 4)
        load.send(Sends(run.count(100_000), seconds / 2))
        load.send(Sends(run.count(200_000), seconds / 2, body_bytes=128))
        load.drain()

    warm_up(run, broker, step)
