"""Reads a commit log's files with no broker, and changes nothing in them.

A task reads a piece of one segment. The driver walks the last segment to find where the log ends,
so a store that is still being written gives the same rows to every attempt of a task.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from gantry_protocol.records import decode_records
from gantry_spark._batches import Batcher
from gantry_spark._columns import Selection
from gantry_spark._options import Edge, Options
from gantry_spark._planning import report_loss
from gantry_spark._queues import MAX_OFFSET
from gantry_spark.errors import GantrySparkError, PlanningError
from gantry_store.scanner import CHUNK_BYTES, Kind, Segment, list_segments, scan

BYTES_WORTH_A_TASK = 128 * 1024 * 1024


class Piece(NamedTuple):
    """The log offsets of a segment from `start` up to `stop`, both between records."""

    segment: Segment
    start: int
    stop: int


def plan(options: Options) -> list[Piece]:
    try:
        pieces = _written(_segments(Path(options.store or "").absolute()))
        pieces = _within_times(options, pieces)
        for before, after in itertools.pairwise(pieces):
            if before.stop != after.start:
                report_loss(options, f"The log lacks what came before {after.segment.path}.")
        total = sum(piece.stop - piece.start for piece in pieces)
        size = min(BYTES_WORTH_A_TASK, max(1, total // (options.min_partitions or 1)))
        # Cutting takes a walk on the driver, which many segments would make long and needless.
        if len(pieces) >= max(options.min_partitions or 0, 2):
            return pieces
        return [part for piece in pieces for part in _cut(piece, size)]
    except OSError as error:
        raise PlanningError(f"The store cannot be read: {error}") from None


def _segments(folder: Path) -> list[Segment]:
    for candidate in (folder / "commitlog", folder, folder / "store" / "commitlog"):
        if segments := list_segments(candidate):
            return segments
    raise PlanningError(
        f"Option store is {str(folder)!r}, which has no commit log. Name a broker's "
        "storePathRootDir, or the folder of files with names of 20 digits."
    )


def _written(segments: list[Segment]) -> list[Piece]:
    """Leave out the segments made ahead of need, and the unused end of the last one."""
    pieces = [Piece(each, each.base, each.base + each.size) for each in segments]
    while pieces:
        last = pieces.pop()
        stretches = scan(last.segment)
        ends = [each.log_offset + each.size for each in stretches if each.kind is Kind.RECORDS]
        if ends:
            return [*pieces, last._replace(stop=ends[-1])]
    return []


def _within_times(options: Options, pieces: list[Piece]) -> list[Piece]:
    since, before = _time(options.start), _time(options.end)
    if since is None and before is None:
        return pieces
    first, last = 0, len(pieces)
    for index, piece in enumerate(pieces):
        stretch = next(scan(piece.segment, chunk_bytes=0), None)
        if stretch is not None and stretch.kind is Kind.RECORDS:
            begun = decode_records(stretch.data)[0].store_timestamp
            first = index if since is not None and begun < since else first
            last = min(last, index) if before is not None and begun >= before else last
    return pieces[first:last]


def _time(edge: Edge | None) -> int | None:
    return edge.value if edge is not None and isinstance(edge.value, int) else None


def _cut(piece: Piece, size: int) -> list[Piece]:
    if piece.stop - piece.start <= size:
        return [piece]
    cuts = [piece.start]
    for stretch in scan(*piece, chunk_bytes=min(CHUNK_BYTES, size // 8)):
        # A cut at damage would hide from the next task how far to step over it.
        if stretch.kind is Kind.RECORDS and stretch.log_offset + stretch.size - cuts[-1] > size:
            cuts.append(stretch.log_offset)
    bounds = itertools.pairwise([*cuts, piece.stop])
    return [Piece(piece.segment, start, stop) for start, stop in bounds if start < stop]


def read_pieces(
    options: Options, pieces: Sequence[Piece], batcher: Batcher
) -> Iterator[pa.RecordBatch]:
    def bounds(topic: str, _queue_id: int) -> tuple[int, int]:
        return 0, MAX_OFFSET if options.subscription.has_topic(topic) else 0

    selection = Selection(bounds, options.tags, _time(options.start), _time(options.end))
    for piece in pieces:
        path = piece.segment.path
        if not path.parent.is_dir():
            raise GantrySparkError(f"This executor has no {path.parent}. Mount the store on each.")
        if not path.exists():
            report_loss(options, f"{path} was deleted before its messages were read.")
            continue
        for stretch in scan(*piece):
            if stretch.kind is Kind.RECORDS:
                yield from batcher.feed(stretch.data, options.broker, selection)
            elif stretch.kind is not Kind.BLANK:
                report_loss(
                    options,
                    f"{path} is damaged: the {stretch.size:,} bytes at log offset "
                    f"{stretch.log_offset} hold no intact messages.",
                )
    yield from batcher.flush()
