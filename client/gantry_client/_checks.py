"""Checks of callers' arguments, made before anything is sent."""

import math
import os
from collections.abc import Callable, Iterable

from gantry_client._values import Sql
from gantry_client.errors import InvalidArgument, InvalidFilter
from gantry_protocol import names
from gantry_protocol.addresses import split_address_list
from gantry_protocol.errors import MalformedData, quoted
from gantry_protocol.tags import parse_tags


def nameserver_list(nameservers: str | Iterable[str] | None) -> list[str]:
    if nameservers is None:
        nameservers = os.environ.get("NAMESRV_ADDR", "")
    text = nameservers if isinstance(nameservers, str) else ";".join(nameservers)
    try:
        addresses = split_address_list(text)
    except MalformedData as error:
        raise InvalidArgument(f"The name server address {error}") from None
    if not addresses:
        raise InvalidArgument(
            "No name server is given. Pass HOST:PORT, such as 127.0.0.1:9876, or set NAMESRV_ADDR."
        )
    return addresses


def topic_name(topic: str) -> str:
    return _name(names.check_topic, "topic", topic)


def group_name(group: str) -> str:
    return _name(names.check_group, "group", group)


def _name(check: Callable[[str], None], kind: str, name: str) -> str:
    if not isinstance(name, str):
        raise InvalidArgument(f"A {kind} is named by a string, not by {quoted(name)}.")
    try:
        check(name)
    except MalformedData as error:
        raise InvalidArgument(str(error)) from None
    return name


def seconds(name: str, value: float, *, allow_zero: bool = False) -> float:
    if (
        not isinstance(value, int | float)
        or not 0 <= value < math.inf
        or (value == 0 and not allow_zero)
    ):
        bound = "0 or more" if allow_zero else "above 0"
        raise InvalidArgument(f"{name} must be a number of seconds, {bound}, not {quoted(value)}.")
    return value


def at_least(name: str, value: int, lowest: int) -> int:
    if not isinstance(value, int) or value < lowest:
        raise InvalidArgument(f"{name} must be a whole number from {lowest}, not {quoted(value)}.")
    return value


def wanted_tags(expression: str | Sql) -> frozenset[str] | None:
    """Return the tags that a filter names, or None if it does not go by tag."""
    if isinstance(expression, Sql):
        if not expression.expression.strip():
            raise InvalidFilter('The SQL92 expression is empty. Use "*" for every message.')
        return None
    if not isinstance(expression, str):
        raise InvalidFilter(f'A filter is "*", "a || b" or Sql(...), not {quoted(expression)}.')
    try:
        return parse_tags(expression)
    except MalformedData as error:
        raise InvalidFilter(str(error)) from None
