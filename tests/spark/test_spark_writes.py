"""Writes and SQL in real Spark."""

import pytest
from pyspark.errors import PySparkException

from testbed import wait_until
from tests.spark.support import Topic, bodies


def test_sql_writes_and_reads(spark, orders):
    nameservers, name = orders.cluster.nameserver, orders.name
    options = f"(nameservers '{nameservers}', subscribe '{name}', topic '{name}')"
    spark.sql(f"CREATE TEMPORARY VIEW out (body BINARY, tag STRING) USING gantry OPTIONS {options}")
    spark.sql("INSERT INTO out VALUES (X'00FF', 'paid')")
    wait_until(orders.read, "the message")
    spark.sql("CREATE TABLE orders USING gantry")
    for table in ("out", f"orders WITH {options}"):
        rows = spark.sql(f"SELECT body, tag FROM {table}").collect()
        assert [tuple(row) for row in rows] == [(b"\0\xff", "paid")]


def test_a_wrong_column_type_fails_before_any_task(spark, orders):
    writer = spark.range(1).toDF("body").write.format("gantry").mode("append")
    with pytest.raises(PySparkException, match="'body' is bigint"):
        writer.save(nameservers=orders.cluster.nameserver, topic=orders.name)


def test_a_replayed_batch_repeats_its_message_ids(spark, orders, cluster, unique, tmp_path):
    out = Topic(cluster, unique("out"), 2)

    def copy_topic(total):
        reader = spark.readStream.format("gantry").options(**orders.options)
        frame = reader.load(startingOffsets="earliest", minPartitions=2)
        writer = frame.writeStream.format("gantry").trigger(availableNow=True)
        options = {"nameservers": cluster.nameserver, "topic": out.name}
        writer.start(checkpointLocation=str(tmp_path), **options).awaitTermination()
        rows = wait_until(lambda: len(rows := out.read()) >= total and rows, "the copies")
        assert len(rows) == total
        return sorted(bodies({row["message_id"]: row for row in rows}.values()))

    sent = orders.fill("a", 30) + orders.fill("a", 30, 1)
    assert copy_topic(60) == sorted(sent)
    # As a driver leaves it that dies between the write and its commit.
    for commit in (tmp_path / "commits").iterdir():
        commit.unlink()
    sent += orders.fill("a", 30)
    assert copy_topic(60 + 60 + 30) == sorted(sent)
