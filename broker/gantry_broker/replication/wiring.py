"""Gives the broker its role."""

from contextlib import AsyncExitStack

from gantry_broker.core import Core


async def install(core: Core, stack: AsyncExitStack) -> None:
    pass
