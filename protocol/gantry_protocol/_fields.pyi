from gantry_protocol._frames import Command

def text_field(command: Command, name: str) -> str:
    """Return a field that the request must have."""

def int_field(
    command: Command, name: str, default: int | None = None, *, low: int = ..., high: int = ...
) -> int:
    """Return a 32-bit field, or one within the bounds. It is required unless it has a default."""

def long_field(command: Command, name: str, default: int | None = None) -> int: ...
