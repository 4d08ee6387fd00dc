"""Files, folders, standard input and data frames, read in chunks."""

import codecs
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import ijson  # type: ignore[import-untyped]
import msgspec
import polars as pl

from state.errors import InputError
from stream.decode.json import JsonParser
from stream.decode.options import Format, Spelling
from stream.decode.parsed import Fields, Parsed
from stream.files.csv import parse_csv
from stream.files.tables import parse_table, scan_parquet
from stream.files.workbook import parse_workbook

Source = Path | pl.DataFrame
"""The path `-` is standard input."""
Chunks = Iterator[tuple[Parsed, float]]
"""Each chunk, with the share of its source that has been read."""

_CHUNK_BYTES = 4 << 20
_CHUNK_DOCUMENTS = 20_000
_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xlsb": "xlsx",
    ".xls": "xlsx",
    ".ods": "xlsx",
}
_NO_DATA = re.compile(
    r"(?i)^(readme|notes|licen[cs]e|thumbs\.db)"
    r"|\.(toml|ini|ya?ml|md|pdf|docx?|html?|png|jpe?g|svg|py|sh|sqlite(-\w+)?)$"
)
"""The files that may lie among exports without being any."""


@dataclass(frozen=True)
class Piped:
    """A copy of what came through a pipe, so that it can be read twice."""

    name: str
    copy: Path


def source_name(source: Source | Piped) -> str:
    if isinstance(source, pl.DataFrame):
        return "data frame"
    return source.name if isinstance(source, Piped) else str(source)


def files_in(source: Source, leave: Collection[Path] = ()) -> list[Source]:
    """List the data files under a folder, except those to `leave`. Any other source is itself.

    A file that may hold data, but in no known format, refuses the folder.
    """
    if isinstance(source, pl.DataFrame) or not source.is_dir():
        return [source]
    left = {path.resolve() for path in leave}
    found = [
        path
        for path in sorted(source.rglob("*"))
        if not any(part.startswith((".", "~$", "_")) for part in path.relative_to(source).parts)
        and path.is_file()
        and path.resolve() not in left
    ]
    files = [path for path in found if _ending(path.name) in _FORMATS]
    for path in found:
        if _ending(path.name) not in _FORMATS and not _NO_DATA.search(path.name):
            raise InputError(
                f"{path} would be left out of {source}, since its ending names no format; "
                "list the files to read, or unpack or move this one"
            )
    if not files:
        raise InputError(f"{source} holds no file whose name ends in {', '.join(_FORMATS)}")
    return [*files]


@contextmanager
def rereadable(source: Source) -> Iterator[Source | Piped]:
    """Copy standard input or a named pipe to a temporary file."""
    if isinstance(source, pl.DataFrame) or not (str(source) == "-" or source.is_fifo()):
        yield source
        return
    with ExitStack() as stack:
        copy = stack.enter_context(tempfile.NamedTemporaryFile())
        is_stdin = str(source) == "-"
        pipe = sys.stdin.buffer if is_stdin else stack.enter_context(source.open("rb"))
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        yield Piped("standard input" if is_stdin else str(source), Path(copy.name))


def read_chunks(source: Source | Piped, fields: Fields, spelling: Spelling) -> Chunks:
    """Read a source in the format that `spelling`, or else the ending of its name, says."""
    name = source_name(source)
    try:
        if isinstance(source, pl.DataFrame):
            yield from parse_table(source.lazy(), name, fields)
            return
        path = source.copy if isinstance(source, Piped) else source
        with path.open("rb") as stored:
            size = max(os.fstat(stored.fileno()).st_size, 1)
            file: Any = gzip.open(stored) if name.lower().endswith(".gz") else stored  # noqa: SIM115
            format = spelling.format or _FORMATS.get(_ending(name))
            format = format or ("json" if _first_line(file).startswith((b"{", b"[")) else "csv")
            if format == "parquet":
                content = path.resolve() if file is stored else file.read()
                yield from parse_table(scan_parquet(content, name), name, fields)
                return
            for parsed in _READERS[format](file, name, fields, spelling):
                yield parsed, stored.tell() / size
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from error
    except ijson.JSONError as error:
        cause = " ".join(str(error).partition("(right here)")[0].split())
        raise InputError(f"{name} is not JSON: {cause!r}") from error
    except (pl.exceptions.PolarsError, UnicodeError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {name}: {str(error).splitlines()[0]}") from error


def _ending(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def _first_line(file: IO[bytes]) -> bytes:
    """Return the first line that is not blank, or its start, and go back to after any BOM."""
    file.seek(0)
    start = file.read(1 << 20)
    text = start.removeprefix(codecs.BOM_UTF8)
    file.seek(len(start) - len(text))
    return text.lstrip().partition(b"\n")[0].strip()


def _csv(file: IO[bytes], name: str, fields: Fields, spelling: Spelling) -> Iterator[Parsed]:
    with io.TextIOWrapper(file, spelling.encoding, "surrogateescape", newline="") as text:
        yield from parse_csv(text, name, fields, spelling)


def _json_lines(file: IO[bytes], name: str, fields: Fields, spelling: Spelling) -> Iterator[Parsed]:
    if _first_line(file) == b"[":
        yield from _json_documents(file, name, fields, "item")
        return
    parser, first_line = JsonParser(fields), 1
    while lines := file.readlines(_CHUNK_BYTES):
        yield parser.lines(lines, f"{name} line", first_line)
        first_line += len(lines)


def _json(file: IO[bytes], name: str, fields: Fields, spelling: Spelling) -> Iterator[Parsed]:
    """Files with this ending hold a list, or indented documents, or just as often lines."""
    first = _first_line(file)
    if not first or (first.endswith(b"}") and not first.startswith(b"[")):
        return _json_lines(file, name, fields, spelling)
    return _json_documents(file, name, fields, "item" if first.startswith(b"[") else "")


def _json_documents(file: IO[bytes], name: str, fields: Fields, prefix: str) -> Iterator[Parsed]:
    parser, first = JsonParser(fields), 1
    encode = msgspec.json.Encoder(decimal_format="number").encode
    documents = map(encode, ijson.items(file, prefix, multiple_values=True))
    while chunk := list(islice(documents, _CHUNK_DOCUMENTS)):
        yield parser.lines(chunk, f"{name} item", first)
        first += len(chunk)


_READERS: dict[Format, Callable[[IO[bytes], str, Fields, Spelling], Iterator[Parsed]]] = {
    "csv": _csv,
    "jsonl": _json_lines,
    "json": _json,
    "xlsx": parse_workbook,
}
