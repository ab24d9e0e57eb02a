"""Brings back groups whose offsets lie past their queues' ends, as after a lost tail.

Left there, a group would skip the new messages that take those offsets.
"""

from gantry_broker.offsets import Offsets
from gantry_store.errors import NoRoom
from gantry_store.store import Store

# By topic and group: the end of each queue that the group is past.
Excess = dict[tuple[str, str], dict[int, int]]


def offsets_past_ends(store: Store, offsets: Offsets) -> Excess:
    """Find them at a master's start, before any send, and report them."""
    excess: Excess = {}
    for topic, group in offsets.pairs():
        for queue_id, offset in offsets.of(topic, group).items():
            queue = store.queues.get(topic, queue_id)
            if offset > (end := queue.count if queue else 0):
                excess.setdefault((topic, group), {})[queue_id] = end
    if excess:
        topic, group = next(iter(excess))
        store.recovered.report_loss(
            f"{sum(map(len, excess.values()))} group offsets, among them of {group} on {topic}, "
            "lay past their queues' ends and are set back to them"
        )
    return excess


async def clamp_offsets(store: Store, offsets: Offsets, excess: Excess) -> None:
    """It raises StoreUnavailable on a full disk, and can then be run again."""
    for (topic, group), ends in list(excess.items()):
        while True:
            try:
                offsets.assign(topic, group, ends, reset=False)
                break
            except NoRoom as no_room:
                await no_room.wait()
        del excess[topic, group]
