"""The `[rate]` settings."""

from typing import Annotated, Literal

import msgspec

from operators.settings import Section

Structure = Literal["expert", "learned"]
Bins = Literal["quantile", "paper"]


class Options(Section, frozen=True):
    structure: Structure = "expert"
    bins: Bins = "quantile"
    overdue_after: Annotated[float, msgspec.Meta(ge=0.5, le=0.999)] = 0.9
    """The quantile of the next gap that a silence must outlast."""
