"""Small values that callers give and get."""

from dataclasses import dataclass
from typing import NamedTuple


class Queue(NamedTuple):
    """One queue of a topic. Queues sort as they do in Apache's clients."""

    topic: str
    broker: str
    queue_id: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.broker}/{self.queue_id}"


class Receipt(NamedTuple):
    """Where a message was stored.

    A delayed or transactional message gets its place in the queue later; its `offset` is then
    one in the broker's holding queue.
    """

    message_id: str
    topic: str
    broker: str
    queue_id: int
    offset: int
    #: The broker's address and the message's position in its log, as mqadmin takes them.
    offset_id: str

    @property
    def queue(self) -> Queue:
        return Queue(self.topic, self.broker, self.queue_id)


@dataclass(frozen=True)
class Sql:
    """An SQL92 condition on properties, which the broker evaluates: `Sql("amount > 100")`."""

    expression: str
