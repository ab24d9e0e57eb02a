"""Reads messages back: by queue offset, by log offset, by time and by key.

Only confirmed records are seen, and each is checked against its checksum and its queue entry. The
loop itself touches only memory: entries not yet freed, cached entries, and the log's recent end.
Anything else is read in a pool.
"""

import itertools
import logging
import os
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable, Iterable

from gantry_protocol.records import Record, decode_records
from gantry_store._entries import Queue
from gantry_store._scan import intact_prefix
from gantry_store._selection import Selection
from gantry_store.commit_log import CommitLog
from gantry_store.config import ENTRY_BYTES
from gantry_store.disk import read_at
from gantry_store.parts import Parts
from gantry_store.queue_files import ENTRY, NO_MESSAGE
from gantry_store.scanner import MAX_RECORD_BYTES
from gantry_store.waiting import Worker

log = logging.getLogger(__name__)

# A cached block starts at a multiple of this and is twice as long, so a whole pull fits in one.
BLOCK_ENTRIES = 2048
MAX_CACHED_BYTES = 8 * 1024 * 1024
# How many entries one selection looks at, so that a rare tag cannot stall the loop.
MAX_SCANNED_ENTRIES = 16384
READ_THREADS = 4
MAX_REMEMBERED_DAMAGE = 10_000
_CACHE_OVERHEAD_BYTES = 200
_CANDIDATES_PER_READ = 64


class Reader:
    def __init__(self, parts: Parts, commit_log: CommitLog) -> None:
        # The size of each record that was found damaged since the start, by log offset.
        self.damaged: dict[int, int] = {}
        self.pool = Worker("read", READ_THREADS)
        self._parts = parts
        self._segments = parts.segments
        self._log = commit_log
        self._blocks: OrderedDict[tuple[Queue, int], bytes] = OrderedDict()
        self._cached_bytes = 0

    def max_offset(self, queue: Queue) -> int:
        """Return the offset after the queue's last confirmed message."""
        return queue.count_below(self._log.confirmed)

    # By queue offset

    def select_now(
        self,
        queue: Queue,
        offset: int,
        stop: int,
        max_count: int,
        max_bytes: int,
        tag_codes: frozenset[int] | None = None,
    ) -> Selection | None:
        """Select from the offsets [offset, stop) if that needs no disk. Use it before any await."""
        stop = min(stop, offset + (max_count if tag_codes is None else MAX_SCANNED_ENTRIES))
        block = None
        if offset < queue.base and (block := self._cached_entries(queue, offset, stop)) is None:
            return None
        selection = Selection(queue, block, offset, stop, max_count, max_bytes, tag_codes)
        if selection.count and not (
            selection.first_log_offset >= self._log.recent_from
            and selection.point_into(self._segments.mappings, self._segments.size)
            # The slow way looks into whatever is wrong.
            and not selection.verify(self._parts.directory.checksummed_from)
        ):
            return None
        return selection

    async def select(
        self,
        queue: Queue,
        offset: int,
        stop: int,
        max_count: int,
        max_bytes: int,
        tag_codes: frozenset[int] | None = None,
    ) -> Selection:
        """Select from the offsets [offset, stop). It may end early: see its `next_offset`."""
        stop = min(stop, offset + (max_count if tag_codes is None else MAX_SCANNED_ENTRIES))
        block = await self.entries(queue, offset, stop)
        selection = self.select_now(queue, offset, stop, max_count, max_bytes, tag_codes)
        if selection is None:
            selection = Selection(queue, block, offset, stop, max_count, max_bytes, tag_codes)
            await self.pool.run(self._load, selection)
            for rejected in selection.verify(self._parts.directory.checksummed_from):
                self._report(queue, *rejected)
        return selection

    async def records(
        self, queue: Queue, offset: int, stop: int, max_count: int, max_bytes: int = 1 << 20
    ) -> tuple[list[Record], int]:
        """Return records from the offsets [offset, stop), and the offset to go on from."""
        selection = await self.select(queue, max(offset, queue.first), stop, max_count, max_bytes)
        return selection.records(), selection.next_offset

    async def entries(self, queue: Queue, offset: int, stop: int) -> bytes:
        """Return raw entries from `offset` on: at least one unless at the end, none from `stop`."""
        if offset >= queue.base:
            stop = min(stop, queue.count)
            return queue.between(offset, stop) if offset < stop else b""
        while (block := self._cached_entries(queue, offset, stop)) is None:
            start = offset - offset % BLOCK_ENTRIES
            end = min(start + 2 * BLOCK_ENTRIES, queue.spilled)
            data = await self.pool.run(self._parts.queues.files(queue).read, start, end)
            self._cache((queue, start), data)
        return block

    def _cached_entries(self, queue: Queue, offset: int, stop: int) -> bytes | None:
        start = offset - offset % BLOCK_ENTRIES
        if (block := self._blocks.get((queue, start))) is None:
            return None
        end = start + len(block) // ENTRY_BYTES
        if end < min(start + 2 * BLOCK_ENTRIES, queue.base, stop):
            return None  # The file has grown since.
        self._blocks.move_to_end((queue, start))
        entries = block[(offset - start) * ENTRY_BYTES : (stop - start) * ENTRY_BYTES]
        if queue.base <= end < min(stop, queue.count):
            entries += queue.between(end, min(stop, queue.count))
        return entries

    def _cache(self, key: tuple[Queue, int], block: bytes) -> None:
        if (replaced := self._blocks.pop(key, None)) is not None:
            self._cached_bytes -= len(replaced) + _CACHE_OVERHEAD_BYTES
        self._blocks[key] = block
        self._cached_bytes += len(block) + _CACHE_OVERHEAD_BYTES
        while self._cached_bytes > MAX_CACHED_BYTES:
            self._cached_bytes -= len(self._blocks.popitem(last=False)[1]) + _CACHE_OVERHEAD_BYTES

    def _load(self, selection: Selection) -> None:
        segments = self._segments
        for base in selection.segment_bases(segments.size):
            try:
                descriptor = os.open(segments.path(base), os.O_RDONLY)
            except FileNotFoundError:
                continue
            try:
                selection.read_from(descriptor, base, segments.size)
            finally:
                os.close(descriptor)

    def _report(self, queue: Queue, offset: int, log_offset: int, size: int) -> None:
        gone = offset < queue.first or not self._parts.queues.is_live(queue)
        if (
            not gone
            and log_offset not in self.damaged
            and len(self.damaged) < MAX_REMEMBERED_DAMAGE
        ):
            self.damaged[log_offset] = size
            log.error(
                "Offset %d of %s/%d is damaged (log offset %d) and is not served; later ones are.",
                offset,
                queue.topic,
                queue.queue_id,
                log_offset,
            )

    # By log offset

    async def record_at(self, log_offset: int) -> Record | None:
        """Return the message that starts at a log offset from an untrusted source, if one does."""
        [record] = await self.records_at([log_offset])
        # A body can be made to look like a record; only a real one has a queue entry.
        queue = self._parts.queues.get(record.topic, record.queue_id) if record else None
        if record and queue and queue.first <= record.queue_offset < queue.count:
            entry = await self.entries(queue, record.queue_offset, record.queue_offset + 1)
            if ENTRY.unpack(entry)[0] == log_offset:
                return record
        return None

    async def records_at(self, log_offsets: Iterable[int]) -> list[Record | None]:
        """Return the record at each trusted offset: None if damaged, expired or unconfirmed."""
        wanted = list(log_offsets)
        bound = self._log.confirmed
        if min(wanted, default=bound) >= max(
            self._log.recent_from, min(self._segments.mappings, default=bound)
        ):
            return [self._read_record(offset, bound, self._read_mapped) for offset in wanted]
        return await self.pool.run(
            lambda: [self._read_record(offset, bound, self._read_file) for offset in wanted]
        )

    def _read_mapped(self, base: int, position: int, size: int) -> bytes:
        return self._segments.mappings[base][position : position + size]

    def _read_file(self, base: int, position: int, size: int) -> bytes:
        return read_at(self._segments.path(base), position, size)

    def _read_record(
        self, log_offset: int, bound: int, read: Callable[[int, int, int], bytes]
    ) -> Record | None:
        if not self._segments.start <= log_offset < bound:
            return None
        base = self._segments.base_of(log_offset)
        head = read(base, log_offset - base, 36)
        size = int.from_bytes(head[:4])
        if int.from_bytes(head[28:]) != log_offset or not 0 < size <= min(
            MAX_RECORD_BYTES, bound - log_offset
        ):
            return None
        data = read(base, log_offset - base, size)
        if intact_prefix(data, log_offset, self._parts.directory.checksummed_from)[0] != size:
            return None
        return decode_records(data)[0]

    # By time

    async def timestamp(self, queue: Queue, offset: int) -> int | None:
        """Return the store time of the message at an offset, or None if there is none."""
        if not queue.first <= offset < self.max_offset(queue):
            return None
        records, _ = await self.records(queue, offset, offset + 1, 1)
        return records[0].store_timestamp if records else None

    async def offset_at_time(self, queue: Queue, timestamp_ms: int) -> int:
        """Return the first offset stored at or after a time, or else the queue's end."""
        stop, base, bound = self.max_offset(queue), queue.base, self._log.confirmed
        in_memory = queue.between(base, max(base, stop))
        files = self._parts.queues.files(queue)

        def reached(offset: int) -> bool:
            # A damaged message counts as having the time of the next intact one.
            for at in range(offset, min(stop, offset + BLOCK_ENTRIES)):
                if at < base:
                    log_offset, size, _ = files.entry(at)
                else:
                    log_offset, size, _ = ENTRY.unpack_from(in_memory, (at - base) * ENTRY_BYTES)
                if size != NO_MESSAGE and (
                    record := self._read_record(log_offset, bound, self._read_file)
                ):
                    return record.store_timestamp >= timestamp_ms
            return True

        return await self.pool.run(
            bisect_left, range(stop), True, min(queue.first, stop), key=reached
        )

    # By key

    async def find(
        self,
        topic: str,
        key: str,
        begin_ms: int,
        end_ms: int,
        max_count: int,
        max_bytes: int,
        matches: Callable[[Record], bool],
    ) -> list[Record]:
        """Return the newest messages indexed under a key that also match, oldest first.

        A message is indexed under its unique id, each of its keys, and `T#` plus its tag. Other
        keys can share a hash, so `matches` must check the message itself.
        """
        candidates = self._parts.keys.search(topic, key, begin_ms, end_ms)
        found: dict[int, Record] = {}
        while batch := await self.pool.run(
            list, itertools.islice(candidates, _CANDIDATES_PER_READ)
        ):
            for log_offset in batch:
                record = None if log_offset in found else await self.record_at(log_offset)
                if (
                    record
                    and record.topic == topic
                    and begin_ms <= record.store_timestamp <= end_ms
                    and matches(record)
                ):
                    max_bytes -= record.size
                    if max_bytes >= 0 or not found:
                        found[log_offset] = record
                    if max_bytes <= 0 or len(found) >= max_count:
                        return [found[offset] for offset in sorted(found)]
        return [found[offset] for offset in sorted(found)]
