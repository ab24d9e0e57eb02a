"""The parts of an expression, each compiled to a closure over a message's properties.

Properties are text, so every part's type is known at compile time and conversions are chosen
once. A closure returns None for unknown, and raises ValueError where Apache's evaluation throws.
"""

import enum
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gantry_protocol.sql92 import _java

MAX_DEPTH = 100
MAX_OPERATIONS = 4_096

Evaluate = Callable[[Mapping[str, str]], Any]
_Convert = Callable[[Any], Any]


class FilterError(ValueError):
    """An expression cannot be compiled. `position` counts characters from 0."""

    def __init__(self, cause: str, position: int) -> None:
        super().__init__(cause, position)
        self.cause = cause
        self.position = position

    def __str__(self) -> str:
        return f"The SQL92 filter is invalid at character {self.position + 1}: {self.cause}."


class Kind(enum.Enum):
    TEXT = enum.auto()
    INT = enum.auto()
    LONG = enum.auto()
    DOUBLE = enum.auto()
    CONDITION = enum.auto()
    UNKNOWN = enum.auto()


class Term(NamedTuple):
    kind: Kind
    evaluate: Evaluate
    position: int
    depth: int = 0
    operations: int = 0
    name: str | None = None
    is_constant: bool = False
    # Unlike a constant, a literal has no minus sign. Apache checks only literals while compiling.
    is_literal: bool = False

    @property
    def value(self) -> Any:
        return self.evaluate({})


_NUMBERS = (Kind.INT, Kind.LONG, Kind.DOUBLE)
_READERS: dict[Kind, _Convert] = {
    Kind.INT: _java.read_int,
    Kind.LONG: _java.read_long,
    Kind.DOUBLE: _java.read_double,
    Kind.CONDITION: _java.read_boolean,
}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SEARCHES: dict[str, Callable[[str, str], bool]] = {
    "CONTAINS": str.__contains__,
    "STARTSWITH": str.startswith,
    "ENDSWITH": str.endswith,
}


def literal(kind: Kind, value: object, position: int) -> Term:
    return Term(kind, lambda _: value, position, is_constant=True, is_literal=True)


def named(name: str, position: int) -> Term:
    return Term(Kind.TEXT, lambda properties: properties.get(name), position, name=name)


def _over(parts: Sequence[Term], evaluate: Evaluate, kind: Kind = Kind.CONDITION) -> Term:
    depth = 1 + max(part.depth for part in parts)
    operations = 1 + sum(part.operations for part in parts)
    if depth > MAX_DEPTH:
        raise FilterError(f"it nests deeper than the limit of {MAX_DEPTH}", parts[-1].position)
    if operations > MAX_OPERATIONS:
        raise FilterError(
            f"it has more operations than the limit of {MAX_OPERATIONS:,}; IN counts as one",
            parts[-1].position,
        )
    return Term(kind, evaluate, parts[0].position, depth, operations)


def condition(term: Term) -> Term:
    if term.kind is Kind.CONDITION:
        return term
    if (name := term.name) is None:
        raise FilterError("a condition such as a = 'x' is needed here, not a value", term.position)
    # Text is never a boolean, not even "true".
    return _over([term], lambda properties: False if name in properties else None)


def negative(term: Term) -> Term:
    if term.kind in _NUMBERS:
        return literal(term.kind, -term.value, term.position)._replace(is_literal=False)
    inner = term.evaluate

    def evaluate(properties: Mapping[str, str]) -> None:
        inner(properties)  # For the ValueError that it may raise.

    return _over([term], evaluate, Kind.UNKNOWN)


def negation(term: Term) -> Term:
    term = condition(term)
    inner = term.evaluate
    return _over([term], lambda each: None if (value := inner(each)) is None else not value)


def junction(terms: Sequence[Term], decisive: bool) -> Term:
    """OR, which the first True decides, or AND, which the first False decides."""
    terms = [condition(term) for term in terms]
    parts = tuple(term.evaluate for term in terms)

    def evaluate(properties: Mapping[str, str]) -> bool | None:
        result: bool | None = not decisive
        for part in parts:
            value: bool | None = part(properties)
            if value is decisive:
                return decisive
            if value is None:
                result = None
        return result

    return _over(terms, evaluate)


def is_null(term: Term) -> Term:
    inner = term.evaluate
    return _over([term], lambda properties: inner(properties) is None)


def member(term: Term, values: frozenset[str], wanted: bool) -> Term:
    if (name := term.name) is None:
        raise FilterError("IN needs the name of a property on its left", term.position)

    def evaluate(properties: Mapping[str, str]) -> bool | None:
        value = properties.get(name)
        return None if value is None else (value in values) is wanted

    return _over([term], evaluate)


def search(term: Term, method: str, text: str, wanted: bool) -> Term:
    if not text:
        return _over([term], lambda _: False)
    inner, finds = term.evaluate, _SEARCHES[method]

    def evaluate(properties: Mapping[str, str]) -> bool:
        value = inner(properties)
        return isinstance(value, str) and finds(value, text) is wanted

    return _over([term], evaluate)


def equal(left: Term, right: Term) -> Term:
    for side in (left, right):
        if side.is_literal and side.value is None:
            raise FilterError("NULL cannot be compared; use IS NULL or IS NOT NULL", side.position)
    both_literals = left.is_literal and right.is_literal
    if both_literals and left.kind is Kind.CONDITION and right.kind is not Kind.CONDITION:
        raise FilterError("TRUE and FALSE cannot be compared with this", right.position)
    if left.name and right.is_constant:
        return _property_against_constant(left, operator.eq, right)
    first, second = left.evaluate, right.evaluate
    to_left, to_right = _conversion(left.kind, right.kind), _conversion(right.kind, left.kind)
    if left.kind is Kind.CONDITION and right.kind is Kind.TEXT:
        to_right = _unreadable
    comparable = Kind.TEXT in (left.kind, right.kind) or (
        (left.kind in _NUMBERS) == (right.kind in _NUMBERS)
    )

    def evaluate(properties: Mapping[str, str]) -> bool | None:
        a, b = first(properties), second(properties)
        if a is None:
            return True if b is None else None
        return b is not None and comparable and to_left(a) == to_right(b)

    return _over([left, right], evaluate)


def order(left: Term, symbol: str, right: Term) -> Term:
    for side in (left, right):
        if side.kind is Kind.CONDITION or (side.is_literal and side.kind is Kind.TEXT):
            raise FilterError("only numbers have an order; write one without quotes", side.position)
    holds = _ORDERS[symbol]
    if left.name and right.is_constant:
        return _property_against_constant(left, holds, right)
    first, second = left.evaluate, right.evaluate
    to_left, to_right = _conversion(left.kind, right.kind), _conversion(right.kind, left.kind)
    if left.kind is right.kind is Kind.TEXT:
        to_left = to_right = _java.read_double

    def evaluate(properties: Mapping[str, str]) -> Any:
        if (a := first(properties)) is None or (b := second(properties)) is None:
            return None
        return holds(to_left(a), to_right(b))

    return _over([left, right], evaluate)


def between(term: Term, low: Term, high: Term, wanted: bool) -> Term:
    if not wanted:
        return junction([order(term, "<", low), order(term, ">", high)], decisive=True)
    within = junction([order(term, ">=", low), order(term, "<=", high)], decisive=False)
    if low.is_literal and high.is_literal and order(high, "<", low).value:
        raise FilterError("BETWEEN needs its smaller bound first", low.position)
    return within


def _property_against_constant(left: Term, holds: Callable[[Any, Any], Any], right: Term) -> Term:
    """The usual comparison, in one closure."""
    name = left.name
    assert name is not None
    constant = _conversion(right.kind, Kind.TEXT)(right.value)
    read = _READERS.get(right.kind)

    def as_text(properties: Mapping[str, str]) -> Any:
        value = properties.get(name)
        return None if value is None else value == constant

    if read is None:
        return _over([left, right], as_text)

    def converted(properties: Mapping[str, str]) -> Any:
        value = properties.get(name)
        return None if value is None else holds(read(value), constant)

    return _over([left, right], converted)


def _conversion(own: Kind, other: Kind) -> _Convert:
    """How a value of one kind is made ready for comparing with the other kind."""
    if own is Kind.TEXT:
        return _READERS.get(other, _unchanged)
    return _java.rank if own in _NUMBERS and Kind.DOUBLE in (own, other) else _unchanged


def _unchanged(value: object) -> object:
    return value


def _unreadable(value: object) -> object:
    raise ValueError(value)
