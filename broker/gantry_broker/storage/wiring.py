"""Opens the store as the settings describe it."""

from contextlib import AsyncExitStack

from gantry_broker.core import Core
from gantry_broker.settings import BrokerSettings
from gantry_store.config import ENTRY_BYTES, StoreConfig
from gantry_store.store import Store


def store_config(settings: BrokerSettings) -> StoreConfig:
    log_directory = settings.store_path_commit_log
    return StoreConfig(
        root=settings.store_path_root_dir.absolute(),
        log_directory=log_directory and log_directory.absolute(),
        segment_bytes=settings.mapped_file_size_commit_log,
        # Rounded up to whole entries, as Apache does.
        queue_file_entries=-(-settings.mapped_file_size_consume_queue // ENTRY_BYTES),
        index_slots=settings.max_hash_slot_num,
        index_entries=settings.max_index_num,
        sync_flush=settings.flush_disk_type == "SYNC_FLUSH",
        flush_interval_seconds=settings.flush_interval_commit_log / 1000,
        inline_writes=settings.inline_write_enable,
        recent_memory_share=settings.access_message_in_memory_max_ratio / 100,
        delay_levels_ms=settings.delay_levels_ms,
        replicated=settings.broker_role != "ASYNC_MASTER",
    )


async def open_store(settings: BrokerSettings) -> Store:
    return await Store.open(store_config(settings))


async def install(core: Core, stack: AsyncExitStack) -> None:
    pass
