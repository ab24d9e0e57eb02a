"""Small values that callers give and get."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, TypeAlias, TypedDict

#: A string is sent as UTF-8.
Body: TypeAlias = bytes | bytearray | memoryview | str
#: A place in a queue: either end, or the first message stored at or after a time.
Start: TypeAlias = Literal["earliest", "latest"] | datetime


class SendOptions(TypedDict, total=False):
    """The keyword arguments that describe a message."""

    #: What subscriptions filter by.
    tag: str | None
    #: What the message can be looked up by. A key holds no space.
    keys: Iterable[str] | str | None
    properties: Mapping[str, str] | None
    #: Replaces the id that the client would make, so that readers can recognise a repeat.
    message_id: str | None
    #: Messages with the same key go to one queue and keep their order.
    order_key: str | None
    #: Deliver after so many seconds.
    delay: float | timedelta | None
    #: Deliver at this time; a number is seconds since the epoch.
    deliver_at: datetime | float | None
    #: Deliver after one of the broker's fixed delays, counted from 1.
    delay_level: int | None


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
