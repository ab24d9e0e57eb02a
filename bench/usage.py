"""What a process or the machine has used, from Linux's /proc."""

import os
from pathlib import Path
from typing import NamedTuple, Self


def cpu_seconds(pid: int) -> float:
    """User and system time of all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid: int, field: str = "RssAnon") -> float:
    """A line of its status: RssAnon is private memory now, VmHWM the peak of all resident."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    return int(status[field].split()[0]) / 1024


class MachineTicks(NamedTuple):
    """CPU time since boot: spent on work, and wanted but kept back by a virtual machine's host."""

    busy: int
    stolen: int

    @classmethod
    def read(cls, stat: Path = Path("/proc/stat")) -> Self:
        user, nice, system, _, _, irq, softirq, stolen = map(int, stat.read_text().split()[1:9])
        return cls(user + nice + system + irq + softirq, stolen)

    def stolen_share(self, since: "MachineTicks") -> float:
        stolen = self.stolen - since.stolen
        return stolen / max(1, stolen + self.busy - since.busy)
