"""The free columns of profiles, outcomes and context, as a map of texts."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import polars as pl

from stream.decode.numbers import NO_NUMBER, numbers
from stream.decode.options import DecimalMark
from stream.decode.texts import as_text, tidy

ATTRIBUTES = pl.Map(pl.String, pl.String)
Rename = Callable[[str], str | None]
"""Gives the name under which an attribute is kept, if it is."""

_PLAIN_DIGITS = r"^[+-]?[0-9A-Za-z]+$"  # These may be codes, such as 007 or 1E5.


def of_columns(
    columns: Mapping[str, pl.Series], rows: int, decimal: DecimalMark | None, rename: Rename
) -> pl.Series:
    """Gather the columns of a table. Blanks are left out."""
    texts = {key: _plain(c, decimal) for name, c in columns.items() if (key := rename(name))}
    if not texts:
        return pl.Series([{}] * rows, dtype=ATTRIBUTES)
    entries = pl.concat_list(pl.struct(key=pl.lit(k), value=text) for k, text in texts.items())
    given = entries.list.filter(pl.element().struct.field("value").is_not_null())
    return pl.select(given.cast(ATTRIBUTES)).to_series()


def of_objects(objects: Sequence[Mapping[str, Any]], rename: Rename) -> pl.Series:
    """Gather the members of JSON objects, those of inner objects under dotted names."""
    texts = [
        {key: text for name, text in _members(row, "") if text and (key := rename(name))}
        for row in objects
    ]
    return pl.Series(texts, dtype=ATTRIBUTES)


def as_columns(attributes: pl.Series) -> list[pl.Series]:
    """Give each attribute a column of its own."""
    names = attributes.map.keys().explode().drop_nulls().unique(maintain_order=True)
    return [attributes.map.get(name).alias(name) for name in names]


def _members(row: Mapping[str, Any], prefix: str) -> list[tuple[str, str]]:
    found = []
    for key, value in row.items():
        name = prefix + _text(key)
        nested = isinstance(value, dict) and name.count(".") < 8
        found += _members(value, f"{name}.") if nested else [(name, _text(value))]
    return found


def _text(value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    text = unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()
    return text.removesuffix(".0") if text.removesuffix(".0").lstrip("-").isdigit() else text


def _plain(column: pl.Series, decimal: DecimalMark | None) -> pl.Series:
    """Undo what spreadsheets do to numbers and truth values."""
    text = tidy(column)
    if column.dtype != pl.String:
        return text
    text = text.replace("#N/A", None)  # A lookup found nothing.
    number = numbers(text, decimal)
    is_missing = text.str.contains(f"{NO_NUMBER}|^nan$")
    # In a column of words, NA may be a region and 1,2 a list.
    if 2 * (len(number) - number.null_count()) > (~is_missing).sum():
        respelled = number.is_finite() & ~text.str.contains(_PLAIN_DIGITS)
        text = as_text(number).zip_with(respelled.fill_null(False), text)
        return text.set(is_missing.fill_null(False), None)
    return text.replace({"TRUE": "true", "True": "true", "FALSE": "false", "False": "false"})
