"""Batch reads from a real broker, without a JVM."""

import json
import time
import zlib

import pytest

from gantry_spark.errors import DataLossError, PlanningError, UnavailableError
from testbed import BROKER_NAME, free_port
from tests.spark.support import Topic, batch_reader, bodies, read, rows_of


def by_queue(topic, *numbers):
    return json.dumps({topic.name: {BROKER_NAME: dict(enumerate(numbers))}})


def test_a_message_arrives_as_it_was_sent(orders):
    before = time.time()
    properties = {"UNIQ_KEY": "ID1", "TAGS": "订单", "KEYS": "a b", "region": "eu"}
    orders.send(zlib.compress(b"order" * 2000), 2, sys_flag=1, **properties)
    (row,) = orders.read()
    assert before - 1 < row.pop("born_timestamp").timestamp() < time.time()
    assert before - 1 < row.pop("timestamp").timestamp() < time.time()
    assert row == {
        "topic": orders.name,
        "broker": BROKER_NAME,
        "queue_id": 2,
        "offset": 0,
        "message_id": "ID1",
        "tag": "订单",
        "keys": ["a", "b"],
        "properties": [("region", "eu")],
        "body": b"order" * 2000,
    }


@pytest.mark.parametrize(
    ("options", "tasks"),
    [({}, 1), ({"minPartitions": 5}, 5), ({"maxRecordsPerPartition": 3000}, 4)],
)
def test_queues_are_read_whole_and_in_order(orders, options, tasks):
    sent = orders.fill("a", 9000) + orders.fill("b", 3, 3)
    reader = batch_reader(orders.options | options)
    partitions = reader.partitions()
    orders.fill("too late", 5)
    assert len(partitions) == tasks
    assert bodies(rows_of(reader, partitions)) == sent


def test_subscribing_by_list_pattern_and_queue(cluster, unique):
    prefix = unique("shop")
    first, second = Topic(cluster, f"{prefix}-a", 2), Topic(cluster, f"{prefix}-b", 1)
    a, b, c = first.fill("a", 2), first.fill("b", 2, 1), second.fill("c", 2)

    def subscribed(**option):
        return bodies(read({"nameservers": cluster.nameserver, **option}))

    assert subscribed(subscribe=f"{second.name}, {first.name}") == a + b + c
    assert subscribed(subscribePattern=f"{prefix}-[b-z]") == c
    assert subscribed(subscribePattern=f"{prefix}-none") == []
    assert subscribed(assign=json.dumps({first.name: {BROKER_NAME: [1]}})) == b
    with pytest.raises(PlanningError, match=f"assign names {first.name}/broker-a/2"):
        subscribed(assign=json.dumps({first.name: {BROKER_NAME: [1, 2]}}))


def test_start_and_end_by_offset(orders):
    a, b, _ = orders.fill("a", 50), orders.fill("b", 5, 1), orders.fill("c", 5, 2)
    starts, ends = by_queue(orders, 3, -2, -1, 0), by_queue(orders, 40, -1, -1, 0)
    assert bodies(orders.read(startingOffsets=starts, endingOffsets=ends)) == a[3:40] + b
    with pytest.raises(PlanningError, match=r"must name every queue, and lacks \S+/3\."):
        orders.read(startingOffsets=by_queue(orders, 0, 0, 0))
    with pytest.raises(PlanningError, match="/4, which this query does not read"):
        orders.read(startingOffsets=by_queue(orders, 0, 0, 0, 0, 0))
    with pytest.raises(PlanningError, match="start at offset 3, after its end at 2"):
        orders.read(startingOffsets=starts, endingOffsets=by_queue(orders, 2, -1, -1, -1))
    beyond = by_queue(orders, 51, 0, 0, 0)
    with pytest.raises(DataLossError, match=r"offset 51 .* ends at 50"):
        orders.read(endingOffsets=beyond)
    assert bodies(orders.read(endingOffsets=beyond, failOnDataLoss=False)) == a


def test_start_and_end_by_time(orders):
    for body in (b"0", b"1", b"2", b"3"):
        orders.send(body)
        time.sleep(0.003)  # Store times are in milliseconds.
    times = [round(row["timestamp"].timestamp() * 1000) for row in orders.read()]

    def between(**options):
        return bodies(orders.read(startingOffsetsByTimestampStrategy="latest", **options))

    assert between(startingTimestamp=times[1], endingTimestamp=times[3]) == [b"1", b"2"]
    assert between(startingTimestamp=times[1] + 1, endingTimestamp=times[3] + 1) == [b"2", b"3"]
    assert between(startingTimestamp=times[3] + 1) == []
    assert between(startingTimestamp=times[3], startingOffsets="earliest") == [b"3"]
    assert between(
        startingOffsetsByTimestamp=by_queue(orders, times[2], 0, 0, 0),
        endingOffsetsByTimestamp=by_queue(orders, times[3], 0, 0, 0),
    ) == [b"2"]
    with pytest.raises(PlanningError, match="startingOffsetsByTimestampStrategy=latest"):
        orders.read(startingTimestamp=times[1])


def test_filters(orders):
    orders.send(b"1", TAGS="Aa", amount="5")
    orders.send(b"2", TAGS="BB", amount="50")  # The same hash as "Aa".
    orders.fill("untagged", 2000)
    orders.send(b"3", TAGS="订单", amount="500")
    assert bodies(orders.read(tags="Aa || 订单")) == [b"1", b"3"]
    assert bodies(orders.read(sql="amount > 10")) == [b"2", b"3"]
    before_the_last = by_queue(orders, 2002, 0, 0, 0)
    assert bodies(orders.read(tags="订单", endingOffsets=before_the_last)) == []
    with pytest.raises(PlanningError, match="Option sql cannot be used"):
        orders.read(sql="amount >")


def test_a_missing_topic_fails_at_planning_with_the_nearest(orders):
    options = orders.options | {"subscribe": f"{orders.name}x", "fetchOffset.numRetries": 0}
    with pytest.raises(PlanningError, match=f"does not exist.*Did you mean '{orders.name}'"):
        batch_reader(options).partitions()


def test_an_absent_name_server_is_named():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(UnavailableError, match=address):
        read({"nameservers": address, "subscribe": "t", "fetchOffset.retryIntervalMs": 1})


def test_the_name_server_may_come_from_the_environment(orders, monkeypatch):
    sent = orders.fill("a", 1)
    monkeypatch.setenv("NAMESRV_ADDR", orders.cluster.nameserver)
    reader = batch_reader({"subscribe": orders.name})
    monkeypatch.delenv("NAMESRV_ADDR")  # Executors do not have the driver's environment.
    assert bodies(rows_of(reader, reader.partitions())) == sent


def test_a_task_that_stops_early_leaves_its_worker_fit(orders):
    sent = orders.fill("a", 20_000)
    reader = batch_reader(orders.options)
    batches = reader.read(reader.partitions()[0])
    next(batches)
    batches.close()
    assert bodies(orders.read()) == sent
