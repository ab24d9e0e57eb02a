"""Commands, their frames, and checked access to their header fields."""

from gantry_protocol._fields import int_field, long_field, text_field
from gantry_protocol._frames import MAX_FRAME_BYTES, Command, decode_frame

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


def bool_field(command: Command, name: str, default: bool = False) -> bool:
    """Return a boolean field. The C++ client 1.2.4 writes them as 1 and 0."""
    text: str | None = command.fields.get(name)
    return default if text is None else text.lower() in ("true", "1")
