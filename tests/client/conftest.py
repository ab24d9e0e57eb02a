import contextlib

import pytest

import gantry_client
from gantry_client import aio
from tests.client.support import OnLoop, running_loop


@pytest.fixture
def form():
    """Which classes the test gets. `support.both_forms` overrides it."""
    return "blocking"


@pytest.fixture
def make(form, cluster):
    """`make("Producer", **options)` opens a client that ends with the test."""
    with contextlib.ExitStack() as stack:
        loop = stack.enter_context(running_loop()) if form == "aio" else None

        def opened(kind, nameservers=None, **options):
            module = aio if loop else gantry_client
            client = getattr(module, kind)(nameservers or cluster.nameserver, **options)
            return stack.enter_context(OnLoop(client, loop) if loop else client)

        yield opened


@pytest.fixture
def producer(make):
    return make("Producer")


@pytest.fixture
def group(unique):
    return unique("group")


@pytest.fixture
def reader(make):
    """`reader(topic)` is a consumer of all that a topic holds, without a group."""
    return lambda topic, **options: make("Consumer", topics=topic, start="earliest", **options)


@pytest.fixture
def member(make, topic, group):
    """`member()` is one more consumer of `topic` in `group`."""
    defaults = {"group": group, "topics": topic, "start": "earliest"}
    return lambda **options: make("Consumer", **defaults | options)


@pytest.fixture
def one_queue(cluster, unique):
    name = unique("single")
    cluster.create_topic(name, 1)
    return name
