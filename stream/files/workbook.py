"""Reading a sheet of a workbook."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import IO

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from state.errors import InputError
from stream.decode.options import Spelling
from stream.decode.parsed import Fields, Parsed, places
from stream.decode.texts import value_text
from stream.files.csv import HEADER_ROWS

_ROWS_PER_CHUNK = 50_000
_Rows = list[tuple[int, list[str]]]
"""Each row's number, and its cells."""


def parse_workbook(
    file: IO[bytes], name: str, fields: Fields, spelling: Spelling
) -> Iterator[Parsed]:
    """Parse the chosen sheet, or the only visible one that has the columns."""
    try:
        book = CalamineWorkbook.from_filelike(file)
        if spelling.sheet and spelling.sheet not in book.sheet_names:
            raise InputError(f"{name} has no sheet {spelling.sheet!r}; it has {book.sheet_names}")
        visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        tables, errors = {}, []
        for sheet in [spelling.sheet] if spelling.sheet else visible:
            chunks = _sheet(book, sheet, name, fields, spelling)
            try:
                if first := list(islice(chunks, 1)):
                    tables[sheet] = chain(first, chunks)
            except InputError as error:
                errors.append(error)
    except CalamineError as error:
        raise InputError(f"cannot read {name} as a workbook: {error}") from error
    if len(tables) > 1:
        raise InputError(f"{name} has tables in the sheets {[*tables]}; set {fields.section}.sheet")
    if errors and not tables:
        raise errors[0]
    return chain(*tables.values())


def _sheet(
    book: CalamineWorkbook, sheet: str, name: str, fields: Fields, spelling: Spelling
) -> Iterator[Parsed]:
    content = book.get_sheet_by_name(sheet, load_merged_cells=False)
    if not content.height:
        return
    texts = ([*map(_text, row)] for row in content.iter_rows(preserve_errors=True))
    rows = ((number, row) for number, row in enumerate(texts, 1) if "".join(row).strip())
    if not (top := list(islice(rows, HEADER_ROWS))):
        return
    if spelling.columns:
        header, skipped = list(spelling.columns[: content.width]), 0
    else:
        skipped = 1 + (fields.header_row(row for _, row in top) or 0)
        header = top[skipped - 1][1]
    located = fields.locate(header, name)
    remaining = chain(top[skipped:], rows)
    while chunk := list(islice(remaining, _ROWS_PER_CHUNK)):
        where = places(f"{name} row", np.array([number for number, _ in chunk]))
        yield located.parsed(partial(_column, chunk), where, partial(_raw, chunk))


def _text(cell: object) -> str:
    """Spell an error as a CSV export does, such as `#DIV/0!`."""
    return cell.value if isinstance(cell, CellError) else value_text(cell) or ""


def _column(rows: _Rows, index: int) -> pl.Series:
    return pl.Series([row[index] or None for _, row in rows], dtype=pl.String)


def _raw(rows: _Rows, indices: list[int]) -> list[str]:
    return ["\t".join(rows[index][1]) for index in indices]
