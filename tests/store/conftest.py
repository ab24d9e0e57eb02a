import pytest

from gantry_store.config import StoreConfig
from gantry_store.store import Store


@pytest.fixture
def config(tmp_path):
    """Small files, so that a few hundred messages cross every kind of boundary."""
    return StoreConfig(
        tmp_path / "store",
        segment_bytes=16 * 1024,
        queue_file_entries=25,
        index_slots=16,
        index_entries=150,
        checkpoint_interval_seconds=3600,
    )


@pytest.fixture
async def open_store(config):
    """`await open_store()`; whatever is left open is closed with the test."""
    opened = []

    async def open_(other=None, disk=None):
        opened.append(await Store.open(other or config, disk))
        return opened[-1]

    yield open_
    for store in opened:
        if store.parts.segments.descriptors:
            await store.close(cleanly=False)
