"""Splitting CSV into fields. A bad row costs only itself, even if it leaves a quote open."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from operator import itemgetter
from typing import TextIO

import numpy as np
import polars as pl

from state.errors import InputError
from stream.decode.attributes import of_columns
from stream.decode.parsed import Fields, Parsed, places

_LINES_PER_CHUNK = 50_000
_LONGEST_ROW_LINES = 1000
_UNDECODED = re.compile("[\udc80-\udcff]")
_ENCODING_HINT = "set input.encoding to the file's, such as cp1252, gbk or utf-16"


def parse_csv(file: TextIO, name: str, fields: Fields) -> Iterator[Parsed]:
    """Parse a file opened with `newline=""` and `errors="surrogateescape"`."""
    numbered = enumerate(file, start=1)
    first_line, heading = next(((n, line) for n, line in numbered if line.strip()), (0, ""))
    if not heading:
        return
    if _UNDECODED.search(heading):
        raise InputError(f"{name} is not {file.encoding} text; {_ENCODING_HINT}")
    heading = heading.removeprefix("\ufeff")
    try:
        delimiter = csv.Sniffer().sniff(heading, ",;\t|").delimiter
        header = next(csv.reader([heading], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        delimiter, header = ",", [heading.strip()]
    located = fields.locate(header, name)

    lines: list[str] = []
    while lines := lines + list(islice(file, _LINES_PER_CHUNK)):
        # A row that begins near the end of a full chunk may go on in the next one.
        stop = len(lines) - (_LONGEST_ROW_LINES if len(lines) >= _LINES_PER_CHUNK else 0)
        chunk = _Chunk(lines, stop, delimiter, len(header))
        parsed = chunk.parsed(located, f"{name} line", first_line + 1)
        if fields.attributes:
            free = chunk.parsed(fields.others(header, located), "", 0).columns
            attributes = of_columns(free, len(parsed.places))
            parsed = replace(parsed, columns={**parsed.columns, "attributes": attributes})
        yield parsed
        first_line, lines = first_line + chunk.taken, lines[chunk.taken :]


class _Chunk:
    """The rows that begin in the first `stop` lines."""

    def __init__(self, lines: list[str], stop: int, delimiter: str, width: int) -> None:
        self._lines, self._width = lines, width
        self._rows: list[list[str]] = []
        self._spans: list[tuple[int, int]] = []
        self._problems: dict[int, str] = {}
        self.taken = 0
        while self.taken < stop:
            self._read_until_bad_row(stop, delimiter)
        if _UNDECODED.search("".join(lines)):
            for index, span in enumerate(self._spans):
                if _UNDECODED.search("".join(lines[slice(*span)])):
                    self._rows[index] = [""] * width
                    self._problems[index] = f"bad encoding: {_ENCODING_HINT}"

    def parsed(self, located: dict[str, int], origin: str, first_line: int) -> Parsed:
        def raw(indices: list[int]) -> list[str]:
            texts = ("".join(self._lines[slice(*self._spans[index])]) for index in indices)
            data = (text.rstrip("\r\n").encode(errors="surrogateescape") for text in texts)
            return [row.decode(errors="backslashreplace") for row in data]

        columns = {
            name: pl.Series(
                list(map(itemgetter(at), self._rows)), dtype=pl.String
            ).str.strip_chars()
            for name, at in located.items()
        }
        starts = np.fromiter(chain.from_iterable(self._spans), np.int64)[::2]
        return Parsed(columns, places(origin, starts + first_line), raw, self._problems)

    def _read_until_bad_row(self, stop: int, delimiter: str) -> None:
        begin = self.taken
        remaining = map(self._lines.__getitem__, range(begin, len(self._lines)))
        reader = csv.reader(remaining, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                end = begin + reader.line_num
                if any(row):
                    if len(row) < self._width or any(row[self._width :]):
                        raise csv.Error(f"{len(row)} fields where the header has {self._width}")
                    self._rows.append(row)
                    self._spans.append((self.taken, end))
                self.taken = end
                if end >= stop:
                    return
        except csv.Error as error:
            # Only the row's first line is given up: the others may be rows of their own.
            self._problems[len(self._rows)] = f"bad row: {error}"
            self._rows.append([""] * self._width)
            self._spans.append((self.taken, self.taken + 1))
            self.taken += 1
