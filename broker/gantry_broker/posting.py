"""The last step of every single message that Python appends on a client's behalf."""

from typing import Any

from gantry_broker.deferred.diversion import Diversion
from gantry_store.store import Appended, Message, Store

# The properties that can ask for a message to be held back.
DEFERRING_PROPERTIES = frozenset(
    {"DELAY", "TRAN_MSG", "TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"}
)


def asks_to_defer(properties: dict[str, str]) -> bool:
    # Clients also write these to say "no".
    return any(
        properties[name].lower() not in ("0", "false")
        for name in DEFERRING_PROPERTIES.intersection(properties)
    )


class Posting:
    def __init__(self, store: Store, diversion: Diversion) -> None:
        self.diversion = diversion
        self._store = store

    def post(self, message: Message) -> tuple[Appended, dict[str, Any]]:
        """Append a message, and return where it went and further fields for the reply."""
        deferring = not DEFERRING_PROPERTIES.isdisjoint(message.properties)
        fields = self.diversion.divert(message) if deferring else {}
        return self._store.append(message), fields
