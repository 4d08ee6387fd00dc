"""The `[friendship]` table of the settings."""

import math
from typing import Literal

from operators.days import DAY_US
from operators.settings import Duration, Section


class Options(Section, frozen=True):
    types: tuple[str, ...] | None = None
    """By default, every event that has an object."""
    window: Duration = Duration("10m")
    horizon: Duration = Duration("126d")
    threshold: float | Literal["auto"] = "auto"
    once_per_day: bool = True

    def __post_init__(self) -> None:
        if self.window.us > DAY_US:
            raise ValueError(f"window: expected at most 1d, got {self.window}")
        if self.horizon.us < DAY_US:
            raise ValueError(f"horizon: expected at least 1d, got {self.horizon}")
        if self.threshold != "auto" and not 0 < self.threshold < math.inf:
            raise ValueError(
                f'threshold: expected "auto" or a number above 0, got {self.threshold}'
            )
