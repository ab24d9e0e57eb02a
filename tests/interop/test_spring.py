"""A Spring Boot application on rocketmq-spring-boot-starter: spring/shop/Shop.java."""

from tests.interop.applications import start_spring_shop


def test_spring_shop_trades(stage):
    shop = stage.unique("shop")
    for topic in ("orders", "steps", "quotes"):
        stage.cluster.create_topic(f"{shop}-{topic}", 1)
    application = start_spring_shop(stage, shop)

    paid = ["茶", "one-way", "async", "batch-1", "batch-2", "level", "timer", "committed"]
    assert sorted(application.bodies("billed", len(paid))) == sorted(paid)
    assert sorted(application.bodies("audited", 2)) == ["batch-2", "unpaid"]
    assert application.bodies("tracked", 10) == [f"step-{n}" for n in range(10)]
    assert application.bodies("async", 1) == ["SEND_OK"]
    # The starter's own client, 5.3.2, cannot ask: it stops waiting once the request is sent.
    asker = stage.producer()
    reply = asker.java.request(asker.message(f"{shop}-quotes", "tea"), 60_000)
    assert bytes(reply.getBody()) == b"tea costs 3"

    application.process.stop()
    stage.wait_for_commit(f"{shop}-tracking", f"{shop}-steps", [10])
