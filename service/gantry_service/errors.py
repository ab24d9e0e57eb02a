"""Failures that the person who starts a server can put right."""

__all__ = ["SettingError", "StartupError"]


class StartupError(Exception):
    """A server cannot start. The message is one line that says what to do."""


class SettingError(StartupError):
    """A setting is unreadable, out of range, or asks for something that Gantry does not do."""
