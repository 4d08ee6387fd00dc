"""Reading Parquet files and data frames, whose columns have types."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePath
from urllib.parse import unquote

import msgspec
import numpy as np
import polars as pl

from state.errors import InputError
from stream.decode.parsed import Fields, Parsed, places

# Otherwise polars panics at a column whose zone is an offset such as +05:30, as pandas saves it.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

_CHUNK_ROWS = 100_000
_SPARK_SCHEMA = "org.apache.spark.sql.parquet.row.metadata"
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PANDAS_ROW_NUMBERS = "__index_level_0__"


def scan_parquet(content: Path | bytes, name: str) -> pl.LazyFrame:
    """Scan a file, with what its writer kept outside the columns."""
    table = pl.scan_parquet(content, glob=False)
    schema = table.collect_schema()
    # A partitioned data set has folders such as `type=gate`. Polars would read `007` there as 7.
    folders = (part.partition("=") for part in PurePath(name).parent.parts)
    partitions = {
        key: pl.lit(None if text == _NO_PARTITION else unquote(text), pl.String)
        for key, equals, text in folders
        if equals and key not in schema
    }
    # Spark's instants are in UTC, but its default type for them, INT96, cannot say so.
    spark = msgspec.json.decode(pl.read_parquet_metadata(content).get(_SPARK_SCHEMA, "{}"))
    instants = [field["name"] for field in spark.get("fields", ()) if field["type"] == "timestamp"]
    in_utc = pl.selectors.by_name(instants).dt.replace_time_zone("UTC")
    return table.with_columns(in_utc, **partitions)


def parse_table(table: pl.LazyFrame, name: str, fields: Fields) -> Iterator[tuple[Parsed, float]]:
    """Yield each chunk, with the share of the table that has been read."""
    while any(dtype == pl.Struct for dtype in table.collect_schema().dtypes()):
        table = table.unnest(pl.selectors.struct(), separator=".")
    if _PANDAS_ROW_NUMBERS not in fields.columns.values():
        table = table.drop(_PANDAS_ROW_NUMBERS, strict=False)
    located = fields.locate(table.collect_schema().names(), name)
    total, done = table.select(pl.len()).collect().item(), 0
    for rows in table.collect_batches(chunk_size=_CHUNK_ROWS):
        where = places(f"{name} row", np.arange(done, done + len(rows)) + 1)
        done += len(rows)
        parsed = located.parsed(partial(_column, rows, name), where, partial(_as_json, rows))
        yield parsed, done / max(total, 1)


def _column(rows: pl.DataFrame, name: str, index: int) -> pl.Series:
    """Return a column as text, numbers, truth values or times, however it was stored."""
    column = rows.to_series(index)
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Duration):
        raise InputError(f"{name}: column {column.name!r} holds {column.dtype}")
    if column.dtype not in (pl.Categorical, pl.Enum, pl.Binary):
        return column
    try:
        return column.cast(pl.String)
    except pl.exceptions.ComputeError:
        raise InputError(f"{name}: column {column.name!r} holds bytes; save it as text") from None


def _as_json(rows: pl.DataFrame, indices: list[int]) -> list[str]:
    unwritable = pl.selectors.by_dtype(pl.Binary, pl.Object) | pl.selectors.nested()
    return rows[indices].drop(unwritable).write_ndjson().split("\n")[:-1]
