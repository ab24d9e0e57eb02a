"""A store's folder as a whole: whether we can read it, who holds it, and how it was left."""

import fcntl
import json
import logging
import os
from enum import Enum

from gantry_store import scanner
from gantry_store.config import StoreConfig
from gantry_store.disk import Disk, read_at
from gantry_store.errors import CannotOpen

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# What we keep in `abort`. Apache's broker overwrites or removes it, and so shows that it has run.
_OUR_MARK = b"gantry\n"
_UNREADABLE = {
    "dledger-*": "a DLedger log",
    "consumequeue/*.log": "consume queues in RocksDB",
    "config/*/CURRENT": "its configuration in RocksDB",
    "batchconsumequeue/*/*/*": "batch consume queues",
    "compaction/compactionLog/*": "compacted topics",
}


class LastStop(Enum):
    CLEAN = "clean"
    OUR_CRASH = "ours, unclean"
    OTHER_CRASH = "unclean, and perhaps Apache's"


class Directory:
    def __init__(self, config: StoreConfig, disk: Disk) -> None:
        # Records before this offset may be Apache's, which have no whole-record checksum.
        self.checksummed_from = scanner.NEVER
        self._config = config
        self._disk = disk
        self._abort = config.root / "abort"
        self._format = config.own_path / "format.json"
        self._saved_format: dict[str, int] = {}
        self._locks: list[int] = []

    def acquire(self) -> None:
        """Take the store for this process. One that we cannot read is refused untouched."""
        config = self._config
        for pattern, what in _UNREADABLE.items():
            if any(config.root.glob(pattern)):
                raise CannotOpen(
                    f"The store {config.root} has {what}, which Gantry cannot read; it was not "
                    "changed. Set storePathRootDir to another folder."
                )
        self._read_format()
        self._check_segment_size()
        self._disk.make_directories(config.root)
        self._lock()
        for folder in (config.log_path, config.queue_path, config.index_path, config.own_path):
            self._disk.make_directories(folder)

    def release(self) -> None:
        while self._locks:
            os.close(self._locks.pop())

    def _lock(self) -> None:
        root = self._config.root
        try:
            # flock also excludes this process; only an fcntl lock excludes Apache's broker.
            self._locks.append(os.open(root, os.O_RDONLY))
            fcntl.flock(self._locks[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._locks.append(os.open(root / "lock", os.O_RDWR | os.O_CREAT, 0o666))
            fcntl.lockf(self._locks[-1], fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
        except BlockingIOError:
            raise CannotOpen(
                f"The store {root} is locked by another broker. Stop that one, or set "
                "storePathRootDir to another folder."
            ) from None
        if not os.fstat(self._locks[-1]).st_size:
            os.write(self._locks[-1], b"lock")

    def _read_format(self) -> None:
        if (path := self._format).exists():
            try:
                saved = json.loads(path.read_bytes())
                if (version := int(saved["version"])) > FORMAT_VERSION:
                    raise CannotOpen(
                        f"The store {self._config.root} has format {version} and this Gantry reads "
                        f"up to {FORMAT_VERSION}; it was not changed. Run a newer Gantry."
                    )
                self._saved_format = {key: int(saved[key]) for key in self._format_fields()}
            except (ValueError, KeyError, TypeError):
                log.error("%s is garbled; existing records are checked by body CRC only.", path)
                return
            self.checksummed_from = self._saved_format["checksummedFrom"]

    def _format_fields(self) -> dict[str, int]:
        return {
            "version": FORMAT_VERSION,
            "segmentBytes": self._config.segment_bytes,
            "checksummedFrom": self.checksummed_from,
        }

    def _check_segment_size(self) -> None:
        config = self._config
        segments = scanner.list_segments(config.log_path)
        largest = max((segment.size for segment in segments), default=0)
        actual = max(largest, self._saved_format.get("segmentBytes", 0)) if largest else 0
        if actual not in (0, config.segment_bytes):
            raise CannotOpen(
                f"The commit log in {config.log_path} has files of {actual} bytes, not "
                f"{config.segment_bytes}. Set mappedFileSizeCommitLog={actual}."
            )
        if stray := [segment for segment in segments if segment.base % config.segment_bytes]:
            raise CannotOpen(f"{stray[0].path} is no segment of this log. Move it elsewhere.")

    def last_stop(self) -> LastStop:
        if not self._abort.exists():
            return LastStop.CLEAN
        return (
            LastStop.OUR_CRASH if read_at(self._abort, 0, 64) == _OUR_MARK else LastStop.OTHER_CRASH
        )

    def mark_recovering(self) -> None:
        """Make sure that half-finished recovery is not taken for a clean stop."""
        if not self._abort.exists():
            self._disk.close(self._disk.open(self._abort))
            self._disk.sync_directory(self._config.root)

    def mark_running(self) -> None:
        """Must be durable before the first append."""
        self.save_format()
        self.mark_crashed()

    def mark_crashed(self) -> None:
        """Make the next start recover as after a kill, as it must once the files were changed."""
        if self.last_stop() is not LastStop.OUR_CRASH:
            self._disk.replace_file(self._abort, _OUR_MARK)

    def save_format(self) -> None:
        if (fields := self._format_fields()) != self._saved_format:
            self._disk.replace_file(self._format, json.dumps(fields).encode())
            self._saved_format = fields

    def mark_stopped(self) -> None:
        self._disk.remove(self._abort)
        self._disk.sync_directory(self._config.root)
