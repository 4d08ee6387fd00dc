"""Reading numbers as people write them."""

import polars as pl

from stream.decode.options import DecimalMark

NO_NUMBER = r"(?i)^\s*(?:|-|na|n/a|null|none|\\N)\s*$"
"""How tables say that a number is missing."""
TWO_READINGS = r"^[^\d.,]{0,3}[1-9]\d{0,2}[.,]\d{3}[^\d.,]{0,3}$"
"""The mark in such a number may stand before its fraction or its thousands."""


def numbers(column: pl.Series, decimal: DecimalMark | None) -> pl.Series:
    """Read a column as floats; null where that fails.

    `decimal` decides only what has two readings. Without it `1.234` is a fraction, and `1,234`
    is not read.
    """
    plain = column.cast(pl.Float64, strict=False)
    if column.dtype != pl.String or (decimal != "," and plain.null_count() == column.null_count()):
        return plain
    distinct = column.drop_nulls().unique()
    point, comma = readings(distinct).values()
    found = comma.fill_null(point) if decimal == "," else point.fill_null(comma)
    if decimal is None:
        unsure = (point != comma) & distinct.str.contains(",", literal=True)
        found = found.set(unsure.fill_null(False), None)
    return column.replace_strict(distinct, found, default=None, return_dtype=pl.Float64)


def readings(text: pl.Series) -> dict[DecimalMark, pl.Series]:
    """Read texts with each decimal mark."""
    signed = (
        text.str.normalize("NFKC")
        .str.replace_all(r"\s*\p{Sc}\s*", "")
        .str.strip_chars()
        .str.replace(r"^\((.*)\)$|^−(.*)$|^(.*\d)-$", "-${1}${2}${3}")
    )

    def read(mark: str, other: str) -> pl.Series:
        # Groups of two are Indian lakhs.
        groups = (
            rf"^[+-]?[1-9]\d{{0,2}}(?:[{other} '’]\d{{2,3}})*[{other} '’]\d{{3}}(?:[{mark}]\d*)?$"
        )
        digits = signed.str.replace_all(f"[{other} '’]", "")
        valid = signed.str.contains(groups) | (digits == signed)
        found = digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        return found.set(~valid.fill_null(False), None)

    return {".": read(".", ","), ",": read(",", ".")}
