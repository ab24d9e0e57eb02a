"""What a suite is given: the selection, bounds, scratch space, brokers, and a place for figures.

A suite is a module with `ROWS: Sequence[Row]` and `measure(run: Run) -> None`.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench import brokers
from bench.brokers import Broker
from bench.errors import BenchError
from bench.report import number
from bench.rows import Result, Row
from testbed import Settings

_SPARE_GB = 5


@dataclass
class Run:
    """One invocation. `rows` are those selected, and `only_peers` is empty to select all."""

    rows: Sequence[Row]
    directory: Path
    only_peers: Collection[str] = ()
    scale: float = 1
    attached: tuple[str, int] | None = None  # The address and process id of a running broker.
    repetition: int = 0
    _samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def wants(self, *keys: str) -> bool:
        """Whether any of these rows is selected."""
        return any(row.key in keys for row in self.rows)

    def peers(self, *names: str, on_request: Sequence[str] = ()) -> list[str]:
        """Those of `names` that are selected, in reverse order on every other repetition."""
        known = (*names, *on_request)
        chosen = [name for name in known if name in self.only_peers] if self.only_peers else names
        return list(reversed(chosen) if self.repetition % 2 else chosen)

    def seconds(self, full: float) -> float:
        return full * self.scale

    def count(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def record(self, key: str, peer: str, value: float, detail: object = "") -> None:
        """Keep a figure, unless its row is not selected."""
        if self.wants(key):
            self._samples.setdefault(key, {}).setdefault(peer, []).append(value)
            self.say(f"{peer}: {key} = {number(value)}" + (f"  ({detail})" if detail else ""))

    def results(self) -> list[Result]:
        return [
            Result(row, self._samples[row.key]) for row in self.rows if row.key in self._samples
        ]

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def settle(self) -> None:
        """Write out dirty pages, so that the next workload does not pay for the last one's."""
        os.sync()

    @contextlib.contextmanager
    def scratch(self, name: str, *, gigabytes: float = 0) -> Iterator[Path]:
        """A folder with room for that much at full scale, which is removed afterwards."""
        self.directory.mkdir(parents=True, exist_ok=True)
        needed = gigabytes * self.scale + _SPARE_GB
        if (free := shutil.disk_usage(self.directory).free / 1e9) < needed:
            raise BenchError(
                f"This needs {needed:.0f} GB and {self.directory} has {free:.0f} GB free. "
                "Make room, choose another --directory, or lower --scale."
            )
        with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=self.directory) as folder:
            self.settle()
            yield Path(folder).resolve()

    @contextlib.contextmanager
    def broker(
        self, kind: str, settings: Settings | None = None, *, gigabytes: float = 10
    ) -> Iterator[Broker]:
        """Gantry's broker with its defaults or Apache's at its best, not yet warmed."""
        with self.scratch(kind, gigabytes=gigabytes) as folder:
            if self.attached:
                yield Broker(kind, self.attached[0], folder, attached_pid=self.attached[1])
                return
            with brokers.started(kind, folder, settings or {}) as broker:
                self.say(f"{kind}: broker at {broker.address}, process {broker.pid}")
                yield broker
