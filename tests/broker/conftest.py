import contextlib

import pytest

from tests.broker.wire import Wire


@pytest.fixture
def connect():
    """`connect(address)` opens a connection, which ends with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda address: stack.enter_context(Wire(address))


@pytest.fixture
def wire(cluster, connect):
    """A connection to the shared cluster's broker."""
    return connect(cluster.broker_address)
