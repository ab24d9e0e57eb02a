"""What can be wrong with bytes from a peer or a file, and with a request."""

_MAX_QUOTED_CHARACTERS = 160


class MalformedFrame(ValueError):
    """The byte stream cannot be followed any further; its connection must close."""


class FrameTooLarge(ValueError):
    """A command does not fit in one frame."""


class MalformedData(ValueError):
    """A body, record, batch or expression cannot be decoded."""


class RequestError(Exception):
    """A request is refused with this response code and remark; the connection goes on."""

    def __init__(self, code: int, remark: str) -> None:
        super().__init__(code, remark)
        self.code = code
        self.remark = remark

    def __str__(self) -> str:
        return self.remark


def quoted(value: object) -> str:
    """Show a peer's value in a message: escaped, and cut to a bounded length."""
    text = repr(value)
    return text if len(text) <= _MAX_QUOTED_CHARACTERS else text[:_MAX_QUOTED_CHARACTERS] + "…"
