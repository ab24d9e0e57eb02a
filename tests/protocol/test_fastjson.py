import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gantry_protocol.errors import MalformedData
from gantry_protocol.fastjson import MessageQueue, dumps, loads

QUEUE = '{"brokerName":"b","queueId":0,"topic":"t"}'
documents = st.recursive(
    st.booleans() | st.integers() | st.text(max_size=8) | st.floats(-1e9, 1e9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=10,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(documents)
def test_plain_json_reads_the_same_through_both_parsers(document):
    assert json.loads(dumps(document)) == document
    assert loads(dumps({7: document}, bare_integer_keys=True)) == {"7": document}


def test_integer_keys_are_bare_on_request_and_output_is_compact():
    assert dumps({"a": {0: "h:1"}, "gone": None}) == b'{"a":{"0":"h:1"}}'
    assert dumps({"a": {0: "h:1", 1: "h:2"}}, bare_integer_keys=True) == b'{"a":{0:"h:1",1:"h:2"}}'


def test_queues_are_keys():
    text = f'{{"offsetTable":{{{QUEUE}:5}}}}'.encode()
    assert loads(text) == {"offsetTable": {MessageQueue("t", "b", 0): 5}}
    assert dumps(loads(text)) == text


def test_references_are_followed():
    value = loads(b'{"a":{"x-y":[{"n":1}]},"b":{"$ref":"$.a.x\\\\-y[0]"}}')
    assert value["b"] == {"n": 1}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{0:1",
        "{0:1,}",
        "{0:1} x",
        '{{"x":1}:2}',
        "{[1]:2}",
        "[" * 100 + "]" * 100,
        "[" * 100_000,
        "{0:" * 100,
        "9" * 5000,
        '{"a":{"$ref":"$"}}',
        '{"a":{"$ref":"$.nowhere"}}',
    ],
    ids=lambda text: text[:24],
)
def test_malformed_documents(text):
    with pytest.raises(MalformedData):
        loads(text.encode())


def test_references_cannot_multiply_a_document():
    levels = {f"k{n + 1}": [{"$ref": f"$.k{n}"}] * 2 for n in range(25)}
    with pytest.raises(MalformedData, match="100,000"):
        loads(json.dumps({"k0": 1, **levels}).encode())


def test_the_slow_parser_can_be_bounded():
    assert loads(b'{"0":"long"}', max_dialect_bytes=5) == {"0": "long"}
    with pytest.raises(MalformedData, match="in quotes"):
        loads(b'{0:"long"}', max_dialect_bytes=5)
