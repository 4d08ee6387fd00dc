"""What a report is made of. The terminal shows its text and tables; the page adds the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

LEAST_IN_BIN = 20
"""A calibration curve leaves out bins with fewer predictions, which show only noise."""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    own_row: str = ""
    """The first cell of the row that Habitus runs with these settings."""


@dataclass(frozen=True)
class Line:
    label: str
    x: Sequence[Any]
    y: Sequence[float]
    style: Literal["curve", "guide", "bars"] = "curve"


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    logarithmic: bool = False


@dataclass(frozen=True)
class Confusion:
    """Counts by true class (rows) and predicted class (columns)."""

    title: str
    classes: Sequence[str]
    counts: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Section:
    """One model. With too little data, `verdict` says what is missing and the rest is empty."""

    title: str
    verdict: str
    headline: str = ""
    """The one figure to remember, which `caption` explains."""
    caption: str = ""
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    confusions: Sequence[Confusion] = ()
