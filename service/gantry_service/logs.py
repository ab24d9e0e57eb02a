"""Logging for servers: standard error, one line for each event.

Clients choose topic names, group names and ids, so whatever could forge a line or steer a
terminal is escaped.
"""

import logging
import os
import sys
import time

from gantry_service.errors import SettingError

__all__ = ["configure", "printable"]

_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR")
_MAX_LINE_CHARACTERS = 16_384


def printable(text: str) -> str:
    """Return the text with line breaks and other unprintable characters as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class _OneLineFormatter(logging.Formatter):
    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        seconds = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        return f"{seconds}.{int(record.msecs):03d}Z"

    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        if len(line) > _MAX_LINE_CHARACTERS:
            # Both ends stay: a traceback names its cause last.
            half = _MAX_LINE_CHARACTERS // 2
            line = f"{line[:half]} [{len(line) - 2 * half:,} characters left out] {line[-half:]}"
        return printable(line)


def configure(level: str | None = None) -> None:
    """Send all logging to standard error, from `level` up (else GANTRY_LOG_LEVEL, else INFO)."""
    chosen = level or os.environ.get("GANTRY_LOG_LEVEL") or "INFO"
    if chosen.upper() not in _LEVELS:
        raise SettingError(f"Log level {chosen!r} is not allowed: use one of {', '.join(_LEVELS)}.")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_OneLineFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=chosen.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
