"""The `rejected` output: one record for each input that was not applied."""

from collections import Counter

import polars as pl

from operators.base import Schema, records
from stream.decode.texts import text_keys
from stream.journal import PLACE

SCHEMA: Schema = {
    "id": pl.String,
    "version": pl.Int64,
    "reason": pl.String,
    "source": pl.String,
    "raw": pl.String,
}
RAW_CHARACTERS = 65_536
"""Longer input is cut, so that its rejection can always be published."""


def rejections(rows: pl.DataFrame, reason: pl.Expr, raw: pl.Series) -> pl.DataFrame:
    """Reject rows that have a `PLACE`. A reason is a kind, then perhaps a colon and details."""
    return rows.with_columns(reason=reason, raw=raw.str.head(RAW_CHARACTERS)).select(
        *PLACE, "reason", "raw"
    )


def sources(rows: pl.DataFrame) -> pl.Series:
    """Spell each row's `PLACE`."""
    line = pl.when(pl.col("line") > 0).then(pl.format("line {}", "line"))
    spelled = pl.concat_str("origin", "offset", line, separator=" ", ignore_nulls=True)
    return rows.select(spelled).to_series()


def rejected_records(rejected: pl.DataFrame) -> pl.DataFrame:
    # Tonight's export may have last night's name, so the place alone is no id.
    return records(
        SCHEMA,
        id=pl.format("{}/{}", "raw_key", "source"),
        raw_key=text_keys(rejected["raw"]),
        version=1,
        reason=rejected["reason"],
        source=sources(rejected),
        raw=rejected["raw"],
    )


def count_reasons(rejected: pl.DataFrame) -> Counter[str]:
    kinds = rejected["reason"].str.split(":").list.first()
    return Counter(dict(kinds.value_counts().iter_rows()))
