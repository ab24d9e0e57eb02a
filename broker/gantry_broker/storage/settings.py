"""Settings for the store's files."""

from typing import ClassVar

from pydantic import Field

from gantry_service.settings import Settings


class StorageSettings(Settings):
    UPDATABLE: ClassVar[frozenset[str]] = frozenset()

    mapped_file_size_commit_log: int = Field(1 << 30, ge=4096, le=2**31 - 1)
    mapped_file_size_consume_queue: int = Field(6_000_000, ge=20, le=2**31 - 21)
    max_hash_slot_num: int = Field(5_000_000, ge=1, le=50_000_000)
    max_index_num: int = Field(20_000_000, ge=2, le=90_000_000)
    flush_interval_commit_log: int = Field(500, ge=1, le=60_000)
    access_message_in_memory_max_ratio: int = Field(40, ge=0, le=100)
    inline_write_enable: bool = True
