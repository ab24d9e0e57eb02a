"""Heartbeats, by which brokers know a client and can call it, and the pace of periodic work."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterable
from typing import Any

from gantry_client.errors import ClientError
from gantry_client.lowlevel import Client
from gantry_protocol import fastjson
from gantry_protocol.codes import RequestCode
from gantry_transport import Connection

HEARTBEAT_SECONDS = 20
# A broker that is slower than this must not hold up the others' work.
_PATIENCE_SECONDS = 3
_FAREWELL_SECONDS = 1
_LEAST_WAIT_SECONDS = 0.02


class Pacer:
    """Waits that are short after a change, when more is likely to follow, and then lengthen."""

    def __init__(self, shortest: float = 0.1, longest: float = 10) -> None:
        self._shortest = self._next = shortest
        self._longest = longest
        self._hurried = asyncio.Event()

    def hurry(self) -> None:
        self._next = self._shortest
        self._hurried.set()

    async def wait(self, at_most: float = math.inf) -> None:
        delay, self._next = min(self._next, at_most), min(2 * self._next, self._longest)
        # However often it is hurried, a peer that keeps hanging up is not hammered.
        await asyncio.sleep(_LEAST_WAIT_SECONDS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(delay):
                await self._hurried.wait()
        self._hurried.clear()


class Presence:
    def __init__(self, client: Client, role: str, data: dict[str, Any]) -> None:
        """`role` is "producer" or "consumer", and `data` its entry in a heartbeat."""
        self._client = client
        self._farewell = {"clientID": client.client_id, f"{role}Group": data["groupName"]}
        sets = {"producerDataSet": [], "consumerDataSet": [], f"{role}DataSet": [data]}
        self._heartbeat = fastjson.dumps({"clientID": client.client_id, **sets})
        self._heard: dict[str, tuple[Connection | None, float]] = {}

    async def announce(self, addresses: Iterable[str]) -> dict[str, ClientError]:
        """Send the heartbeats that are due, and return the failures by address."""
        failures: dict[str, ClientError] = {}

        async def beat(address: str) -> None:
            timeout = self._client.timeout
            if address in self._heard:
                timeout = min(timeout, _PATIENCE_SECONDS)
            self._heard[address] = None, 0
            try:
                code = RequestCode.HEART_BEAT
                await self._client.call(address, code, body=self._heartbeat, timeout=timeout)
                self._heard[address] = self._client.pool.existing(address), time.monotonic()
            except ClientError as error:
                failures[address] = error

        await asyncio.gather(*(beat(each) for each in set(addresses) if self._is_due(each)))
        return failures

    def forget(self) -> None:
        """Make every heartbeat due."""
        self._heard = dict.fromkeys(self._heard, (None, 0))

    async def leave(self) -> None:
        async def unregister(address: str) -> None:
            # Closing the connection, which follows, has the same effect.
            with contextlib.suppress(ClientError):
                code = RequestCode.UNREGISTER_CLIENT
                await self._client.call(address, code, self._farewell, timeout=_FAREWELL_SECONDS)

        await asyncio.gather(*map(unregister, filter(self._client.pool.existing, self._heard)))

    def _is_due(self, address: str) -> bool:
        connection, when = self._heard.get(address, (None, 0))
        is_known = connection is not None and connection.is_open
        return not is_known or time.monotonic() - when > HEARTBEAT_SECONDS


async def cancel_and_wait(tasks: Iterable[asyncio.Task[Any]]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
