"""Commands, their frames, and checked access to their header fields."""

from gantry_protocol._frames import MAX_FRAME_BYTES, Command, decode_frame
from gantry_protocol.codes import ResponseCode
from gantry_protocol.errors import RequestError, quoted

__all__ = [
    "INT32_MAX",
    "INT64_MAX",
    "MAX_FRAME_BYTES",
    "ONE_WAY_FLAG",
    "Command",
    "bool_field",
    "decode_frame",
    "int_field",
    "long_field",
    "text_field",
]

ONE_WAY_FLAG = 2
INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1


def text_field(command: Command, name: str) -> str:
    """Return a field that the request must have."""
    value: str | None = command.fields.get(name)
    if value is None:
        raise RequestError(
            ResponseCode.SYSTEM_ERROR, f"Request {command.code} lacks the header field {name}."
        )
    return value


def int_field(
    command: Command,
    name: str,
    default: int | None = None,
    *,
    low: int = -INT32_MAX - 1,
    high: int = INT32_MAX,
) -> int:
    """Return an integer field, which is required unless it has a default."""
    text: str | None = command.fields.get(name)
    if not text:
        if default is not None:
            return default
        text = text_field(command, name)
    # int() alone would also take spaces, underscores and other scripts' digits.
    if len(text) <= 20 and text.isascii() and text.removeprefix("-").isdigit():
        value = int(text)
        if low <= value <= high:
            return value
    raise RequestError(
        ResponseCode.SYSTEM_ERROR,
        f"Header field {name} is {quoted(text)}; it must be a whole number from {low} to {high}.",
    )


def long_field(command: Command, name: str, default: int | None = None) -> int:
    return int_field(command, name, default, low=-INT64_MAX - 1, high=INT64_MAX)


def bool_field(command: Command, name: str, default: bool = False) -> bool:
    """Return a boolean field. The C++ client 1.2.4 writes them as 1 and 0."""
    text: str | None = command.fields.get(name)
    return default if text is None else text.lower() in ("true", "1")
