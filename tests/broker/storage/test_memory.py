"""Asks the kernel, not the broker, whether each memory setting is really in use."""

import re
from pathlib import Path

import pytest

from gantry_store.memory import TRANSPARENT_SWITCH
from testbed import wait_until
from tests.broker.replication.pair import numbered, send_all
from tests.broker.storage.support import SMALL, info, segments_of

pytestmark = pytest.mark.gantry_only

SEGMENT_KIB, BUFFERS_KIB = 1024, 16 * 1024
TUNED = SMALL | {
    "mappedFileSizeCommitLog": SEGMENT_KIB * 1024,
    "warmMapedFileEnable": True,
    "mlockEnable": True,
    "transientStorePoolEnable": True,
    "bufferHugePages": "transparent",
}
SETTINGS = ("warmMapedFileEnable", "mlockEnable", "transientStorePoolEnable", "bufferHugePages")


def figure(path, name):
    return int(re.search(rf"^{name}:\s+(\d+)", Path(path).read_text(), re.M)[1])


def test_each_setting_is_used_when_set(new_cluster, connect):
    broker = new_cluster(**TUNED).broker
    status = f"/proc/{broker.pid}/status"
    bodies = send_all(broker, numbered("a", 40, 100_000))
    wait_until(lambda: len(segments_of(broker)) == 5, "the next segment")
    wait_until(lambda: figure(status, "VmLck") == BUFFERS_KIB + 2 * SEGMENT_KIB, "locked memory")
    written = 5 * SEGMENT_KIB * 1024 + sum(map(len, bodies))
    wait_until(lambda: figure(f"/proc/{broker.pid}/io", "wchar") > written, "five warm segments")
    wire = connect(broker.address)
    outcomes = {name: info(wire)[name] for name in SETTINGS}
    if "[never]" in TRANSPARENT_SWITCH.read_text():
        assert str(TRANSPARENT_SWITCH) in outcomes.pop("bufferHugePages")
    else:
        assert re.search(
            r"^VmFlags:.* lo .*\bhg\b", Path(f"/proc/{broker.pid}/smaps").read_text(), re.M
        )
    assert set(outcomes.values()) == {"in use"}
    broker.kill()
    broker.start()
    assert connect(broker.address).bodies("orders") == bodies


def test_by_default_nothing_is_locked(cluster, wire):
    assert {info(wire)[name] for name in SETTINGS} == {"off"}
    assert figure(f"/proc/{cluster.broker.pid}/status", "VmLck") == 0


def test_a_refusal_names_the_limit_and_stops_nothing(new_cluster, connect):
    broker = new_cluster(**TUNED | {"bufferHugePages": "reserved"}).broker
    broker.stop()
    has_huge_pages = figure("/proc/meminfo", "HugePages_Free") >= 8
    # Root may lock any amount, until it gives up the capability.
    broker.command[:0] = ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"]
    broker.start()
    wire = connect(broker.address)
    wait_until(lambda: "refused" in info(wire)["mlockEnable"], "the refusal")
    for name in ("mlockEnable", "transientStorePoolEnable"):
        assert "RLIMIT_MEMLOCK is 64 KiB and must be 18432 KiB" in info(wire)[name]
        assert f"without {name}" in broker.log_text()
    assert ("in use" if has_huge_pages else "vm.nr_hugepages") in info(wire)["bufferHugePages"]
    wire.send("orders", b"served")
    assert wire.bodies("orders") == [b"served"]
