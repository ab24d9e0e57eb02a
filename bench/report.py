"""Results as a Markdown table and as JSON."""

import math
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from bench.rows import GANTRY, Result, Row

_HEADINGS = ("Row", "Workload", "Gantry", "Peer", "Ratio", "Target", "Verdict", "Also")
_VERDICTS = {True: "met", False: "MISSED", None: ""}


def number(value: float) -> str:
    """Three significant digits: runs differ by more than that."""
    return f"{float(f'{value:.3g}'):,.10g}"


def target(row: Row) -> str:
    if row.first is not None:
        return f"{row.first:g}x" + (f" (goal {row.goal:g}x)" if row.goal else "")
    bounds = (("at least", row.at_least), ("at most", row.at_most))
    return ", ".join(f"{word} {bound:g} {row.unit}" for word, bound in bounds if bound is not None)


def table(results: Sequence[Result]) -> str:
    lines = [_HEADINGS, *map(_cells, results)]
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    padded = [
        ["-" * width if cell is None else cell.ljust(width) for cell in (head, None, *cells)]
        for (head, *cells), width in zip(columns, widths, strict=True)
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, Linux {platform.release()}, Python {platform.python_version()}"
    )


def as_json(result: Result) -> dict[str, object]:
    return asdict(result.row) | {
        "figures": {peer: result.figure(peer) for peer in result.samples},
        "samples": result.samples,
        "ratio": result.ratio,
        "met": result.met,
    }


def _cells(result: Result) -> tuple[str, ...]:
    row = result.row
    others = [peer for peer in result.samples if peer not in (GANTRY, row.rival)]
    return (
        row.key,
        row.title,
        _figure(result, GANTRY) if GANTRY in result.samples else "",
        f"{row.rival} {_figure(result, row.rival)}" if row.rival in result.samples else "",
        # Rounded down, so that a miss never prints as the target.
        "" if result.ratio is None else f"{math.floor(result.ratio * 100 + 1e-9) / 100:.2f}x",
        target(row),
        _VERDICTS[result.met],
        ", ".join(f"{peer} {_figure(result, peer)}" for peer in others),
    )


def _figure(result: Result, peer: str) -> str:
    samples = result.samples[peer]
    text = f"{number(result.figure(peer) or 0)} {result.row.unit}".replace(" /", "/").rstrip()
    return f"{text} ({number(min(samples))} to {number(max(samples))})" if samples[1:] else text
