"""Reading the files that a real broker wrote."""

import shutil
import time

import pytest

from gantry_spark.errors import DataLossError, PlanningError
from tests.spark.support import Topic, batch_reader, bodies, read, rows_of, source

SEGMENT_BYTES = 128 * 1024


@pytest.fixture(scope="module")
def written(running_cluster):
    """A killed broker's store of several segments, and the rows that the broker gave."""
    with running_cluster(mappedFileSizeCommitLog=SEGMENT_BYTES) as cluster:
        orders, payments = Topic(cluster, "orders", 2), Topic(cluster, "payments", 1)
        for turn in range(12):
            orders.fill(f"order-{turn}-", 200, turn % 2)
            time.sleep(0.002)  # Store times are in milliseconds.
            payments.send(b"payment-%d" % turn, TAGS="even" if turn % 2 == 0 else "odd", KEYS="k")
        orders.send(b"held back", DELAY="18")
        rows = orders.read(subscribe="orders,payments")
        cluster.broker.kill()
        yield cluster.store, rows


@pytest.fixture
def log(written, tmp_path):
    """A copy of the commit log alone, to damage."""
    return shutil.copytree(written[0] / "commitlog", tmp_path / "copy")


def in_order(rows):
    return sorted(rows, key=lambda row: (row["topic"], row["queue_id"], row["offset"]))


@pytest.mark.parametrize("min_partitions", [1, 20])
def test_a_store_gives_the_brokers_rows_in_parallel(written, min_partitions):
    store, rows = written
    before = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    reader = batch_reader({"store": store, "broker": "broker-a", "minPartitions": min_partitions})
    partitions = reader.partitions()
    assert len(partitions) >= max(min_partitions, 3)
    assert in_order(rows_of(reader, partitions)) == rows
    assert {path: path.stat().st_mtime_ns for path in store.rglob("*")} == before


def test_selection_by_topic_tag_and_time(written):
    store, rows = written
    payments = [row for row in rows if row["topic"] == "payments"]
    assert bodies(read({"store": store, "subscribePattern": "pay.*"})) == bodies(payments)
    assert bodies(read({"store": store, "tags": "odd"})) == bodies(payments[1::2])
    (held,) = read({"store": store, "subscribe": "SCHEDULE_TOPIC_XXXX"})
    assert (held["body"], held["broker"]) == (b"held back", None)
    since, before = (round(payments[n]["timestamp"].timestamp() * 1000) for n in (6, 8))
    window = {"startingTimestamp": since, "endingTimestamp": before, "subscribe": "payments"}
    assert bodies(read({"store": store} | window)) == bodies(payments[6:8])
    tasks = [len(batch_reader({"store": store} | each).partitions()) for each in (window, {})]
    assert tasks[0] < tasks[1]


def test_damage_fails_or_costs_only_the_damaged_message(written, log):
    first = min(log.iterdir())
    first.write_bytes(first.read_bytes().replace(b"order-0-77", b"order-0-XX"))
    with pytest.raises(DataLossError, match="is damaged"):
        read({"store": log})
    rest = sorted(body for body in bodies(written[1]) if body != b"order-0-77")
    for count in (1, 20):
        options = {"store": log, "failOnDataLoss": False, "minPartitions": count}
        assert sorted(bodies(read(options))) == rest


def test_a_missing_segment_is_a_loss(log):
    reader = batch_reader({"store": log})
    partitions = reader.partitions()
    (log / f"{SEGMENT_BYTES:020d}").unlink()
    with pytest.raises(DataLossError, match="was deleted before"):
        rows_of(reader, partitions)
    with pytest.raises(DataLossError, match="lacks what came before"):
        read({"store": log})


def test_what_a_store_cannot_do_is_refused(written, tmp_path):
    with pytest.raises(PlanningError, match="has no commit log"):
        read({"store": tmp_path})
    with pytest.raises(PlanningError, match="every executor"):
        read({"store": "s3a://bucket/store"})
    with pytest.raises(PlanningError, match=r"Option sql is for .* a batch read of a store"):
        read({"store": written[0], "sql": "a > 1"})
    made = source({"store": written[0]})
    with pytest.raises(PlanningError, match="this is a streaming read"):
        made.streamReader(made.schema())


def test_in_spark(spark, written):
    store, rows = written
    counts = spark.read.format("gantry").load(store=str(store)).groupBy("topic").count()
    assert dict(counts.collect()) == {"orders": len(rows) - 12, "payments": 12}
