"""Connections on asyncio: request and reply both ways, with back-pressure. Internal to Gantry."""

from gantry_transport.connection import Connection, connect
from gantry_transport.errors import (
    ConnectionLost,
    ListenError,
    RequestTimeout,
    TransportError,
    Unreachable,
)
from gantry_transport.pool import ConnectionPool
from gantry_transport.server import Server
from gantry_transport.service import Handler, RetryLater, Service, json_reply, reply

__all__ = [
    "Connection",
    "ConnectionLost",
    "ConnectionPool",
    "Handler",
    "ListenError",
    "RequestTimeout",
    "RetryLater",
    "Server",
    "Service",
    "TransportError",
    "Unreachable",
    "connect",
    "json_reply",
    "reply",
]
