"""Reads the files as Apache's layout describes them, with none of the store's own code."""

import struct

from gantry_protocol.records import java_hash
from gantry_store.store import Message
from tests.store.messages import fill


def joined(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.iterdir()))


async def test_the_log_is_records_and_blank_ends_in_files_named_by_offset(config, open_store):
    store = await open_store()
    appended = await fill(store, range(200))
    await store.close()
    names = sorted(path.name for path in config.log_path.iterdir())
    assert names == [f"{n * config.segment_bytes:020d}" for n in range(len(names))]
    log, position, starts = joined(config.log_path), 0, []
    while position < appended[-1].end:
        size, magic = struct.unpack_from(">iI", log, position)
        if magic == 0xCBD43194:
            assert (position + size) % config.segment_bytes == 0
        else:
            assert (magic, int.from_bytes(log[position + 28 : position + 36])) == (
                0xDAA320A7,
                position,
            )
            starts.append(position)
        position += size
    assert starts == [each.log_offset for each in appended]
    assert not any(log[position:])
    assert (config.root / "lock").read_text() == "lock"
    checkpoint = (config.root / "checkpoint").read_bytes()
    assert (len(checkpoint), int.from_bytes(checkpoint[:8])) == (4096, appended[-1].store_timestamp)


async def test_a_queue_entry_is_offset_size_and_tag_hash(config, open_store):
    store = await open_store()
    appended = await fill(store, range(60), queues=1)
    negative = store.append(Message("orders", 0, b"x", {"TAGS": "order-created"}))
    await store.close()
    entries = list(struct.iter_unpack(">qiq", joined(config.queue_path / "orders/0")))
    assert [(offset, tag) for offset, _, tag in entries[:60]] == [
        (each.log_offset, java_hash(f"tag-{n % 3}")) for n, each in enumerate(appended)
    ]
    assert entries[60] == (negative.log_offset, negative.end - negative.log_offset, -392709271)
    assert entries[61:] == [(0, 0, 0)] * 14


async def test_the_index_chains_entries_from_slots(config, open_store):
    store = await open_store()
    first = store.append(Message("t", 0, b"x", {"UNIQ_KEY": "id", "KEYS": "订单  b"}))
    second = store.append(Message("t", 0, b"y", {"KEYS": "b", "TAGS": "paid"}))
    await store.close()
    [path] = config.index_path.iterdir()
    data = path.read_bytes()
    times = first.store_timestamp, second.store_timestamp
    slots = struct.unpack_from(">16i", data, 40)
    assert struct.unpack_from(">qqqqii", data) == (
        *times,
        0,
        second.log_offset,
        sum(map(bool, slots)),
        6,
    )

    def lookup(key):
        key_hash = abs(java_hash(f"t#{key}"))
        number, offsets = slots[key_hash % 16], []
        while number:
            entry_hash, offset, _, number = struct.unpack_from(">iqii", data, 104 + 20 * number)
            offsets += [offset] * (entry_hash == key_hash)
        return offsets

    assert (lookup("id"), lookup("订单"), lookup("b")) == ([0], [0], [second.log_offset, 0])
    assert lookup("T#paid") == [second.log_offset]
