"""Connects delay levels, timers and transactions to the broker."""

from contextlib import AsyncExitStack

from gantry_broker.core import Core
from gantry_store.state import Table


def tables() -> list[Table]:
    return []


async def install(core: Core, stack: AsyncExitStack) -> None:
    pass
