"""The pieces of a store that exist before its log is open for writing."""

from gantry_store._appender import Appender
from gantry_store.commit_log import new_write_buffer
from gantry_store.config import StoreConfig
from gantry_store.directory import Directory
from gantry_store.disk import Disk
from gantry_store.key_index import KeyIndex
from gantry_store.queues import Queues
from gantry_store.segments import Segments
from gantry_store.spill import Spiller


class Parts:
    def __init__(self, config: StoreConfig, disk: Disk) -> None:
        self.config = config
        self.disk = disk
        self.directory = Directory(config, disk)
        self.segments = Segments(config, disk)
        self.queues = Queues(config, self.segments)
        self.keys = KeyIndex(config)
        self.appender = Appender(
            config.segment_bytes, new_write_buffer(), config.index_entries, self.keys.start_file
        )
        self.spiller = Spiller(disk, self.appender, self.queues, self.keys)

    def replay(self, records: bytes | memoryview) -> None:
        """Make the queue and index entries that whole, intact records lack."""
        self.appender.replay(records, self.queues.by_topic, self.queues.queue_for)
