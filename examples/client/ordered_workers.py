"""Keep the events of each account in order, through concurrent handlers and a failure.

Start `gantry dev`, set NAMESRV_ADDR as it says, and run this file.
"""

from gantry_client import Consumer, Message, Producer

ACCOUNTS = ["ada", "bo", "cy"]
EVENTS = ["opened", "credited", "closed"]

with Producer() as producer:  # Leaving the block flushes, and raises if a send failed.
    for event in EVENTS:
        for account in ACCOUNTS:
            producer.send_nowait("example-accounts", event, order_key=account, keys=[account])

history: dict[str, list[str]] = {account: [] for account in ACCOUNTS}
consumer = Consumer(
    group="example-ledger", topics=["example-accounts"], start="earliest", ordered=True
)


def apply(message: Message) -> None:
    account, event = message.keys[0], message.body.decode()
    if (account, event, message.retries) == ("bo", "credited", 0):
        raise ConnectionError("a failure on purpose: this event comes again, before the next")
    history[account].append(event)
    if all(len(events) == len(EVENTS) for events in history.values()):
        consumer.stop()


with consumer:
    consumer.run(apply, concurrency=4)

for account, events in history.items():
    print(f"{account}: {', '.join(events)}")
