"""Brings queues and index in line with the commit log at a start. It blocks.

| The disk shows                          | How it arises        | Action                         |
| --------------------------------------- | -------------------- | ------------------------------ |
| A clean checkpoint, nothing after it    | A clean stop         | Trust it                       |
| Our `abort`                             | A kill or power cut  | Replay from the checkpoint     |
| Records that we did not write           | Apache's broker ran  | Survey the queues, replay all  |
| No readable checkpoint                  | Damage               | Rebuild everything             |
| A queue or index short of the checkpoint| Lost or stale files  | Rebuild that one               |
| Bad bytes, then an intact record        | Damage, a lost write | Report it and go on            |
| Bad bytes, then nothing                 | A torn tail          | Cut it                         |
| A log shorter than the checkpoint       | Damage               | Report it; reuse no offset     |
"""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from gantry_protocol.errors import MalformedData
from gantry_store import cutting, scanner
from gantry_store.checkpoint import Checkpoint
from gantry_store.commit_log import FULL_DISK_ERRORS
from gantry_store.directory import LastStop
from gantry_store.disk import read_at
from gantry_store.parts import Parts
from gantry_store.queue_files import QueueFiles, QueueMark, queues_on_disk
from gantry_store.queues import DELETIONS_TOPIC
from gantry_store.scanner import Kind

log = logging.getLogger(__name__)

SPILL_ENTRIES = 400_000


@dataclass
class Recovered:
    confirmed: int = 0
    was_clean: bool = True
    # Whether Apache's broker wrote the end of the log.
    was_foreign: bool = False
    cut_bytes: int = 0
    # The log offset and size of each stretch that holds no intact record.
    damage: list[tuple[int, int]] = field(default_factory=list)


def recover(parts: Parts) -> Recovered:
    return _Recovery(parts).run()


class _Recovery:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._config = parts.config
        self._result = Recovered()
        self._start = 0
        self._replay_from = 0
        self._rebuilding: list[QueueMark] = []

    def run(self) -> Recovered:
        parts, result = self._parts, self._result
        stop = parts.directory.last_stop()
        checkpoint = Checkpoint.read(self._config)
        self._start = parts.segments.start = self._mend_segment_files(checkpoint)
        result.was_clean = stop is LastStop.CLEAN and (checkpoint is None or checkpoint.clean)
        if stop is not LastStop.OUR_CRASH:
            ours = checkpoint is not None and self._start <= checkpoint.log_offset
            result.was_foreign = self._has_data(
                checkpoint.log_offset if ours and checkpoint else self._start
            )
        parts.directory.mark_recovering()
        if result.was_foreign:
            parts.directory.checksummed_from = scanner.NEVER
        surveyed = checkpoint is None or result.was_foreign
        if checkpoint is None or result.was_foreign:
            checkpoint = self._survey()
        self._replay_from = self._start if surveyed else max(checkpoint.log_offset, self._start)
        self._adopt_queues(checkpoint)
        self._adopt_index(checkpoint, surveyed)
        result.confirmed = checkpoint.confirmed if self._config.replicated else scanner.NEVER
        known_end = result.was_clean and not surveyed
        end = self._replay(checkpoint.log_offset if known_end else scanner.NEVER)
        if end < checkpoint.log_offset:
            self._report_damage(end, checkpoint.log_offset - end)
            end = checkpoint.log_offset
        if not known_end:
            self._secure_log(checkpoint.log_offset if not surveyed else self._start, end)
        self._keep_offsets()
        parts.appender.end = end
        parts.appender.index_from = 0
        parts.appender.last_timestamp = max(parts.appender.last_timestamp, checkpoint.timestamp)
        parts.directory.checksummed_from = min(parts.directory.checksummed_from, end)
        result.confirmed = min(max(result.confirmed, self._start), end)
        self._recall_unconfirmed()
        self._open_last_segments(end)
        return result

    # The log's files

    def _mend_segment_files(self, checkpoint: Checkpoint | None) -> int:
        """Give the log all its files at full size, and return where it starts."""
        segments, disk = self._parts.segments, self._parts.disk
        sizes = {each.base: each.size for each in scanner.list_segments(self._config.log_path)}
        wanted = set(sizes)
        if checkpoint is not None and checkpoint.log_offset > checkpoint.log_start:
            wanted.add(max(segments.base_of(checkpoint.log_offset - 1), min(sizes, default=0)))
        for base in range(min(wanted, default=0), max(wanted, default=-1) + 1, segments.size):
            if sizes.get(base) != segments.size:
                if base not in sizes:
                    log.error("%s is missing; an empty file takes its place.", segments.path(base))
                with disk.opened(segments.path(base)) as descriptor:
                    disk.resize(descriptor, segments.size)
                    disk.sync(descriptor)
                disk.sync_directory(self._config.log_path)
        return min(wanted, default=0)

    def _has_data(self, log_offset: int) -> bool:
        segments = self._parts.segments
        return any(
            read_at(segments.path(segments.base_of(log_offset)), log_offset % segments.size, 8)
        )

    def _replay(self, stop: int) -> int:
        """Replay the log, and return the end of its last intact record."""
        parts, end = self._parts, self._replay_from
        checksummed_from = parts.directory.checksummed_from
        for segment in scanner.list_segments(self._config.log_path):
            if segment.base + segment.size <= self._replay_from or segment.base >= stop:
                continue
            if segment.base > self._replay_from + segment.size:
                log.info("Recovering: replaying %s.", segment.path)
            for stretch in scanner.scan(segment, end, stop, checksummed_from=checksummed_from):
                if stretch.kind in (Kind.DAMAGE, Kind.REST):
                    continue
                if stretch.log_offset > end:
                    self._report_damage(end, stretch.log_offset - end)
                end = stretch.log_offset + stretch.size
                parts.replay(stretch.data)
                if (
                    max(parts.appender.unspilled_entries, parts.spiller.unspilled_keys)
                    > SPILL_ENTRIES
                ):
                    parts.spiller.spill_now(self._result.confirmed)
        return end

    def _report_damage(self, log_offset: int, size: int) -> None:
        self._result.damage.append((log_offset, size))
        log.error(
            "The commit log is damaged: %d bytes at offset %d hold no intact record. Messages "
            "there are lost; all others are served.",
            size,
            log_offset,
        )

    def _secure_log(self, synced_to: int, end: int) -> None:
        """Cut a torn tail, and sync what a killed process left in the page cache."""
        segments, disk = self._parts.segments, self._parts.disk
        if cut_bytes := cutting.erase_from(self._config, disk, end):
            self._result.cut_bytes = cut_bytes
            log.warning(
                "Cut a torn tail of %d bytes at log offset %d; it is kept in %s.",
                cut_bytes,
                end,
                self._config.own_path / "cut",
            )
        first = segments.base_of(max(synced_to, self._start))
        for base in range(first, segments.base_of(end), segments.size):
            with disk.opened(segments.path(base)) as descriptor:
                disk.sync(descriptor)

    def _open_last_segments(self, end: int) -> None:
        parts, segments = self._parts, self._parts.segments
        base = segments.base_of(end)
        if segments.path(base).exists():
            segments.adopt(base, parts.disk.open(segments.path(base)))
            base += segments.size
        elif end == self._start:
            try:
                segments.adopt(base, segments.create(base))
            except OSError as error:
                if error.errno in FULL_DISK_ERRORS:
                    error.strerror = f"{error.strerror}; or lower mappedFileSizeCommitLog"
                raise
            base += segments.size
        parts.appender.allocated_end = base

    # Queues and index

    def _survey(self) -> Checkpoint:
        """Read off the queue files what a checkpoint would have said."""
        marks, end = [], self._start
        for topic, queue_id in queues_on_disk(self._config):
            first, count, log_offset, size = QueueFiles(self._config, topic, queue_id).survey()
            # After a crash, entries may name records that never reached the log.
            trusted = log_offset < self._start or (
                self._result.was_clean and self._has_data(log_offset)
            )
            if count and trusted:
                marks.append(QueueMark(topic, queue_id, first, count, log_offset))
                end = max(end, log_offset + size)
        return Checkpoint(-1, end, scanner.NEVER, 0, marks, [], clean=False)

    def _adopt_queues(self, checkpoint: Checkpoint) -> None:
        parts, queues = self._parts, self._parts.queues
        for mark in checkpoint.queues:
            if mark.topic == DELETIONS_TOPIC:
                continue
            try:
                queue = queues.ensure(mark.topic, mark.queue_id)
            except MalformedData as error:
                log.warning("Leaving out a queue: %s", error)
                continue
            files, first = queues.files(mark), mark.first
            if mark.last_log_offset < self._start:
                first = mark.end
                queue.has_files = files.hold(mark, mark.end - 1)
            else:
                if checkpoint.log_start != self._start:
                    first = min(files.first_at(self._start, first, mark.end), mark.end - 1)
                queue.has_files = files.hold(mark, first) and self._starts_at(files, mark, first)
                if not queue.has_files:
                    self._rebuilding.append(mark)
                    continue
            queue.start_at(mark.end)
            queue.first, queue.last_log_offset = first, mark.last_log_offset
            if queue.has_files and not (checkpoint.clean and self._result.was_clean):
                parts.spiller.unsynced_files.update(files.erase_from(parts.disk, mark.end))
        for topic, queue_id in queues_on_disk(self._config):
            if (found := queues.get(topic, queue_id)) is None or not found.has_files:
                parts.disk.remove_tree(Path(QueueFiles(self._config, topic, queue_id).folder))
        if self._rebuilding:
            log.warning(
                "%d consume queues, %s/%d among them, are missing, short or stale; rebuilding them "
                "from the commit log.",
                len(self._rebuilding),
                *self._rebuilding[0][:2],
            )
            self._replay_from = self._start

    def _starts_at(self, files: QueueFiles, mark: QueueMark, first: int) -> bool:
        """Whether entries before `first` have expired, rather than gone missing."""
        if first == mark.first:
            return True
        log_offset, size, _ = files.entry(first - 1)
        return size > 0 and log_offset < self._start

    def _adopt_index(self, checkpoint: Checkpoint, surveyed: bool) -> None:
        parts, keys = self._parts, self._parts.keys
        marks = [mark for mark in checkpoint.index if mark.last_log_offset >= self._start]
        sealed = checkpoint.clean and self._result.was_clean
        if all(keys.files.hold(mark, sealed=sealed or mark is not marks[-1]) for mark in marks):
            parts.appender.index_from = 0 if surveyed else checkpoint.log_offset
        else:
            log.warning("The key index is missing, short or stale; rebuilding it from the log.")
            marks, self._replay_from = [], self._start
        for name in set(keys.files.names()) - {mark.name for mark in marks}:
            parts.disk.remove(keys.files.path(name))
        if marks:
            keys.sealed, keys.open = marks[:-1], [keys.files.reopen(marks[-1], sealed=sealed)]
            parts.appender.index = keys.open[0]

    def _keep_offsets(self) -> None:
        """Never give out again the offsets of a rebuilt queue's last, damaged messages."""
        queues = self._parts.queues
        for mark in self._rebuilding:
            if queues.deleted_at.get(mark.topic, -1) > mark.last_log_offset:
                continue
            queue = queues.ensure(mark.topic, mark.queue_id)
            if queue.count == 0:
                queues.restart(mark.topic, mark.queue_id, mark.end)
            elif queue.count < mark.end:
                queue.skip_to(mark.end, mark.last_log_offset)
                if not queue.dirty:
                    queue.dirty = True
                    self._parts.appender.dirty.append(queue)

    def _recall_unconfirmed(self) -> None:
        confirmed, queues = self._result.confirmed, self._parts.queues
        for queue in queues:
            if queue.last_log_offset >= confirmed and queue.base > queue.first:
                files = queues.files(queue)
                queue.recall(
                    files.read(files.first_at(confirmed, queue.first, queue.base), queue.base)
                )
