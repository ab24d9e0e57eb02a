"""Ask and answer over a topic, on asyncio.

Start `gantry dev`, set NAMESRV_ADDR as it says, and run this file.
"""

import asyncio

from gantry_client import Message
from gantry_client.aio import Admin, Consumer, Producer

PRICES = {b"tea": b"3.20", b"cake": b"4.50"}


async def main() -> None:
    async with Admin() as admin:
        await admin.create_topic("example-prices")

    async with (
        Producer() as producer,
        Consumer(group="example-pricing", topics=["example-prices"]) as consumer,
    ):

        async def answer(request: Message) -> None:
            await producer.reply(request, PRICES[request.body])

        serving = asyncio.create_task(consumer.run(answer, concurrency=8))
        replies = await asyncio.gather(
            *(producer.request("example-prices", each) for each in PRICES)
        )
        for item, reply in zip(PRICES, replies, strict=True):
            print(f"{item.decode()} costs {reply.body.decode()}")
        consumer.stop()
        await serving


asyncio.run(main())
