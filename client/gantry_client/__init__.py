"""A client for Gantry and Apache RocketMQ. `gantry_client.aio` has the same classes for asyncio."""

from gantry_client._message import Message
from gantry_client._values import Queue, Receipt, Sql
from gantry_client.errors import (
    BrokerBusy,
    BrokerUnreachable,
    ClientClosed,
    ClientError,
    CorruptMessage,
    DeadlineExceeded,
    GroupNotFound,
    InvalidArgument,
    InvalidFilter,
    MessageRejected,
    MessageTooLarge,
    NameServerUnreachable,
    NoPermission,
    NotDurable,
    NotSupported,
    RequestRefused,
    TopicNotFound,
)

__all__ = [
    "BrokerBusy",
    "BrokerUnreachable",
    "ClientClosed",
    "ClientError",
    "CorruptMessage",
    "DeadlineExceeded",
    "GroupNotFound",
    "InvalidArgument",
    "InvalidFilter",
    "Message",
    "MessageRejected",
    "MessageTooLarge",
    "NameServerUnreachable",
    "NoPermission",
    "NotDurable",
    "NotSupported",
    "Queue",
    "Receipt",
    "RequestRefused",
    "Sql",
    "TopicNotFound",
]
