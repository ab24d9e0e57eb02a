"""A made-up shop: it sends a flash sale's orders and payments, and keeps books of its own."""

import json
import random
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from gantry_client import Producer

PRICES_IN_CENTS = {"headphones": 4900, "kettle": 1950, "phone": 29900, "sneakers": 5999, "tea": 450}
SALE_SECONDS = 300


@dataclass
class Books:
    orders: int = 0
    payments: int = 0
    repeats: int = 0
    paid_in_time: int = 0
    #: Both by minute and item.
    units: Counter[tuple[datetime, str]] = field(default_factory=Counter)
    cents: Counter[tuple[datetime, str]] = field(default_factory=Counter)


def hold_sale(producer: Producer, orders: int) -> Books:
    """Most orders are paid soon, some too late and some never. One send in twenty is repeated."""
    dice, books = random.Random(11), Books(orders=orders)
    opening = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=30)

    def send(topic: str, order_id: str, **event: object) -> None:
        copies = 2 if dice.random() < 0.05 else 1
        books.repeats += copies - 1
        body = json.dumps({"order_id": order_id, **event})
        for _ in range(copies):
            producer.send_nowait(topic, body, keys=order_id, order_key=order_id)

    for number in range(orders):
        order_id, item = f"order-{number}", dice.choice(list(PRICES_IN_CENTS))
        quantity = dice.randint(1, 3)
        cents = quantity * PRICES_IN_CENTS[item]
        at = opening + timedelta(seconds=int(dice.triangular(0, SALE_SECONDS, 0)))
        send(
            "orders", order_id, item=item, quantity=quantity, cents=cents, ordered_at=at.isoformat()
        )
        if (luck := dice.random()) < 0.1:
            continue
        is_late = luck < 0.15
        wait = timedelta(minutes=16) if is_late else timedelta(seconds=dice.randint(1, 120))
        send("payments", order_id, paid_at=(at + wait).isoformat())
        books.payments += 1
        if not is_late:
            books.paid_in_time += 1
            books.units[at.replace(second=0), item] += quantity
            books.cents[at.replace(second=0), item] += cents
    producer.flush()
    return books
