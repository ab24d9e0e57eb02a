"""Lag, read from a streaming query's progress."""

import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql.streaming.listener import StreamingQueryProgress


def lag(progress: "StreamingQueryProgress") -> int:
    """Return how many messages were waiting behind a batch, over all its gantry sources."""
    behind = 0
    for source in json.loads(progress.json)["sources"]:
        read, stored = _offsets(source.get("endOffset")), _offsets(source.get("latestOffset"))
        behind += sum(max(0, end - read.get(queue, end)) for queue, end in stored.items())
    return behind


def _offsets(position: Any) -> dict[Any, int]:
    from gantry_spark._queues import flatten

    is_ours = isinstance(position, dict) and "gantry" in position
    return flatten(position["offsets"]) if is_ours else {}
