"""Columns of ids, which are always text."""

import numpy as np
import polars as pl

from state.arrays import Array, digests


def as_text(column: pl.Series) -> pl.Series:
    """Spell any column as text, with null for blanks. 42, 42.0 and "42" all give "42"."""
    text = column.cast(pl.String)
    if column.dtype.is_float():  # As pandas saves integers that have gaps.
        whole = column.cast(pl.Int64, strict=False)
        text = whole.cast(pl.String).zip_with((whole == column).fill_null(False), text)
        return text.set(column.is_nan(), None)
    blank = text.str.strip_chars() == ""
    return text.set(blank, None) if blank.any() else text


def rounded_ids(column: pl.Series) -> pl.Series:
    """Mark floats so large that they may have been another id."""
    return column.abs().fill_nan(None).ge(2**53 if column.dtype == pl.Float64 else 2**24)


def text_keys(column: pl.Series) -> Array:
    """Hash texts as `Names` does, with 0 for null."""
    keys = np.zeros(len(column), np.uint64)
    keys[column.is_not_null().to_numpy()] = digests(column.drop_nulls().cast(pl.Binary).to_list())
    return keys
