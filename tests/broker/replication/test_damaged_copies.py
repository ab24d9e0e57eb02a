"""What a slave gets when its master's log, or its own, is damaged."""

import asyncio
import json

import pytest

from gantry_broker import Broker, BrokerSettings
from testbed import free_port, wait_until
from tests.broker.replication.pair import (
    SLAVE,
    SMALL_FILES,
    add_slave,
    await_bodies,
    await_in_sync,
    bodies_on,
    figures,
    numbered,
    repair,
    send_all,
    take_role,
)
from tests.broker.storage.support import flip_a_bit_in
from tests.broker.wire import Wire
from tests.store.bad_sectors import spoil_page

pytestmark = pytest.mark.gantry_only


@pytest.fixture
def pair(new_cluster):
    """A cluster, its master, a slave in sync, and the bodies that both hold."""
    cluster = new_cluster(brokerRole="SYNC_MASTER", **SMALL_FILES)
    slave = add_slave(cluster)
    await_in_sync(cluster.broker)
    return cluster, cluster.broker, slave, send_all(cluster.broker, numbered("a", 600))


def test_a_master_mends_from_one_slave_rather_than_send_another_a_hole(pair):
    cluster, master, _, sent = pair
    flip_a_bit_in(master.store, sent[100])
    new = add_slave(cluster, 2)
    await_in_sync(master, 3)
    # Before any pull, which would mend as well.
    assert (figures(master)["mendedRecords"], figures(new)["damagedBytes"]) == ("1", "0")
    await_bodies(new, sent)


def test_a_hole_is_damage_on_both_sides_until_it_is_mended(pair):
    cluster, master, holder, sent = pair
    with Wire(master.address) as wire:
        size = str(wire.read_all("orders")[100].size)
    holder.stop()
    flip_a_bit_in(master.store, sent[100])
    new = add_slave(cluster, 2)
    await_bodies(new, sent[:100] + sent[101:])
    assert [figures(each)["damagedBytes"] for each in (master, new)] == [size, size]
    holder.start()
    wait_until(lambda: figures(master)["damagedBytes"] == "0", "the master to mend itself")
    new.restart()  # Sooner than its next attempt.
    wait_until(lambda: figures(new)["damagedBytes"] == "0", "the slave to mend itself")
    assert bodies_on(new) == sent


def incarnation(server):
    return json.loads((server.store / "gantry/replica.json").read_text())["incarnation"]


@pytest.mark.parametrize("damaged", [[100, 101, 500], [0, 599]])
def test_a_repaired_slave_counts_only_with_the_originals_back(pair, damaged):
    _, master, slave, sent = pair
    slave.stop()
    await_in_sync(master, 1)
    before = incarnation(slave)
    for number in damaged:
        flip_a_bit_in(slave.store, sent[number])
    repair(slave)
    slave.start()
    await_in_sync(master)
    master.kill()
    assert bodies_on(slave) == sent
    slave.stop()
    assert (after := incarnation(slave)) != before
    take_role(slave, "SYNC_MASTER", 0)
    assert (bodies_on(slave), incarnation(slave)) == (sent, after)
    assert not (slave.store / "gantry/fillers").exists()


def test_a_repaired_slave_keeps_its_log_where_the_master_has_lost_it_too(pair):
    _, master, slave, sent = pair
    slave.stop()
    await_in_sync(master, 1)
    for server in (master, slave):
        flip_a_bit_in(server.store, sent[100])
    flip_a_bit_in(master.store, sent[200])
    repair(slave)
    slave.start()
    await_in_sync(master)
    assert (bodies_on(slave), figures(slave)["damagedRecords"]) == (sent[:100] + sent[101:], "1")


def test_a_repaired_master_is_a_new_incarnation(pair):
    _, master, _, sent = pair
    master.stop()
    before = incarnation(master)
    flip_a_bit_in(master.store, sent[100])
    repair(master)
    master.start()
    assert (after := incarnation(master)) != before
    master.restart()
    assert incarnation(master) == after


async def test_a_new_slave_copies_past_a_bad_sector_of_its_master(tmp_path, monkeypatch):
    def broker(name, **own):
        shared = {"brokerName": "broker-a", "maxHashSlotNum": 100, "listenPort": free_port()}
        root = {"storePathRootDir": tmp_path / name}
        return Broker(BrokerSettings.model_validate(SMALL_FILES | shared | root | own))

    def fill(master):
        send_all(master, numbered("a", 600))
        with Wire(master.address) as wire:
            return wire.read_all("orders")

    async with broker("master") as master:
        records = await asyncio.to_thread(fill, master)
    kept = [r.body for r in records if r.log_offset + r.size <= 8192 or r.log_offset >= 12288]
    spoil_page(monkeypatch, min((tmp_path / "master/commitlog").iterdir()), 8192)
    port = free_port()
    async with (
        broker("master", listenPort=port),
        broker("slave", **SLAVE, haMasterAddress=f"127.0.0.1:{port + 1}") as slave,
    ):
        await asyncio.to_thread(await_bodies, slave, kept)
