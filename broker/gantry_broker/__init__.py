"""Gantry's broker. `gantry broker` is the supported way to run it."""

from gantry_broker.broker import Broker
from gantry_broker.settings import BrokerSettings

__all__ = ["Broker", "BrokerSettings"]
