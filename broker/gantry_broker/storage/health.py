"""Has known damage mended when a replica appears, and reports how the store is doing."""

import asyncio

from gantry_store.store import Store
from gantry_store.waiting import Chore

# How long pulls wait for a replica to mend the damage that recovery found, before they skip it.
HOLD_PULLS_SECONDS = 3
RETRY_SECONDS = 60


class Health:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._mending = Chore()
        self._timer: asyncio.TimerHandle | None = None
        if store.config.replicated:
            self._hold_pulls()

    def replica_connected(self) -> None:
        if self._store.parts.damage.sizes:
            self._hold_pulls()
            self._mending.nudge()

    def _hold_pulls(self) -> None:
        reader, loop = self._store.reader, asyncio.get_running_loop()
        if self._store.parts.damage.sizes and reader.held_for is None:
            reader.held_for = loop.create_future()
            self._timer = loop.call_later(HOLD_PULLS_SECONDS, self.release_pulls)

    def release_pulls(self) -> None:
        reader = self._store.reader
        if reader.held_for is not None and self._timer is not None:
            self._timer.cancel()
            reader.held_for.set_result(None)
            reader.held_for = None

    async def keep_mending(self) -> None:
        while await self._mending.due(RETRY_SECONDS):
            await self._store.mender.mend_all()
            self.release_pulls()

    def runtime_info(self) -> dict[str, object]:
        store = self._store
        problems = {
            "storeProblem": store.log.failure or store.log.shortage or store.upkeep.shortage,
            "possibleMessageLoss": "; ".join(store.recovered.possible_losses),
        }
        return {
            "damagedBytes": sum(store.parts.damage.sizes.values()),
            "mendedRecords": store.mender.mended_records,
            "rebuiltQueueEntries": store.mender.rebuilt_entries,
            "cutTailBytes": store.recovered.cut_bytes,
            "unflushedBytes": store.end - store.log.flushed,
            **store.parts.memory.outcomes,
            **{name: text for name, text in problems.items() if text},
        }
