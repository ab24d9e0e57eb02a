"""Send three orders, and read the paid and refunded ones as a member of a group.

Start `gantry dev`, set NAMESRV_ADDR as it says, and run this file.
"""

import json

from gantry_client import Consumer, Producer

with Producer() as producer:
    for number, state in enumerate(["paid", "cancelled", "refunded"]):
        order = {"id": f"o-{number}", "cents": 1999}
        receipt = producer.send(
            "example-orders", json.dumps(order), tag=state, keys=[f"o-{number}"]
        )
        print(f"stored {receipt.message_id} in {receipt.queue}")

topics = {"example-orders": "paid || refunded"}
with Consumer(group="example-billing", topics=topics, start="earliest") as consumer:
    for count, message in enumerate(consumer, start=1):
        print(f"billing {json.loads(message.body)['id']}: {message.tag}")
        consumer.ack(message)
        if count == 2:
            break
