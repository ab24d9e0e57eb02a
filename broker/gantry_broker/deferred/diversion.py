"""Readdresses a sent message to the topic where it waits, or refuses what could not be kept."""

from typing import Any

from gantry_broker.checks import forbidden
from gantry_broker.deferred.handles import Handle
from gantry_broker.deferred.waiting_records import (
    APACHE_FINEST_TICK_MS,
    CHECK_TIMES,
    HALF_ORIGIN,
    REAL_QUEUE,
    REAL_TOPIC,
    TIMER_DELIVER,
    TIMER_DUE,
    TIMER_RECALLS,
    number,
)
from gantry_broker.send_requests import illegal_message
from gantry_broker.settings import LiveSettings
from gantry_protocol import names
from gantry_protocol.errors import quoted
from gantry_protocol.properties import MAX_PROPERTIES_BYTES, encode_properties
from gantry_store.config import StoreConfig
from gantry_store.store import Message, now_ms

# In order of priority, each with the milliseconds of its unit; 0 for an instant.
_TIMER_PROPERTIES = (("TIMER_DELAY_SEC", 1000), ("TIMER_DELAY_MS", 1), (TIMER_DELIVER, 0))
# Leaves room for the checksum and for what a record gains while it waits.
MAX_WAITING_PROPERTIES_BYTES = MAX_PROPERTIES_BYTES - 128
# A copy and its mark must fit in one segment, whatever the copy's topic and properties.
SEGMENT_MARGIN_BYTES = 1024


class Diversion:
    def __init__(self, settings: LiveSettings, config: StoreConfig) -> None:
        self._settings = settings
        self._levels = len(config.delay_levels_ms)
        self._segment_bytes = config.segment_bytes

    def divert(self, message: Message) -> dict[str, Any]:
        properties = message.properties
        level = _number_in(properties, "DELAY") if "DELAY" in properties else 0
        is_retry = level > 0 and message.reconsume_times > 0
        if properties.get("TRAN_MSG", "").lower() == "true" and not is_retry:
            self._hold_half(message, level)
        elif level > 0:
            level = min(level, self._levels)
            properties["DELAY"] = str(level)
            self._readdress(message, names.SCHEDULE_TOPIC, level - 1)
        elif (due := self._timer_due_ms(properties)) is not None:
            broker = self._settings.current.broker_name
            handle = Handle(message.topic, broker, due + 1, properties.get("UNIQ_KEY", ""))
            properties[TIMER_DUE] = str(due)
            properties.pop(TIMER_RECALLS, None)
            self._readdress(message, names.TIMER_TOPIC, 0)
            return {"recallHandle": handle.encode()}
        return {}

    def _hold_half(self, message: Message, level: int) -> None:
        properties = message.properties
        if self._settings.current.reject_transaction_message:
            raise forbidden(
                "Nothing was stored: this broker takes no transactions, as "
                "rejectTransactionMessage is true."
            )
        if level > 0 or self._timer_due_ms(properties) is not None:
            raise illegal_message("a transaction cannot also be delayed. Choose one of the two.")
        if not properties.get("PGROUP"):
            raise illegal_message("a half message needs its producer group in property PGROUP.")
        properties.pop(CHECK_TIMES, None)
        properties.pop(HALF_ORIGIN, None)
        self._readdress(message, names.HALF_TOPIC, 0)

    def _timer_due_ms(self, properties: dict[str, str]) -> int | None:
        """Return the time that a message asks for, if that is in the future."""
        # As on Apache, a timer that has fired is an ordinary message when it is sent on.
        if TIMER_DUE in properties:
            return None
        asked = next((each for each in _TIMER_PROPERTIES if each[0] in properties), None)
        if asked is None:
            return None
        name, unit_ms = asked
        settings, now, value = self._settings.current, now_ms(), _number_in(properties, name)
        due = now + value * unit_ms if unit_ms else value
        if due <= now:
            return None
        if not settings.timer_wheel_enable:
            raise illegal_message("this broker takes no timers, as timerWheelEnable is false.")
        if due - now > settings.timer_max_delay_sec * 1000:
            raise illegal_message(
                f"the timer is due in {(due - now) // 1000:,} s, and timerMaxDelaySec is "
                f"{settings.timer_max_delay_sec}. Choose an earlier time, or raise that setting."
            )
        if unit_ms:
            # `now` was rounded down, and a round time would be taken for one that Apache rounded.
            due += 1 if (due + 1) % APACHE_FINEST_TICK_MS else 2
        return due

    def _readdress(self, message: Message, topic: str, queue_id: int) -> None:
        properties = message.properties
        properties[REAL_TOPIC], properties[REAL_QUEUE] = message.topic, str(message.queue_id)
        size = len(encode_properties(properties))
        if size > MAX_WAITING_PROPERTIES_BYTES:
            raise illegal_message(
                f"the properties take {size:,} bytes with those that the broker adds, and the "
                f"limit for a message that waits is {MAX_WAITING_PROPERTIES_BYTES}. Move data "
                "into the body."
            )
        if len(message.body) + size + SEGMENT_MARGIN_BYTES > self._segment_bytes:
            raise illegal_message(
                f"a message that waits must be {SEGMENT_MARGIN_BYTES} bytes smaller than one "
                f"file of the log (mappedFileSizeCommitLog={self._segment_bytes})."
            )
        message.topic, message.queue_id = topic, queue_id


def _number_in(properties: dict[str, str], name: str) -> int:
    if (value := number(properties[name])) is None:
        raise illegal_message(
            f"property {name} is {quoted(properties[name])}; it must be a whole number of up to "
            "18 digits."
        )
    return value
