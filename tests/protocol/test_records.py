import struct
import zlib

import pytest

from gantry_protocol import addresses, names
from gantry_protocol.errors import MalformedData
from gantry_protocol.properties import decode_properties, encode_properties
from gantry_protocol.records import (
    decode_batch,
    decode_records,
    encode_batch,
    encode_record,
    java_hash,
    message_id,
)
from gantry_protocol.tags import parse_tags

HOST = bytes([127, 0, 0, 1, 0, 0, 0x2A, 0x9F])


def apache_record(topic=b"orders", body=b"hello", properties=b"TAGS\x01paid", born_host=HOST):
    wide = len(topic) > 127
    rest = (
        struct.pack(">IIii", 0xDAA320AB if wide else 0xDAA320A7, zlib.crc32(body) % 2**31, 3, 9)
        + struct.pack(">qqiq", 41, 4096, 0x10 if len(born_host) == 20 else 0, 1000)
        + born_host
        + struct.pack(">q8siqi", 2000, HOST, 2, 77, len(body))
        + body
        + len(topic).to_bytes(2 if wide else 1)
        + topic
        + struct.pack(">h", len(properties))
        + properties
    )
    return struct.pack(">i", len(rest) + 4) + rest


@pytest.mark.parametrize("topic", [b"orders", b"%RETRY%" + b"g" * 200])
@pytest.mark.parametrize("born_host", [HOST, addresses.pack_host("::1", 5)])
def test_records_in_every_width(topic, born_host):
    data = apache_record(topic, born_host=born_host)
    first, second = decode_records(data * 2)
    assert (first.topic, first.queue_id, first.queue_offset) == (topic.decode(), 3, 41)
    assert (first.born_timestamp, first.store_timestamp, first.born_host) == (1000, 2000, born_host)
    assert (first.flag, first.reconsume_times, first.prepared_offset) == (9, 2, 77)
    assert (first.body, first.properties) == (b"hello", {"TAGS": "paid"})
    assert message_id(first) == "7F00000100002A9F0000000000001000"
    assert encode_record(second) == data


def test_a_cut_or_damaged_record_is_rejected():
    data = apache_record()
    for damaged in [data[:size] for size in range(1, len(data))] + [data.replace(b"hel", b"hal")]:
        with pytest.raises(MalformedData):
            decode_records(damaged)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("TagA", 2598919), ("order-created", -392709271), ("订单", 1129459), ("😀", 1772899)],
)
def test_java_hash(text, expected):
    assert java_hash(text) == expected


def test_properties():
    assert decode_properties(b"a\x011\x02empty\x01\x02junk\x02b\x01\xe8\xae\xa2") == {
        "a": "1",
        "b": "订",
    }
    assert encode_properties({"a": "1", "empty": ""}) == b"a\x011\x02"
    with pytest.raises(MalformedData, match="separators"):
        encode_properties({"a": "x\x02DELAY\x013"})


def test_batches():
    items = [(0, b"one", b"TAGS\x01a\x02"), (5, b"", b"")]
    assert decode_batch(encode_batch(items)) == items
    with pytest.raises(MalformedData, match="message 2"):
        decode_batch(encode_batch(items)[:-1])


def test_tag_expressions():
    assert parse_tags(" * ") is None
    assert parse_tags("a || 订单||") == {"a", "订单"}
    assert parse_tags("\t订单\u3000 ") == {"订单\u3000"}
    with pytest.raises(MalformedData, match="names no tag"):
        parse_tags("||")


@pytest.mark.parametrize("name", ["", "a/b", "..", "a b", "订单", "t" * 128, "a\n"])
def test_illegal_topic_names(name):
    with pytest.raises(MalformedData, match="1 to 127"):
        names.check_topic(name)


def test_addresses():
    assert addresses.pack_host("::ffff:127.0.0.1", 10911) == HOST
    assert addresses.split_address_list(" a:1;[::1]:2, a:1;") == ["a:1", "[::1]:2"]
    offset_id = addresses.offset_message_id(HOST, 99)
    assert addresses.parse_offset_message_id(offset_id) == ("127.0.0.1", 10911, 99)
    with pytest.raises(MalformedData, match="HOST:PORT"):
        addresses.split_address("localhost")
