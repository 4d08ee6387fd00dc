"""The free columns of profiles, outcomes and context, as a map of texts."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import polars as pl

from stream.decode.texts import as_text

ATTRIBUTES = pl.Map(pl.String, pl.String)


def of_columns(columns: Mapping[str, pl.Series], rows: int) -> pl.Series:
    """Gather the columns of a table. Blanks are left out."""
    if not columns:
        return pl.Series([{}] * rows, dtype=ATTRIBUTES)
    entries = pl.concat_list(
        pl.struct(key=pl.lit(name), value=as_text(column)) for name, column in columns.items()
    )
    given = entries.list.filter(pl.element().struct.field("value").is_not_null())
    return pl.select(given.cast(ATTRIBUTES)).to_series()


def of_objects(objects: Sequence[Mapping[str, Any]]) -> pl.Series:
    """Gather the members of JSON objects. Blanks are left out."""
    texts = ({key.strip(): _text(value) for key, value in row.items()} for row in objects)
    return pl.Series([{k: v for k, v in row.items() if v} for row in texts], dtype=ATTRIBUTES)


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return msgspec.json.encode(value).decode().removesuffix(".0")
