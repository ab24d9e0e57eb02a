"""What a slave gets when its master's log, or its own, is damaged."""

import asyncio

from gantry_broker import Broker, BrokerSettings
from testbed import free_port
from tests.broker.replication.pair import (
    SLAVE,
    SMALL_FILES,
    await_bodies,
    numbered,
    send_all,
)
from tests.broker.wire import Wire
from tests.store.bad_sectors import spoil_page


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
