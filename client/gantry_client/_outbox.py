"""The buffer behind `send_nowait`: any thread adds messages, and the loop sends them in batches.

There is no timer. A batch leaves when it is full or nothing else of its lane is on the way, so
a lone message goes at once and batches grow with the load. A topic has two lanes; the one for
messages with an ordering key sends one batch at a time, so that a retry cannot overtake.

Every batch is settled within the timeout, counted from when it was queued or its lane last got
something stored, whichever is later.
"""

import asyncio
import collections
import copy
import itertools
import logging
import threading
import time
from collections.abc import Sequence

from gantry_client import _checks
from gantry_client._futures import Outcome, SendFuture
from gantry_client._outgoing import Outgoing, all_plain
from gantry_client._sender import Sender, keyed_queue
from gantry_client._values import Queue
from gantry_client.errors import (
    ClientClosed,
    ClientError,
    DeadlineExceeded,
    MessageRejected,
    MessageTooLarge,
)
from gantry_protocol.names import DLQ_PREFIX, RETRY_PREFIX

log = logging.getLogger("gantry_client")

MAX_BATCH_BYTES = 512 * 1024
MAX_BATCH_MESSAGES = 1024
MAX_BATCHES_IN_FLIGHT = 4
MAX_REQUESTS_PER_BATCH = 32
MAX_REMEMBERED_FAILURES = 256
# What a queued message costs in Python objects, beyond its bytes.
_OBJECT_BYTES = 256


class _Batch:
    __slots__ = ("messages", "outcome", "queued_at", "size")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.messages: list[Outgoing] = []
        self.size = 0
        self.outcome = Outcome(loop)
        self.queued_at = time.monotonic()


class _Lane:
    def __init__(self, topic: str, keyed: bool) -> None:
        self.topic = topic
        self.keyed = keyed
        #: The last of `waiting`, while it takes more messages.
        self.open: _Batch | None = None
        self.waiting: collections.deque[_Batch] = collections.deque()
        self.in_flight = 0
        self.progress_at = 0.0
        self.last_error: ClientError | None = None


class Outbox:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, sender: Sender, timeout: float, buffer_bytes: int
    ) -> None:
        self._loop = loop
        self._sender = sender
        self._timeout = timeout
        self._capacity = buffer_bytes
        self._batch_bytes = min(MAX_BATCH_BYTES, sender.max_message_bytes, buffer_bytes // 4)
        self._lock = threading.Lock()
        self._used = 0
        self._lanes: tuple[dict[str, _Lane], dict[str, _Lane]] = {}, {}
        self._unsettled: set[Outcome] = set()
        self._closed = False
        self._room = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._failed: collections.deque[Outcome] = collections.deque()
        self._forgotten = 0
        self._forgotten_error: ClientError | None = None

    # On any thread

    def prepare(self, topic: str, message: Outgoing) -> Outgoing:
        if message._size <= self._sender.plain_bytes:
            return message
        return self._sender.prepare(topic, message)

    def add(self, topic: str, message: Outgoing) -> SendFuture | None:
        """Queue a prepared message, or return None if the buffer is full."""
        size = message._size
        keyed = message._order_hash is not None
        with self._lock:
            if self._used >= self._capacity:
                return None
            lane = self._lanes[keyed].get(topic)
            batch = None if lane is None else lane.open
            if (
                batch is None
                or batch.size + size > self._batch_bytes
                or (index := len(batch.messages)) == MAX_BATCH_MESSAGES
            ):
                batch, index = self._begin_batch(topic, keyed), 0
            batch.size += size
            self._used += size + _OBJECT_BYTES
            batch.messages.append(message)
        return SendFuture(batch.outcome, index, message.message_id)

    def _begin_batch(self, topic: str, keyed: bool) -> _Batch:
        if self._closed:
            raise ClientClosed("This producer has been closed. Make a new one.")
        if (lane := self._lanes[keyed].get(topic)) is None:
            lane = self._lanes[keyed][topic] = _Lane(_checks.topic_name(topic), keyed)
        batch = lane.open = _Batch(self._loop)
        lane.waiting.append(batch)
        self._unsettled.add(batch.outcome)
        if self._may_start(lane):
            self._loop.call_soon_threadsafe(self._start_batches, lane)
        return batch

    def _may_start(self, lane: _Lane) -> bool:
        if not lane.waiting or not lane.in_flight:
            return bool(lane.waiting)
        return not lane.keyed and len(lane.waiting) > 1 and lane.in_flight < MAX_BATCHES_IN_FLIGHT

    # On the loop

    async def wait_for_room(self) -> None:
        try:
            async with asyncio.timeout(2 * self._timeout):
                while self._used >= self._capacity:
                    self._room.clear()
                    await self._room.wait()
        except TimeoutError:
            raise DeadlineExceeded(
                f"The message was not queued: the buffer of {self._capacity:,} bytes stayed full "
                f"for {2 * self._timeout:g} s. The brokers take less than is being sent."
            ) from None

    async def flush(self) -> None:
        """Wait for all that is queued now; raise for failures that nobody has seen."""
        with self._lock:
            outcomes = list(self._unsettled)
        for outcome in outcomes:
            await outcome.wait()
        while self._failed:
            self._forget_failure()
        count, first = self._forgotten, self._forgotten_error
        self._forgotten, self._forgotten_error = 0, None
        if first is not None:
            error = copy.copy(first)
            error.args = (f"{count:,} of the messages given to send_nowait failed. {first}",)
            raise error

    async def close(self) -> None:
        with self._lock:
            self._closed = True
            for lane in itertools.chain(*(lanes.values() for lanes in self._lanes)):
                lane.open = None
        await self.flush()

    def _forget_failure(self) -> None:
        outcome = self._failed.popleft()
        if unseen := outcome.unseen.copy():
            self._forgotten += len(unseen)
            self._forgotten_error = self._forgotten_error or outcome.error(min(unseen))

    def _start_batches(self, lane: _Lane) -> None:
        while True:
            with self._lock:
                if not self._may_start(lane):
                    return
                batch = lane.waiting.popleft()
                lane.in_flight += 1
                if not lane.waiting:
                    lane.open = None
            self._tasks.add(task := self._loop.create_task(self._deliver(lane, batch)))
            task.add_done_callback(self._tasks.discard)

    async def _deliver(self, lane: _Lane, batch: _Batch) -> None:
        outcome = batch.outcome
        everything = range(len(batch.messages))
        error: ClientError = ClientClosed("The producer's loop ended before the send did.")
        try:
            if lane.keyed:
                await self._deliver_in_order(lane, batch)
            else:
                runs = collections.deque(_runs(lane.topic, batch.messages, everything))
                await self._send_runs(lane, batch, runs, None, MAX_REQUESTS_PER_BATCH)
        except ClientError as failure:
            error = failure.with_traceback(None)
            lane.last_error = error if error.retriable else None
        except Exception as failure:
            log.exception("A send failed unexpectedly.")
            error = ClientError(f"The send met an internal error ({failure!r}). Please report it.")
        finally:
            if sum(len(indices) for indices, _ in outcome.parts) < len(everything):
                done = {index for indices, _ in outcome.parts for index in indices}
                outcome.record([index for index in everything if index not in done], error)
            self._finish(lane, batch)
        self._start_batches(lane)

    def _finish(self, lane: _Lane, batch: _Batch) -> None:
        outcome = batch.outcome
        with self._lock:
            lane.in_flight -= 1
            self._used -= batch.size + _OBJECT_BYTES * len(batch.messages)
            self._unsettled.discard(outcome)
        if outcome.unseen:
            count, error = len(outcome.unseen), outcome.error(min(outcome.unseen))
            log.warning("%d queued messages for topic %s failed. %s", count, lane.topic, error)
            self._failed.append(outcome)
            if len(self._failed) > MAX_REMEMBERED_FAILURES:
                self._forget_failure()
        outcome.settle()
        self._room.set()

    async def _deliver_in_order(self, lane: _Lane, batch: _Batch) -> None:
        self._deadline(lane, batch)
        route = await self._sender.route(lane.topic)
        by_queue: dict[Queue, list[int]] = collections.defaultdict(list)
        for index, message in enumerate(batch.messages):
            by_queue[keyed_queue(route, message._order_hash or 0)].append(index)
        await asyncio.gather(
            *(
                self._send_runs(
                    lane, batch, collections.deque(_runs(lane.topic, batch.messages, each)), queue
                )
                for queue, each in by_queue.items()
            )
        )

    async def _send_runs(
        self,
        lane: _Lane,
        batch: _Batch,
        runs: collections.deque[Sequence[int]],
        queue: Queue | None,
        at_once: int = 1,
    ) -> None:
        if (senders := min(at_once, len(runs))) > 1:
            await asyncio.gather(
                *(self._send_runs(lane, batch, runs, None) for _ in range(senders))
            )
        while runs:
            indices = runs.popleft()
            messages = batch.messages
            if len(indices) < len(messages):
                messages = [messages[index] for index in indices]
            try:
                parcel = self._sender.parcel(lane.topic, messages, self._deadline(lane, batch))
                parcel.pinned = queue
                batch.outcome.record(indices, await self._sender.send(parcel))
                lane.progress_at, lane.last_error = time.monotonic(), None
            except ClientError as error:
                if isinstance(error, MessageRejected) and (half := len(indices) // 2):
                    # Nothing was stored. Halving finds the broker's limit, or the one bad message.
                    runs.extendleft((indices[half:], indices[:half]))
                    if isinstance(error, MessageTooLarge):
                        smaller = max(len(parcel.body) // 2, 16 * 1024)
                        self._batch_bytes = min(self._batch_bytes, smaller)
                    continue
                # Its frames would keep the batch's bodies alive.
                error.__traceback__ = error.__context__ = None
                batch.outcome.record(indices, error)
                lane.last_error = error if error.retriable else None

    def _deadline(self, lane: _Lane, batch: _Batch) -> float:
        deadline = max(batch.queued_at, lane.progress_at) + self._timeout
        if lane.last_error is None:
            # Only a failure uses up its time, not a loop that was kept from running.
            return time.monotonic() + self._timeout
        if time.monotonic() >= deadline:
            raise lane.last_error
        return deadline


def _runs(topic: str, messages: list[Outgoing], indices: Sequence[int]) -> list[Sequence[int]]:
    """Part messages into consecutive runs that can each go in one request."""
    if topic.startswith((RETRY_PREFIX, DLQ_PREFIX)):
        return [[index] for index in indices]
    if all_plain(messages):
        return [indices]

    def kind(index: int) -> int:
        return -1 - index if messages[index]._alone else messages[index]._sys_flag

    return [list(run) for _, run in itertools.groupby(indices, kind)]
