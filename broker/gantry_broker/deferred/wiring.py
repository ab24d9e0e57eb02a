"""Connects delay levels, timers and transactions to the broker."""

from contextlib import AsyncExitStack
from functools import partial

from gantry_broker.core import Core
from gantry_broker.deferred.delays import levels_of
from gantry_broker.deferred.diversion import Diversion
from gantry_broker.tasks import keep_running
from gantry_store.state import Table


def tables() -> list[Table]:
    return []


async def install(core: Core, stack: AsyncExitStack) -> None:
    core.posting.divert = Diversion(core.settings, core.store.config).divert
    for level in levels_of(core.store, core.topics.all):
        await level.catch_up()
        if core.is_master:
            keep_running(stack, partial(level.keep_delivering, core.arrivals))
