"""Failures that the person who starts a server can put right."""

import errno
import os
import socket

__all__ = ["SettingError", "StartupError", "cannot_listen"]


class StartupError(Exception):
    """A server cannot start. The message is one line that says what to do."""


class SettingError(StartupError):
    """A setting is unreadable, out of range, or asks for something that Gantry does not do."""


def cannot_listen(host: str, port: int, error: OSError) -> StartupError:
    """Explain why a server could not open a port."""
    if error.errno == errno.EADDRINUSE:
        advice = "the port is in use. Stop the program that holds it, or set another listenPort"
    elif error.errno == errno.EACCES:
        advice = "permission denied. Set listenPort to 1024 or more"
    elif error.errno == errno.EADDRNOTAVAIL or isinstance(error, socket.gaierror):
        advice = "this machine has no such address. Set bindAddress to one that it has, or 0.0.0.0"
    else:
        cause = os.strerror(error.errno) if error.errno else error
        advice = f"{cause}. Check bindAddress and listenPort"
    return StartupError(f"Cannot listen on {host}:{port}: {advice}.")
