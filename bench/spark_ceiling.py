"""The most that any source written in Python can give Spark: one Arrow batch, again and again.

It has the connector's columns, rows like the benchmark's, and one partition for each core.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from gantry_spark._batches import MAX_BATCH_BYTES, MAX_BATCH_ROWS
from gantry_spark._schema import SOURCE_SCHEMA

_PARTITIONS = 2


class _Reader(DataSourceReader):
    def __init__(self, file: str, count: int) -> None:
        self._file, self._count = file, count

    def partitions(self) -> list[InputPartition]:
        return [InputPartition(self._count // _PARTITIONS)] * _PARTITIONS

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        batch = pa.ipc.open_file(self._file).get_batch(0)
        for left in range(partition.value, 0, -batch.num_rows):
            yield batch if left >= batch.num_rows else batch.slice(0, left)


class _Ceiling(DataSource):
    @classmethod
    def name(cls) -> str:
        return "ceiling"

    def schema(self) -> StructType:
        return SOURCE_SCHEMA

    def reader(self, schema: StructType) -> DataSourceReader:
        return _Reader(self.options["file"], int(self.options["count"]))


def prepare(
    spark: SparkSession, folder: Path, count: int, body_bytes: int
) -> Callable[[], DataFrame]:
    """Return a function that loads `count` rows."""
    rows = [
        {
            "topic": "spark",
            "broker": "broker-a",
            "queue_id": 0,
            "offset": number,
            "message_id": f"{number:032X}",
            "tag": "TagA",
            "keys": [f"order-{number:010}"],
            "properties": [],
            "body": os.urandom(body_bytes),
            "born_timestamp": number,
            "timestamp": number,
        }
        for number in range(min(MAX_BATCH_ROWS, MAX_BATCH_BYTES // body_bytes))
    ]
    batch = pa.RecordBatch.from_pylist(rows, to_arrow_schema(SOURCE_SCHEMA, timezone="UTC"))
    file = str(folder / "batch.arrow")
    with pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)
    # Spark's workers cannot import bench.
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # type: ignore[no-untyped-call]
    spark.dataSource.register(_Ceiling)
    return functools.partial(spark.read.format("ceiling").load, file=file, count=count)
