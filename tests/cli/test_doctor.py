import resource

import pytest

from gantry_cli.doctor import Machine, Needs, examine

pytestmark = pytest.mark.gantry_only

THP = "sys/kernel/mm/transparent_hugepage/enabled"
FIT = {
    "proc/sys/vm/swappiness": "1",
    "proc/sys/vm/overcommit_memory": "0",
    "proc/sys/vm/max_map_count": "65530",
    "proc/sys/vm/nr_hugepages": "2",
    "proc/meminfo": "SwapTotal: 100 kB\nHugePages_Free: 1\nHugepagesize: 2048 kB",
    "proc/self/status": "CapEff:\t0000000000000000",
    "proc/self/mounts": "/dev/vda / ext4 rw 0 0",
    THP: "always [madvise] never",
}


def findings_for(folder, files, needs=None, open_files=1 << 20):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    machine = Machine(folder)
    machine.limits = {
        resource.RLIMIT_NOFILE: (1024, open_files),
        resource.RLIMIT_MEMLOCK: (8 << 20, 8 << 20),
    }.get
    modest = Needs(folder / "not/made/yet", 4096, 0, "off", 100)
    return [
        each for each in examine(machine, modest._replace(**needs or {})) if each.status != "ok"
    ]


@pytest.mark.parametrize(
    ("files", "needs", "status", "remedy"),
    [
        ({"proc/sys/vm/swappiness": "60"}, {}, "warning", "vm.swappiness=1"),
        ({"proc/sys/vm/overcommit_memory": "2"}, {}, "warning", "vm.overcommit_memory=0"),
        ({"proc/sys/vm/max_map_count": "1000"}, {}, "warning", "vm.max_map_count=65530"),
        ({}, {"locked_bytes": 16 << 20}, "problem", "ulimit -l 16384"),
        ({}, {"huge_pages": "reserved"}, "problem", "vm.nr_hugepages=9"),
        ({THP: "always madvise [never]"}, {"huge_pages": "transparent"}, "problem", "echo madvise"),
        ({THP: "[always] madvise never"}, {}, "warning", "echo madvise"),
        ({}, {"segment_bytes": 1 << 60}, "problem", "mappedFileSizeCommitLog"),
        ({}, {"max_used_percent": -1}, "warning", "fileReservedTime"),
        ({"proc/self/mounts": "overlay / overlay rw 0 0"}, {}, "warning", "ext4 or XFS"),
    ],
)
def test_each_shortcoming_comes_with_its_remedy(tmp_path, files, needs, status, remedy):
    [finding] = findings_for(tmp_path, FIT | files, needs)
    assert (finding.status, remedy in finding.remedy) == (status, True)


def test_only_the_hard_limit_on_files_counts(tmp_path):
    assert findings_for(tmp_path, FIT) == []
    [finding] = findings_for(tmp_path, FIT, open_files=1024)
    assert (finding.status, "LimitNOFILE" in finding.remedy) == ("problem", True)


def test_a_system_without_these_files_is_not_called_fit(tmp_path):
    assert {finding.status for finding in findings_for(tmp_path, {})} == {"unknown"}


def test_this_machine_is_judged_by_a_brokers_settings(gantry, tmp_path):
    config = tmp_path / "broker.conf"
    config.write_text(f"storePathRootDir={tmp_path}/store\nmappedFileSizeCommitLog=4096\n")
    found = {row["check"]: row["found"] for row in gantry.json("doctor", "-c", config)}
    with open("/proc/sys/vm/max_map_count") as file:
        assert found["vm.max_map_count"] == file.read().strip()
    assert str(tmp_path) in found["disk space"]

    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    assert "ulimit -Hn" in gantry("doctor", "-c", config, preexec_fn=few_files, status=1).out
    assert "missing.conf" in gantry("doctor", "-c", "missing.conf", status=1).err
