"""Splitting CSV into fields. A bad row costs only itself, even if it leaves a quote open."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from typing import TYPE_CHECKING, TextIO

import numpy as np
import polars as pl

from state.arrays import Array
from state.errors import InputError
from stream.decode.options import Spelling
from stream.decode.parsed import Fields, Located, Parsed, places

if TYPE_CHECKING:
    from _csv import Reader

HEADER_ROWS = 30
"""How far down the header may be."""

_LINES_PER_CHUNK = 50_000
_LONGEST_ROW_LINES = 1000
_UNDECODED = re.compile("[\udc80-\udcff]")


def parse_csv(file: TextIO, name: str, fields: Fields, spelling: Spelling) -> Iterator[Parsed]:
    """Parse a file opened with `newline=""` and `errors="surrogateescape"`."""
    hint = f"set {fields.section}.encoding to the file's, such as cp1252, gbk or utf-16"
    lines = list(islice(file, HEADER_ROWS))
    if not "".join(lines).strip("\ufeff \r\n"):
        return
    lines[0] = lines[0].removeprefix("\ufeff")
    if spelling.columns:
        header, skipped = list(spelling.columns), 0
        delimiter = spelling.delimiter or _delimiter(next(filter(str.strip, lines)))
    else:
        skipped = 1 + (fields.header_row(_cells(line, spelling.delimiter) for line in lines) or 0)
        heading = lines[skipped - 1]
        if _UNDECODED.search(heading) or "\0" in heading:
            raise InputError(f"{name} is not {file.encoding} text; {hint}")
        delimiter = spelling.delimiter or _delimiter(heading)
        header = _cells(heading, delimiter)
    located = fields.locate(header, name)

    lines = lines[skipped:]
    while lines := lines + list(islice(file, _LINES_PER_CHUNK)):
        chunk = _Chunk(lines, delimiter, header, hint)
        yield chunk.parsed(located, f"{name} line", skipped + 1)
        skipped, lines = skipped + chunk.taken, lines[chunk.taken :]


def _delimiter(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", "|", ","]  # Beside any of the others, a comma is text.
    try:
        return sniffer.sniff(line[:4096], "\t;|,").delimiter
    except csv.Error:
        return ","


def _cells(line: str, delimiter: str | None) -> list[str]:
    with suppress(csv.Error):
        reader = csv.reader([line], delimiter=delimiter or _delimiter(line), skipinitialspace=True)
        return next(reader, [])
    return []


class _Chunk:
    """The rows of the first `taken` lines."""

    def __init__(self, lines: list[str], delimiter: str, header: list[str], hint: str) -> None:
        self._lines, self._delimiter, self._width = lines, delimiter, len(header)
        self._named = len(header) - next((i for i, n in enumerate(reversed(header)) if n), 0)
        self._rows: list[tuple[str, ...]] = []
        self._problems: dict[int, str] = {}
        self.taken = 0
        if self._read_regular_rows():
            self._spans: Array = np.arange(len(lines))[:, None] + [0, 1]
        else:
            # A row that begins near the end of a full chunk may go on in the next one.
            stop = len(lines) - (_LONGEST_ROW_LINES if len(lines) >= _LINES_PER_CHUNK else 0)
            spans = chain.from_iterable(self._read_any_rows(stop))
            self._spans = np.fromiter(spans, np.int64).reshape(-1, 2)
        try:
            "".join(lines).encode()
        except UnicodeEncodeError:
            for index, (start, end) in enumerate(self._spans.tolist()):
                if _UNDECODED.search("".join(lines[start:end])):
                    self._rows[index] = ("",) * self._width
                    self._problems[index] = f"bad encoding: {hint}"

    def parsed(self, located: Located, origin: str, first_line: int) -> Parsed:
        def raw(indices: list[int]) -> list[str]:
            texts = ("".join(self._lines[slice(*self._spans[index])]) for index in indices)
            data = (text.rstrip("\r\n").encode(errors="surrogateescape") for text in texts)
            return [row.decode(errors="backslashreplace") for row in data]

        def column(index: int) -> pl.Series:
            return pl.Series(list(map(itemgetter(index), self._rows)), dtype=pl.String)

        where = places(origin, self._spans[:, 0] + first_line)
        return located.parsed(column, where, raw, self._problems)

    def _reader(self) -> "Reader":
        remaining = map(self._lines.__getitem__, range(self.taken, len(self._lines)))
        return csv.reader(remaining, delimiter=self._delimiter, skipinitialspace=True, strict=True)

    def _read_regular_rows(self) -> bool:
        """Take all the lines at once, if each is one full row."""
        with suppress(csv.Error):
            rows = list(map(tuple, self._reader()))  # The garbage collector lets tuples be.
            full = set(map(len, rows)) == {self._width} and all(map(any, rows))
            if full and len(rows) == len(self._lines):
                self._rows, self.taken = rows, len(rows)
        return bool(self.taken)

    def _read_any_rows(self, stop: int) -> Iterator[tuple[int, int]]:
        """Take the rows that begin before `stop`, and yield the lines that each spans."""
        while self.taken < stop:
            begin, reader = self.taken, self._reader()
            try:
                while self.taken < stop:
                    row, end = next(reader), begin + reader.line_num
                    if "".join(row).strip():
                        if len(row) < self._named or any(row[self._width :]):
                            raise csv.Error(f"{len(row)} fields where the header has {self._width}")
                        self._rows.append((*row, *[""] * (self._width - len(row))))
                        yield self.taken, end
                    self.taken = end
            except csv.Error as error:
                # Only the row's first line is given up: the others may be rows of their own.
                self._problems[len(self._rows)] = f"bad row: {error}"
                self._rows.append(("",) * self._width)
                yield self.taken, self.taken + 1
                self.taken += 1
