"""Rows that have been split into fields, but not yet checked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from state.arrays import Array
from state.errors import InputError
from stream.journal import PLACE


@dataclass(frozen=True)
class Fields:
    """Where the fields of one kind of record are found."""

    columns: Mapping[str, str]
    """The column or JSON key of each field."""
    required: tuple[str, ...]
    numbers: tuple[str, ...] = ()
    """The fields that may hold fractions."""
    hint: str = ""
    """What to do about a missing column."""
    attributes: bool = False
    """Whether all other columns are kept too, as the field `attributes`."""

    def others(self, header: Sequence[str], located: Mapping[str, int]) -> dict[str, int]:
        """Find the columns of the attributes."""
        free = (i for i, text in enumerate(header) if text.strip() and i not in located.values())
        return {header[i].strip(): i for i in free}

    def locate(self, header: Sequence[str], source: str) -> dict[str, int]:
        """Find each field's column. Letter case and outer spaces count only to break a tie."""
        found = {}
        for name, column in self.columns.items():
            close = [i for i, text in enumerate(header) if _fold(text) == _fold(column)]
            matches = [i for i in close if header[i] == column] or close
            if len(matches) > 1:
                raise InputError(f"{source} has {len(matches)} columns named {column!r}")
            if matches:
                found[name] = matches[0]
            elif name in self.required or column != name:
                listed = ", ".join(repr(text[:40]) for text in header[:30]) or "none"
                raise InputError(f"{source} has no column {column!r}; it has {listed}{self.hint}")
        return found


@dataclass(frozen=True)
class Parsed:
    columns: Mapping[str, pl.Series]
    """By field, in any type. An absent field is left out."""
    places: pl.DataFrame
    raw: Callable[[list[int]], list[str]]
    """Gives the rows at some indices as they came."""
    problems: Mapping[int, str] = field(default_factory=dict)
    """Why some rows could not be split. Their fields are null."""


def places(origin: str | pl.Series, offset: Array, line: Array | None = None) -> pl.DataFrame:
    if isinstance(origin, str):
        origin = pl.repeat(origin, len(offset), eager=True)
    line = np.zeros(len(offset), np.int32) if line is None else line
    return pl.DataFrame({"origin": origin, "offset": offset, "line": line}, schema=PLACE)


def _fold(name: str) -> str:
    return name.strip().casefold()
