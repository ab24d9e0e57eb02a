"""Turns a reply into plain values, masking only what two brokers cannot have in common."""

import json

from gantry_protocol import fastjson
from gantry_protocol.addresses import parse_offset_message_id, unpack_host
from gantry_protocol.records import decode_records

# Requests whose outcome differs on purpose use such names, so that reports can leave them out.
SCRATCH = "scratch"
# A property of each message that was sent in a batch.
BATCHED = "batched"

_CARRY_RECORDS = (11, 12, 33, 361)
_ALL_PROGRESS = 317
_TIMES = {"lastUpdateTimestamp", "lastTimestamp", "timestamp", "indexLastUpdateTimestamp"}
_RATES = {"consumeTps", "topicPutTps"}
# Java writes these from hash sets and hash maps.
_UNORDERED = {
    "codeSet",
    "connectionSet",
    "consumeStatsList",
    "consumerIdList",
    "groupList",
    "lockOKMQSet",
    "tagsSet",
    "topicList",
}
_YEAR_2020_MS = 1_577_836_800_000


class Masks:
    """For one broker. `hosts` gives a name to each address that it may report."""

    def __init__(self, hosts):
        self._hosts = hosts
        self._numbers = {}

    def reply(self, request, response):
        body = None
        if response.body and request.code in _CARRY_RECORDS:
            body = [self._record(each) for each in decode_records(response.body)]
        elif response.body and request.code == _ALL_PROGRESS:
            body = self._value(_with_totals_checked(fastjson.loads(response.body)))
        elif response.body:
            body = self._value(fastjson.loads(response.body))
        return {"remark": response.remark, "fields": self._value(response.fields), "body": body}

    def _log_offset(self, offset):
        """Number offsets as they first appear, so that the same message must be meant."""
        return f"message {self._numbers.setdefault(offset, len(self._numbers))}"

    def _host(self, address):
        return self._hosts.get(address.lstrip("/"), address)

    def _offset_id(self, text):
        ip, port, offset = parse_offset_message_id(text)
        return f"{self._log_offset(offset)} on {self._host(f'{ip}:{port}')}"

    def _record(self, record):
        properties = dict(record.properties)
        if properties.get("ORIGIN_MESSAGE_ID", "").startswith("7F000001"):
            properties["ORIGIN_MESSAGE_ID"] = self._offset_id(properties["ORIGIN_MESSAGE_ID"])
        same = "topic queue_id queue_offset flag sys_flag born_timestamp reconsume_times body"
        return {name: getattr(record, name) for name in same.split()} | {
            "prepared_offset": record.prepared_offset,
            "log_offset": self._log_offset(record.log_offset),
            "store_timestamp": _time(record.store_timestamp),
            "born_host": self._host("{}:{}".format(*unpack_host(record.born_host))),
            "store_host": self._host("{}:{}".format(*unpack_host(record.store_host))),
            "batch_properties" if BATCHED in properties else "properties": properties,
        }

    def _value(self, value, name=""):
        if isinstance(value, dict):
            named = {_key(key): item for key, item in value.items()}
            return {
                key: self._value(named[key], key) for key in sorted(named) if SCRATCH not in key
            }
        if isinstance(value, list):
            items = [self._value(each) for each in value if not _is_scratch(each)]
            return _by_identity(items) if name in _UNORDERED else items
        if name in _TIMES:
            return _time(int(value))
        if name in _RATES:
            return "a rate"
        if name == "msgId":
            return [self._offset_id(each) for each in value.split(",")]
        if name == "physicOffset":
            return self._log_offset(value)
        if name == "indexLastUpdatePhyoffset":
            return "a log offset"
        return self._host(value) if isinstance(value, str) else value


def _with_totals_checked(report):
    """The totals include scratch groups, so compare what the rows leave unexplained."""
    by_topic = [stats for each in report["consumeStatsList"] for stats in next(iter(each.values()))]
    for row in (row for stats in by_topic for row in stats["offsetTable"].values()):
        report["totalDiff"] -= row["brokerOffset"] - row["consumerOffset"]
        report["totalInflightDiff"] -= row["pullOffset"] - row["consumerOffset"]
    return report


def _key(key):
    return key if isinstance(key, str) else "{}@{}@{}".format(*key)


def _time(milliseconds):
    return "a time" if milliseconds > _YEAR_2020_MS else milliseconds


def _is_scratch(item):
    name = next(iter(item), "") if isinstance(item, dict) else item
    return isinstance(name, str) and SCRATCH in name


def _by_identity(items):
    def identity(item):
        if not isinstance(item, dict):
            return str(item)
        if "offsetTable" in item:
            return next(iter(item["offsetTable"]), "")
        return item.get("clientId") or (next(iter(item)) if len(item) == 1 else json.dumps(item))

    def settled(item):
        is_group = isinstance(item, dict) and [type(each) for each in item.values()] == [list]
        return _by_identity(*item.values()) if is_group else item

    by_identity = {identity(item): settled(item) for item in items}
    assert len(by_identity) == len(items), f"An entry is listed twice: {items}"
    return by_identity


class _Absent:
    def __repr__(self):
        return "ABSENT"


ABSENT = _Absent()


def differences(theirs, ours, path=""):
    """Yield the path and both values of each field that differs."""
    if isinstance(theirs, list) and isinstance(ours, list):
        theirs, ours = dict(enumerate(theirs)), dict(enumerate(ours))
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in {**theirs, **ours}:
            inner = f"{path}.{key}" if path else key
            yield from differences(theirs.get(key, ABSENT), ours.get(key, ABSENT), inner)
    elif theirs != ours or isinstance(theirs, bool) != isinstance(ours, bool):
        yield path, theirs, ours
