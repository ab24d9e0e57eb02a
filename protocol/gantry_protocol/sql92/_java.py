"""Text read as a number the way Java does it; anything else raises ValueError."""

import math
import re

INT_LIMIT = 2**31
LONG_LIMIT = 2**63

# Java takes the digits of any script, as long as each is one UTF-16 unit.
_WHOLE = re.compile(r"[+-]?(?:(?=[\0-\uffff])\d)+")
_REAL = re.compile(
    r"""[\0-\ ]*+ (?:
        (?P<word> [+-]? (?:NaN|Infinity) )
        | (?P<decimal> [+-]? (?:\d++\.?\d*+|\.\d++) (?:[eE][+-]?\d++)? ) [fFdD]?
        | (?P<hex> [+-]? 0[xX] (?:[\da-fA-F]++\.?[\da-fA-F]*+|\.[\da-fA-F]++) [pP][+-]?\d++ )
          [fFdD]?
    ) [\0-\ ]*+""",
    re.ASCII | re.VERBOSE,
)


def read_int(text: str, limit: int = INT_LIMIT) -> int:
    if (text.isdigit() and text.isascii()) or _WHOLE.fullmatch(text):
        value = int(text)
        if -limit <= value < limit:
            return value
    raise ValueError(text)


def read_long(text: str) -> int:
    return read_int(text, LONG_LIMIT)


def read_boolean(text: str) -> bool:
    return text.lower() == "true"


def read_double(text: str) -> tuple[float, float]:
    """Return the number's rank."""
    number = _REAL.fullmatch(text)
    if number is None:
        raise ValueError(text)
    if number["hex"] is None:
        return rank(float(number["decimal"] or number["word"]))
    try:
        return rank(float.fromhex(number["hex"]))
    except OverflowError:
        return rank(-math.inf if number["hex"][0] == "-" else math.inf)


def rank(number: float) -> tuple[float, float]:
    """Return a key in Java's order of doubles, where -0.0 is below 0.0 and NaN is above all."""
    return (float(number), math.copysign(1, number)) if number == number else (math.inf, 2)
