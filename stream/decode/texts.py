"""Columns of ids and labels, which are always text."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
import polars as pl

from state.arrays import Array
from state.errors import InputError
from state.packed import Packed, stacked

_CELL_ERROR = (
    r"^#(?:N/A|NAME\?|GETTING_DATA|#{3,}"
    r"|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|PYTHON|ERROR)!)$"
)
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def as_text(column: pl.Series) -> pl.Series:
    """Spell any column as text. 42, 42.0 and "42" all give "42"."""
    text = column.cast(pl.String)
    if column.dtype.is_float():  # As pandas saves integers that have gaps.
        whole = column.cast(pl.Int64, strict=False)
        text = whole.cast(pl.String).zip_with((whole == column).fill_null(False), text)
        return text.set(column.is_nan(), None)
    if column.dtype == pl.Decimal:  # As warehouses export them: 42.000000000.
        return text.str.replace(r"\.0*$|(\.\d*?[1-9])0+$", "${1}")
    return text


def tidied(columns: Mapping[str, pl.Series]) -> tuple[dict[str, pl.Series], int]:
    """Spell columns as text with composed accents, plain inner spaces only, and null for blanks.

    Also returns the size of the longest text, in bytes.
    """
    texts = {name: as_text(column) for name, column in columns.items()}
    filled = [name for name, text in texts.items() if text.null_count() < len(text)]
    if not filled:
        return texts, 0
    joined = stacked(texts[name] for name in filled).str.strip_chars()
    sizes = joined.str.len_bytes()
    if not sizes.equals(joined.str.len_chars()):
        joined = joined.str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True)
    if sizes.min() == 0:
        joined = joined.set(sizes == 0, None)
    rows = len(joined) // len(filled)
    texts |= {name: joined.slice(index * rows, rows) for index, name in enumerate(filled)}
    return texts, int(sizes.max())  # type: ignore[arg-type]


def tidy(column: pl.Series) -> pl.Series:
    return tidied({"": column})[0][""]


def value_text(value: Any) -> str | None:
    """Spell a typed value, such as a spreadsheet's cell, so that it can be read in one way only."""
    if value is None or isinstance(value, str):
        return value
    if not isinstance(value, float):
        return msgspec.json.encode(value).decode().strip('"')
    if abs(value) >= 1e15:  # Spreadsheets keep fifteen digits, so this is no id.
        return f"{value:.15E}"
    text = repr(value).removesuffix(".0")
    return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text


def rounded_ids(column: pl.Series) -> pl.Series:
    """Mark numbers that have lost digits, and so may have been another id."""
    if column.dtype.is_float():
        return column.abs().fill_nan(None).ge(2**53 if column.dtype == pl.Float64 else 2**24)
    return column.cast(pl.String).str.contains(r"^\d(?:[.,]\d+)?[Ee]\+\d\d$")


def cell_errors(text: pl.Series) -> pl.Series:
    """Mark what a spreadsheet shows where a formula has failed, such as `#N/A`."""
    likely = text.str.starts_with("#")  # Far quicker, and in most columns the whole answer.
    return text.str.contains(_CELL_ERROR) if likely.any() else likely


def text_keys(column: pl.Series) -> Array:
    """Hash texts as `Names` does, with 0 for null."""
    return Packed.of_column(column).keys()


def spelled_id(user: str) -> str:
    """Spell an id that someone typed as the ids of events are spelled."""
    spelled = tidy(pl.Series([user]))[0] if user.encode(errors="replace").decode() == user else None
    if spelled is None:
        raise InputError(f"{user!r} is no id: expected UTF-8 text that is not blank")
    return str(spelled)
