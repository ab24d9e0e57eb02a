import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gantry_protocol.errors import FrameTooLarge, MalformedFrame, RequestError
from gantry_protocol.frames import MAX_FRAME_BYTES, Command, bool_field, decode_frame, int_field

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
fields = st.dictionaries(st.text(max_size=8), st.text(min_size=1, max_size=40), max_size=6)


def frame(header, body=b"", encoding=0):
    lengths = struct.pack(">ii", 4 + len(header) + len(body), encoding << 24 | len(header))
    return lengths + header + body


def decode(data):
    command, end = decode_frame(data, 0, len(data))
    assert end == len(data)
    return command


@seeded
@given(fields, st.text(max_size=20), st.binary(max_size=20), st.booleans())
def test_commands_survive_both_encodings(values, remark, body, binary):
    command = decode(Command(310, values, body, remark, opaque=-7, flag=1, binary=binary).encode())
    assert (command.code, command.fields, command.body) == (310, values, body)
    assert (command.remark, command.opaque, command.binary) == (remark, -7, binary)
    assert command.is_response


@seeded
@given(fields, st.booleans(), st.sampled_from([None, 1]))
def test_json_headers_agree_with_the_standard_library(values, ascii_only, indent):
    header = {"x": [{"y": '"]}'}], "code": 11, "extFields": values}
    text = json.dumps(header, ensure_ascii=ascii_only, indent=indent)
    assert decode(frame(text.encode())).fields == values
    assert json.loads(Command(11, values).encode()[8:]).get("extFields", {}) == values


def test_the_binary_layout():
    pairs = b"\x00\x01a\x00\x00\x00\x01b" + b"\x00\x01c\x00\x00\x00\x00"
    header = struct.pack(">hbhiii2si", 34, 9, 317, 5, 2, 2, b"hi", len(pairs)) + pairs
    command = decode(frame(header, b"body", encoding=1))
    assert (command.code, command.language, command.version) == (34, "GO", 317)
    assert (command.opaque, command.is_one_way, command.remark) == (5, True, "hi")
    assert command.fields == {"a": "b"}


def test_the_cpp_client_sends_numbers_and_a_newline():
    header = b'{"code":10,"extFields":{"queueId":3,"batch":"1","x":null},"language":"CPP"}\n'
    command = decode(frame(header))
    assert command.fields == {"queueId": "3", "batch": "1"}
    assert bool_field(command, "batch")


def test_a_frame_is_decoded_only_once_whole_and_leaves_what_follows():
    data = Command(11, {"topic": "订单"}, b"body").encode()
    for size in range(len(data)):
        assert decode_frame(data, 0, size) == (None, 0)
    command, end = decode_frame(data + b"\x00\x00", 0, len(data) + 2)
    assert (command.body, end) == (b"body", len(data))


@pytest.mark.parametrize(
    "data",
    [
        struct.pack(">i", MAX_FRAME_BYTES),
        struct.pack(">i", 3),
        struct.pack(">ii", 8, 5),
        frame(b'{"code":1}', encoding=2),
        frame(b""),
        frame(b"{}"),
        frame(b'{"code":1} x'),
        frame(b'{"code":"x"}'),
        frame(b'{"code":4294967297}'),
        frame(b'{"code":1,"extFields":7}'),
        frame(b'{"code":1,"remark":"\\q"}'),
        frame(b'{"code":1,"x":' + b"[" * 100 + b"]" * 100 + b"}"),
        frame(json.dumps({"code": 1, "extFields": dict.fromkeys(range(129), "v")}).encode()),
        frame(bytes(13) + b"\x7f\xff\xff\xff", encoding=1),
    ],
)
def test_malformed_frames(data):
    with pytest.raises(MalformedFrame):
        decode(data)


@seeded
@given(st.data(), st.booleans())
def test_a_damaged_frame_is_decoded_or_rejected(data, binary):
    whole = bytearray(Command(310, {"i": 'a\x01"😀', "e": 1}, b"x", "r", binary=binary).encode())
    for _ in range(3):
        whole[data.draw(st.integers(4, len(whole) - 1))] = data.draw(st.integers(0, 255))
    try:
        command = decode(bytes(whole))
    except MalformedFrame:
        return
    assert whole.endswith(command.body)


def test_an_oversized_command_is_not_encoded():
    with pytest.raises(FrameTooLarge, match="16,777,216"):
        Command(10, body=bytes(MAX_FRAME_BYTES)).encode()


@pytest.mark.parametrize("text", ["1_0", " 1", "1.0", "१", "--1", "2147483648", "9" * 5000])
def test_absurd_numbers_are_refused_by_name(text):
    with pytest.raises(RequestError, match=r"queueId.*2147483647"):
        int_field(Command(10, {"queueId": text}), "queueId")
