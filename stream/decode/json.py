"""Splitting JSON documents into fields. A bad document costs only itself."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import polars as pl

from state.arrays import Array
from stream.decode.attributes import of_objects
from stream.decode.parsed import Fields, Parsed, places


class JsonParser:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        # Two fields may share a key, and a key need not be a Python name.
        self._attributes = {key: name for name, key in fields.columns.items()}
        self._row = msgspec.defstruct(
            "Row",
            [
                (
                    name,
                    str | int | float | None if name in fields.numbers else str | int | None,
                    None,
                )
                for name in self._attributes.values()
            ],
            rename={name: key for key, name in self._attributes.items()},
            gc=False,
        )
        self._decode = msgspec.json.Decoder(self._row, strict=False).decode

    def lines(self, lines: Sequence[bytes], origin: str, first_line: int) -> Parsed:
        """Parse lines of a file. Blank ones are no input."""
        numbers = np.arange(first_line, first_line + len(lines))
        if any(map(bytes.isspace, lines)):
            numbers = numbers[[not line.isspace() for line in lines]]
            lines = [line for line in lines if not line.isspace()]
        return self._parsed(lines, *self._rows(lines), places(origin, numbers))

    def messages(self, values: Sequence[bytes], origin: pl.Series, offsets: Array) -> Parsed:
        """Parse messages that each hold one document, or many as JSON Lines."""
        rows, problems = self._rows(values)
        several = {index for index in problems if b"\n" in values[index].strip()}
        if not several:
            return self._parsed(values, rows, problems, places(origin, offsets))
        pieces = [
            (index, number, piece)
            for index, value in enumerate(values)
            for number, piece in (
                enumerate(value.split(b"\n"), start=1) if index in several else [(0, value)]
            )
            if number == 0 or piece.strip()
        ]
        indices, numbers, lines = map(list, zip(*pieces, strict=True))
        where = places(origin.gather(indices), offsets[indices], np.array(numbers))
        return self._parsed(lines, *self._rows(lines), where)

    def _rows(self, documents: Sequence[bytes]) -> tuple[list[Any], dict[int, str]]:
        rows: list[Any] = []
        problems = {}
        remaining = iter(documents)
        while len(rows) < len(documents):
            try:
                rows.extend(map(self._decode, remaining))  # Keeps the rows before a bad one.
            except (ValueError, RecursionError) as error:
                problems[len(rows)] = _reason(error, documents[len(rows)])
                rows.append(self._row())
        return rows, problems

    def _parsed(
        self,
        documents: Sequence[bytes],
        rows: list[Any],
        problems: dict[int, str],
        where: pl.DataFrame,
    ) -> Parsed:
        def raw(indices: list[int]) -> list[str]:
            return [documents[i].rstrip(b"\r\n").decode(errors="backslashreplace") for i in indices]

        columns = {
            name: _column(list(map(attrgetter(self._attributes[key]), rows)), name, self._fields)
            for name, key in self._fields.columns.items()
        }
        if self._fields.attributes:
            whole = (
                {} if i in problems else msgspec.json.decode(d) for i, d in enumerate(documents)
            )
            free = [{k: v for k, v in row.items() if k not in self._attributes} for row in whole]
            columns["attributes"] = of_objects(free)
        return Parsed(columns, where, raw, problems)


def _column(values: list[Any], name: str, fields: Fields) -> pl.Series:
    for dtype in (pl.String, pl.Float64 if name in fields.numbers else pl.Int64):
        try:
            return pl.Series(values, dtype=dtype)
        except (TypeError, OverflowError):
            continue
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)


def _reason(error: Exception, document: bytes) -> str:
    if not document.strip():
        return "empty message"
    if isinstance(error, msgspec.ValidationError):
        return f"wrong JSON type: {error}"
    if isinstance(error, UnicodeDecodeError):
        return "bad encoding: the text is not UTF-8"
    return f"not JSON: {'nested too deeply' if isinstance(error, RecursionError) else error}"
