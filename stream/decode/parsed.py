"""Rows that have been split into fields, but not yet checked."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from state.arrays import Array
from state.errors import InputError

MARK = "habitus"
"""A message whose first key is this is in the native form, whatever `[input]` says."""

Raw = Callable[[list[int]], list[str]]
"""Gives the rows at some indices as they came."""


@dataclass(frozen=True)
class Fields:
    """Where the fields of one kind of record are found."""

    columns: Mapping[str, str]
    """The column or dotted path of each field."""
    required: tuple[str, ...]
    """The fields whose columns a table must have."""
    numbers: tuple[str, ...] = ()
    """The fields that may hold fractions."""
    times: tuple[str, ...] = ()
    loose: tuple[str, ...] = ()
    """The fields that may hold any JSON value."""
    envelope: str | None = None
    """The key under which a JSON object may hold a list of records."""
    attributes: bool = False
    """Whether all other columns are kept too."""
    native: "Fields | None" = None
    """The fields of marked messages, where they are not these."""
    section: str = "input"
    """The table of settings that says all this."""

    def header_row(self, rows: Iterable[Sequence[str]]) -> int | None:
        """Find the header below any titles. Failing that, give the likeliest row to complain of."""
        wanted = {fold(column) for column in self.columns.values()}
        needed = {fold(self.columns[name]) for name in self.required}
        ranks = []
        for index, row in enumerate(rows):
            names = set(map(fold, row)) - {""}
            # One name could be the label of a note, such as who exported the file.
            if len(needed) > 1 and needed <= names:
                return index
            if names:
                words = sum(not re.search(r"\d", name) for name in names)
                ranks.append((needed <= names, len(wanted & names), len(row), words, -index))
        return -max(ranks)[-1] if ranks else None

    def locate(self, header: Sequence[str], source: str) -> "Located":
        """Find each field's column. Letter case and spaces count only to break a tie."""
        found = {}
        for name, column in self.columns.items():
            close = [i for i, text in enumerate(header) if fold(text) == fold(column)]
            matches = [i for i in close if header[i] == column] or close
            if len(matches) > 1:
                raise InputError(f"{source} has {len(matches)} columns named {column!r}")
            if matches:
                found[name] = matches[0]
            elif name in self.required:
                raise InputError(f"{source} has no column {column!r}; {self.advice(header)}")
        free = [
            (unicodedata.normalize("NFC", text.strip()), index)
            for index, text in enumerate(header)
            if self.attributes and text.strip() and index not in found.values()
        ]
        for column, count in Counter(name for name, _ in free).items():
            if count > 1:
                raise InputError(f"{source} has {count} columns named {column!r}")
        return Located(found, dict(free))

    def advice(self, names: Sequence[str]) -> str:
        """Say what a source has, and what to do, when it lacks a field."""
        found = ", ".join(repr(text[:40]) for text in names[:30]) or "none"
        return f"it has {found}; name yours under [{self.section}] in the settings"


@dataclass(frozen=True)
class Parsed:
    columns: Mapping[str, pl.Series]
    """By field, in any type. An absent field is left out."""
    places: pl.DataFrame
    raw: Raw
    problems: Mapping[int, str] = field(default_factory=dict)
    """Why some rows could not be split. Their fields are null."""
    free: Mapping[str, pl.Series] | Sequence[Mapping[str, Any]] = ()
    """The attributes: a table's other columns, or each JSON object's other members."""
    tabular: bool = False
    """Whether the rows are a table's, which a spreadsheet may have spelled its own way."""
    marked: "Parsed | None" = None
    """The messages in the native form, which are not among these rows."""


@dataclass(frozen=True)
class Located:
    """The index of each field's column, and of each attribute's."""

    fields: Mapping[str, int]
    free: Mapping[str, int]

    def parsed(
        self,
        column: Callable[[int], pl.Series],
        where: pl.DataFrame,
        raw: Raw,
        problems: Mapping[int, str] | None = None,
    ) -> Parsed:
        columns = {name: column(index) for name, index in self.fields.items()}
        free = {name: column(index) for name, index in self.free.items()}
        return Parsed(columns, where, raw, problems or {}, free, tabular=True)


def places(origin: str | pl.Series, offset: Array, line: Array | None = None) -> pl.DataFrame:
    """Make the columns of `stream.journal.PLACE`."""
    if isinstance(origin, str):
        origin = repeated(origin.encode(errors="backslashreplace").decode(), len(offset))
    line = np.zeros(len(offset)) if line is None else line
    numbers = pl.Series("offset", offset.astype(np.int64)), pl.Series("line", line.astype(np.int32))
    return pl.DataFrame([origin.cast(pl.String).alias("origin"), *numbers])


def repeated(text: str | None, length: int) -> pl.Series:
    return pl.Series([text], dtype=pl.String).new_from_index(0, length)


def path_keys(path: str) -> list[str]:
    """Split a dotted path. A key that has dots of its own stands in double quotes."""
    return next(csv.reader([path.replace("\n", " ")], delimiter="."))


def fold(name: str) -> str:
    """Reduce a column's name to what its other spellings share."""
    return re.sub(r'[\s_"\ufeff-]+', "", unicodedata.normalize("NFKC", name)).casefold()
