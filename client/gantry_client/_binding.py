"""Ties an asyncio object to the loop that uses it, which may be someone else's."""

import asyncio
import os
from collections.abc import Callable
from typing import Generic

from gantry_client._bridge import C
from gantry_client.errors import ClientClosed, ClientError

# What a child inherited stays referenced: its finalizers would act on the parent's loop.
_inherited: list[object] = []


class PerLoop(Generic[C]):
    """Makes the object on first use, and again after a fork or once its loop has closed."""

    def __init__(self, make: Callable[[], C]) -> None:
        self._make = make
        self._value: C | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid = 0
        self._closed = False

    def get(self) -> C:
        loop = asyncio.get_running_loop()
        if loop is self._loop and self._value is not None:
            return self._value
        if self._closed:
            raise ClientClosed("This client has been closed. Make a new one.")
        if self._loop is not None and self._pid != os.getpid():
            _inherited.append(self._value)
        elif self._loop is not None and not self._loop.is_closed():
            raise ClientError(
                "This client is in use on another event loop. Make one for each loop, or use the "
                "blocking class, which any thread may call."
            )
        self._value, self._loop, self._pid = self._make(), loop, os.getpid()
        return self._value

    async def close(self) -> None:
        value = None if self._value is None else self.get()
        self._closed, self._value = True, None
        if value is not None:
            await value.close()
