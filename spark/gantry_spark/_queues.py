"""Queues, and numbers by queue as they stand in options and checkpoints."""

from collections.abc import Mapping
from typing import NamedTuple

from gantry_client import Queue

EARLIEST, LATEST = -2, -1
MAX_OFFSET = 2**63 - 1

Nested = dict[str, dict[str, dict[str, int]]]


class Shard(NamedTuple):
    """The queues of one topic on one broker."""

    topic: str
    broker: str

    def __str__(self) -> str:
        return f"topic {self.topic!r} on broker {self.broker!r}"


def shard_of(queue: Queue) -> Shard:
    return Shard(queue.topic, queue.broker)


class Range(NamedTuple):
    """The offsets of a queue from `start` up to, and without, `end`."""

    queue: Queue
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


def nest(numbers: Mapping[Queue, int]) -> Nested:
    """Return {topic: {broker: {queue id: number}}}, sorted: Spark compares offsets as text."""
    nested: Nested = {}
    for (topic, broker, queue_id), number in sorted(numbers.items()):
        nested.setdefault(topic, {}).setdefault(broker, {})[str(queue_id)] = number
    return nested


def flatten(nested: Nested) -> dict[Queue, int]:
    return {
        Queue(topic, broker, int(queue_id)): number
        for topic, brokers in nested.items()
        for broker, queues in brokers.items()
        for queue_id, number in queues.items()
    }
