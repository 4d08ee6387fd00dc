"""Files and data frames, read in chunks."""

import codecs
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from state.errors import InputError
from stream.decode.attributes import of_columns
from stream.decode.json import JsonParser
from stream.decode.parsed import Fields, Parsed, places
from stream.files.csv import parse_csv

Source = Path | pl.DataFrame
Chunks = Iterator[tuple[Parsed, float]]
"""Each chunk, with the share of its source that has been read."""

_CHUNK_BYTES = 8 << 20
_CHUNK_ROWS = 100_000


def source_name(source: Source) -> str:
    return str(source) if isinstance(source, Path) else "data frame"


def read_chunks(source: Source, fields: Fields, encoding: str) -> Chunks:
    """Read a source by the ending of its name. `encoding` is for CSV: the others are UTF-8."""
    name = source_name(source)
    try:
        if isinstance(source, pl.DataFrame):
            yield from _table(source.lazy(), name, fields)
        elif source.is_dir():
            raise InputError(f"{name} is a folder; name the files in it")
        elif reader := _READERS.get(source.suffix.lower()):
            yield from reader(source, fields, encoding)
        else:
            raise InputError(f"cannot read {name}: expected a name ending in {', '.join(_READERS)}")
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from error
    except (pl.exceptions.PolarsError, UnicodeError) as error:
        raise InputError(f"cannot read {name}: {str(error).splitlines()[0]}") from error


def _json_lines(path: Path, fields: Fields, encoding: str) -> Chunks:
    parser, first_line = JsonParser(fields), 1
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while lines := file.readlines(_CHUNK_BYTES):
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8) or b"\n"
            yield parser.lines(lines, f"{path} line", first_line), file.tell() / size
            first_line += len(lines)


def _csv(path: Path, fields: Fields, encoding: str) -> Chunks:
    with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
        size = os.fstat(file.fileno()).st_size
        for parsed in parse_csv(file, str(path), fields):
            yield parsed, os.lseek(file.fileno(), 0, os.SEEK_CUR) / size


def _parquet(path: Path, fields: Fields, encoding: str) -> Chunks:
    path.stat()  # For the same message as the other formats give when the file is not there.
    return _table(pl.scan_parquet(path.resolve(), glob=False), str(path), fields)


def _table(table: pl.LazyFrame, name: str, fields: Fields) -> Chunks:
    schema = table.collect_schema()
    located = fields.locate(schema.names(), name)
    for index in located.values():
        if (dtype := schema.dtypes()[index]).is_nested() or dtype.is_object():
            raise InputError(f"{name}: column {schema.names()[index]!r} holds {dtype}")
    total, done = table.select(pl.len()).collect().item(), 0
    for rows in table.collect_batches(chunk_size=_CHUNK_ROWS):
        columns = {field: rows.to_series(index) for field, index in located.items()}
        if fields.attributes:
            free = {k: rows.to_series(i) for k, i in fields.others(rows.columns, located).items()}
            columns["attributes"] = of_columns(free, len(rows))
        where = places(f"{name} row", np.arange(done, done + len(rows)) + 1)
        done += len(rows)
        yield Parsed(columns, where, _as_json(rows)), done / max(total, 1)


def _as_json(rows: pl.DataFrame) -> Callable[[list[int]], list[str]]:
    def raw(indices: list[int]) -> list[str]:
        writable = rows[indices].select(pl.exclude(pl.Binary, pl.Object))
        return writable.write_ndjson().split("\n")[:-1]

    return raw


_READERS: dict[str, Callable[[Path, Fields, str], Chunks]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json_lines,
    ".csv": _csv,
    ".tsv": _csv,
    ".parquet": _parquet,
}
