"""How many messages a batch takes from each queue, and which task reads them.

Both depend on their arguments alone, so a replayed batch has the same rows in the same order.
"""

import heapq
from collections.abc import Iterable, Mapping

from gantry_client import Queue
from gantry_spark._queues import Range

# A Python task costs about as much as reading 50,000 rows, so small queues share one.
ROWS_WORTH_A_TASK = 500_000


def share(backlogs: Mapping[Queue, int], limit: int) -> dict[Queue, int]:
    """Share `limit` in proportion to backlog. If it allows, no waiting queue gets nothing."""
    if sum(backlogs.values()) <= limit:
        return dict(backlogs)
    floor = 1 if sum(backlog > 0 for backlog in backlogs.values()) <= limit else 0
    shares = {queue: min(backlog, floor) for queue, backlog in backlogs.items()}
    wanted = {queue: backlog - shares[queue] for queue, backlog in backlogs.items()}
    left, total = limit - sum(shares.values()), sum(wanted.values())
    for queue, count in wanted.items():
        shares[queue] += count * left // total
    by_remainder = sorted(wanted, key=lambda queue: (-(wanted[queue] * left % total), queue))
    for queue in by_remainder[: limit - sum(shares.values())]:
        shares[queue] += 1
    return shares


def split(
    ranges: Iterable[Range], min_partitions: int | None, max_records: int | None
) -> list[list[Range]]:
    """Group ranges into tasks. Only the two options ever part one queue's messages."""
    waiting = sorted(each for each in ranges if each.size > 0)
    total = sum(each.size for each in waiting)
    count = min(len(waiting), -(-total // ROWS_WORTH_A_TASK))
    count = max(count, min(min_partitions or 0, total))
    if count <= len(waiting):
        tasks = _pack(waiting, count)
        if not max_records or all(sum(each.size for each in task) <= max_records for task in tasks):
            return tasks
    return _cut(waiting, total, max(count, -(-total // (max_records or total))))


def _pack(ranges: list[Range], count: int) -> list[list[Range]]:
    tasks: list[list[Range]] = [[] for _ in range(count)]
    loads = [(0, index) for index in range(count)]
    for each in sorted(ranges, key=lambda each: -each.size):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + each.size, index))
        tasks[index].append(each)
    return [sorted(task) for task in tasks]


def _cut(ranges: list[Range], total: int, count: int) -> list[list[Range]]:
    tasks: list[list[Range]] = [[] for _ in range(count)]
    index = placed = 0
    for queue, start, end in ranges:
        while start < end:
            room = total * (index + 1) // count - placed
            size = min(room, end - start)
            tasks[index].append(Range(queue, start, start + size))
            start, placed = start + size, placed + size
            index += size == room
    return tasks
