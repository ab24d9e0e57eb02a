"""The outcome of `send_nowait`. A batch has one real future; its messages have light views."""

import asyncio
import bisect
import concurrent.futures
import contextlib
import os
from collections.abc import Callable, Generator, Sequence
from typing import Any

from gantry_client import _bridge
from gantry_client._batches import Ticket
from gantry_client._sends import Stored
from gantry_client._values import Receipt
from gantry_client.errors import ClientError, DeadlineExceeded


class Outcome:
    """What became of the messages of one batch, which may have gone in several requests."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._pid = os.getpid()
        self.settled: concurrent.futures.Future[None] = concurrent.futures.Future()
        # From here on it cannot be cancelled by a waiter that gives up.
        self.settled.set_running_or_notify_cancel()
        self.is_settled = False
        #: For each request, the ascending indices of its messages and its result.
        self.parts: list[tuple[Sequence[int], Stored | ClientError]] = []
        #: The failed messages whose future nobody has asked.
        self.unseen: set[int] = set()
        self._part_of: dict[int, tuple[Sequence[int], Stored | ClientError]] | None = None

    def record(self, indices: Sequence[int], result: Stored | ClientError) -> None:
        self.parts.append((indices, result))
        if isinstance(result, ClientError) or result.code:
            self.unseen.update(indices)

    def settle(self) -> None:
        self.is_settled = True
        self.settled.set_result(None)

    def refuse_in_child(self) -> None:
        if os.getpid() != self._pid:
            raise ClientError(
                "This message was queued before a fork, and only the parent learns its fate. "
                "Call flush() before forking."
            )

    async def wait(self) -> None:
        if not self.is_settled:
            self.refuse_in_child()
            await asyncio.wrap_future(self.settled)

    def receipt(self, index: int, message_id: str) -> Receipt:
        self.unseen.discard(index)
        return self._receipt(index, message_id)

    def error(self, index: int) -> ClientError | None:
        """Return a message's error, which does not count as the caller having seen it."""
        try:
            self._receipt(index, "")
        except ClientError as error:
            return error.with_traceback(None)
        return None

    def _receipt(self, index: int, message_id: str) -> Receipt:
        if len(self.parts) == 1:
            result, position = self.parts[0][1], index
        else:
            if self._part_of is None:
                self._part_of = {each: part for part in self.parts for each in part[0]}
            indices, result = self._part_of[index]
            position = bisect.bisect_left(indices, index)
        if isinstance(result, ClientError):
            raise result.with_traceback(None)
        return result.receipt(message_id, position)


class SendFuture(Ticket):
    """A message that is queued. Await it, or call `result`. The send cannot be cancelled."""

    __slots__ = ()

    def done(self) -> bool:
        return self._outcome.is_settled

    def result(self, timeout: float | None = None) -> Receipt:
        """Wait for the receipt, and raise if the status is anything but SEND_OK."""
        if not self._outcome.is_settled:
            self._wait(timeout)
        return self._outcome.receipt(self._index, self.message_id)

    def exception(self, timeout: float | None = None) -> ClientError | None:
        """Wait like `result`, but return the error, or None."""
        if not self._outcome.is_settled:
            self._wait(timeout)
        try:
            self._outcome.receipt(self._index, self.message_id)
        except ClientError as error:
            return error
        return None

    def add_done_callback(self, callback: Callable[["SendFuture"], object]) -> None:
        """Call `callback(future)` when it is done. It runs on the client's loop: keep it short."""
        self._outcome.settled.add_done_callback(lambda _: callback(self))

    def __await__(self) -> Generator[Any, None, Receipt]:
        yield from self._outcome.wait().__await__()
        return self._outcome.receipt(self._index, self.message_id)

    def _wait(self, timeout: float | None) -> None:
        _bridge.refuse_on_loop()
        self._outcome.refuse_in_child()
        with contextlib.suppress(RuntimeError):
            if asyncio.get_running_loop() is self._outcome.loop:
                raise ClientError("result() would block the loop that sends. Await the future.")
        try:
            self._outcome.settled.result(timeout)
        except TimeoutError:
            raise DeadlineExceeded(
                f"Message {self.message_id} was not confirmed in {timeout} s. It is still queued."
            ) from None
