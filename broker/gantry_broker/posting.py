"""The last step of every single message that Python appends on a client's behalf."""

from collections.abc import Callable
from typing import Any

from gantry_protocol.codes import ResponseCode
from gantry_protocol.errors import RequestError
from gantry_store._entries import Queue
from gantry_store.store import Appended, Message, Store

# The properties that can ask for a message to be held back.
DEFERRING_PROPERTIES = frozenset(
    {"DELAY", "TRAN_MSG", "TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"}
)
# Takes a queue, raw properties, the body's size and whether the send is flagged as prepared. Returns
# the queue to use, properties to add and a recall handle, or None to leave the send to `post`.
RawDiversion = Callable[[Queue, bytes, int, bool], tuple[Queue, bytes, bytes] | None]


def asks_to_defer(properties: dict[str, str]) -> bool:
    # Clients also write these to say "no".
    return any(
        properties[name].lower() not in ("0", "false")
        for name in DEFERRING_PROPERTIES.intersection(properties)
    )


def _refuse_to_defer(message: Message) -> dict[str, Any]:
    if asks_to_defer(message.properties):
        raise RequestError(ResponseCode.REQUEST_CODE_NOT_SUPPORTED, "Deferring is not supported.")
    return {}


class Posting:
    def __init__(self, store: Store) -> None:
        # Gets each message that has a deferring property. It may readdress it to the topic where
        # it waits, or refuse it, and returns fields for the sender's reply. The append can still
        # fail after it, so it must change nothing but the message.
        self.divert: Callable[[Message], dict[str, Any]] = _refuse_to_defer
        self.divert_raw: RawDiversion = lambda queue, properties, size, is_prepared: None
        self._store = store

    def post(self, message: Message) -> tuple[Appended, dict[str, Any]]:
        """Append a message, and return where it went and further fields for the reply."""
        deferring = not DEFERRING_PROPERTIES.isdisjoint(message.properties)
        fields = self.divert(message) if deferring else {}
        return self._store.append(message), fields
