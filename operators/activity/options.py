"""The `[activity]` table of the settings."""

import math
from typing import Annotated, Literal

import msgspec

from operators.settings import Section

Model = Literal["mfsgp", "sgp", "pgp"]


class Options(Section, frozen=True):
    types: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] | None = None
    """The types that make a day active. By default, every type."""
    min_value: float | None = None
    """What the values of the day's events of those types must add up to."""
    model: Model = "mfsgp"
    """SGP does without the daily features, and PGP without friends as well."""
    nowcast_hours: tuple[Annotated[int, msgspec.Meta(ge=1, le=23)], ...] = (12,)

    def __post_init__(self) -> None:
        if self.min_value is not None and not math.isfinite(self.min_value):
            raise ValueError(f"min_value: expected a finite number, got {self.min_value}")
