"""Settings for delay levels, timers and transactions."""

import re
from typing import ClassVar

from pydantic import field_validator

from gantry_service.settings import Settings

_UNIT_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def _parse_levels(text: str) -> tuple[int, ...]:
    levels = [re.fullmatch(r"([0-9]{1,6})([smhd])", level) for level in text.lower().split()]
    if not 1 <= len(levels) <= 1000 or not all(levels):
        raise ValueError("give 1 to 1000 times parted by spaces, as in 1s 30s 5m 2h 1d")
    return tuple(int(level[1]) * _UNIT_MS[level[2]] for level in levels if level)


class DeferredSettings(Settings):
    UPDATABLE: ClassVar[frozenset[str]] = frozenset()

    message_delay_level: str = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h"
    timer_wheel_enable: bool = True
    recall_message_enable: bool = False
    transaction_time_out: int = 6000
    transaction_check_interval: int = 30_000
    transaction_check_max: int = 15

    @field_validator("message_delay_level")
    @classmethod
    def _check_levels(cls, text: str) -> str:
        _parse_levels(text)
        return " ".join(text.lower().split())

    @property
    def delay_levels_ms(self) -> tuple[int, ...]:
        return _parse_levels(self.message_delay_level)
