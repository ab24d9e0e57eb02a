"""What a record that waits in a system topic says: where it is bound, and when it is due."""

from typing import NamedTuple

from gantry_protocol.properties import (
    CHECKSUM_PROPERTY,
    CHECKSUM_PROPERTY_BYTES,
    encode_properties,
)
from gantry_protocol.records import Record

REAL_TOPIC = "REAL_TOPIC"
REAL_QUEUE = "REAL_QID"
TIMER_DUE = "TIMER_OUT_MS"
TIMER_DELIVER = "TIMER_DELIVER_MS"
# On a timer of Apache's that stands for the recall of another.
TIMER_RECALLS = "TIMER_DEL_UNIQKEY"
CHECK_TIMES = "TRANSACTION_CHECK_TIMES"
# On a half message that was appended again: the first's log offset, queue offset and store time.
HALF_ORIGIN = "GANTRY_HALF_ORIGIN"

# Apache rounds a due time down to a multiple of this, by at most a second.
APACHE_FINEST_TICK_MS = 100
_APACHE_TICK_MS = 1000
_CHECKSUM_HEAD = CHECKSUM_PROPERTY.encode() + b"\x01"


class Copy(NamedTuple):
    """Where a record is appended again, and how it differs there."""

    topic: str
    queue_id: int
    properties: bytes
    transaction_state: int = 0


def number(text: str | None) -> int | None:
    """Parse a decimal of up to 18 digits. int() alone would also take spaces and underscores."""
    if text and text.isascii() and len(digits := text.removeprefix("-")) <= 18 and digits.isdigit():
        return int(text)
    return None


def real_address(record: Record) -> tuple[str, int]:
    """Return the topic and queue that a record is bound for. The queue is -1 if it names none."""
    properties = record.properties
    queue_id = number(properties.get(REAL_QUEUE))
    return properties.get(REAL_TOPIC, ""), -1 if queue_id is None else queue_id


def same_properties(record: Record) -> bytes:
    raw = record.raw_properties
    if raw.startswith(_CHECKSUM_HEAD, -CHECKSUM_PROPERTY_BYTES):
        return raw[:-CHECKSUM_PROPERTY_BYTES]
    return raw


def changed_properties(record: Record, changes: dict[str, str]) -> bytes:
    """Encode a record's properties with changes. An empty value removes its property."""
    return encode_properties(record.properties | changes | {CHECKSUM_PROPERTY: ""})


def timer_due_ms(record: Record) -> int:
    """Return when a timer is due: exactly, or for a time that Apache rounded, never too early."""
    properties = record.properties
    due = max(number(properties.get(TIMER_DUE)) or 0, 0)
    if due % APACHE_FINEST_TICK_MS:
        return due
    asked = number(properties.get(TIMER_DELIVER)) or -1
    return asked if due <= asked <= due + _APACHE_TICK_MS else due + _APACHE_TICK_MS
