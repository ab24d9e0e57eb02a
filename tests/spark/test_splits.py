from hypothesis import given, settings
from hypothesis import strategies as st

from gantry_client import Queue
from gantry_spark._queues import Range
from gantry_spark._splits import ROWS_WORTH_A_TASK, share, split

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def queue(number):
    return Queue("t", "b", number)


def offsets(ranges):
    return [(each.queue, offset) for each in ranges for offset in range(each.start, each.end)]


def test_a_limit_is_shared_in_proportion():
    backlogs = {queue(0): 9000, queue(1): 1000, queue(2): 0, queue(3): 1}
    assert list(share(backlogs, 100).values()) == [88, 11, 0, 1]


@quick
@given(st.lists(st.integers(0, 10**15) | st.integers(0, 5)), st.integers(1, 1000))
def test_shares_add_up_to_the_limit_and_starve_no_queue(sizes, limit):
    backlogs = {queue(number): size for number, size in enumerate(sizes)}
    shares = share(backlogs, limit)
    assert sum(shares.values()) == min(limit, sum(sizes))
    floor = limit >= sum(size > 0 for size in sizes)
    assert all(min(floor, size) <= shares[each] <= size for each, size in backlogs.items())


def test_idle_queues_get_no_task_and_small_ones_share_one():
    ranges = [Range(queue(number), 5, 5 + number % 2) for number in range(64)]
    assert split(ranges, None, None) == [ranges[1::2]]
    assert split(ranges[::2], 4, 1) == []


def test_large_queues_get_a_task_each_and_stay_whole():
    ranges = [Range(queue(number), 0, 5 * ROWS_WORTH_A_TASK) for number in range(3)]
    assert split(ranges, None, None) == [[each] for each in ranges]


@quick
@given(st.lists(st.integers(0, 50)), st.none() | st.integers(1, 40), st.none() | st.integers(1, 60))
def test_tasks_cover_each_offset_once_within_the_options(sizes, min_partitions, max_records):
    ranges = [Range(queue(number), 7, 7 + size) for number, size in enumerate(sizes)]
    tasks = split(ranges, min_partitions, max_records)
    assert sorted(offsets(each for task in tasks for each in task)) == offsets(ranges)
    assert len(tasks) >= min(min_partitions or 0, sum(sizes))
    assert all(0 < len(offsets(task)) <= (max_records or sum(sizes)) for task in tasks)
    assert tasks == split(reversed(ranges), min_partitions, max_records)
