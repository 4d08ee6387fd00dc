"""Where the records of a run go."""

import math
import os
import shutil
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Literal, Protocol

import msgspec
import polars as pl

from operators.base import Schema
from state.errors import HabitusError, InputError

Format = Literal["jsonl", "parquet"]
LOCK_FILE = ".lock"
_BASE_FILE = ".last-run.json"
_MOST_GROUP_ROWS = 1 << 17


class Sink(Protocol):
    def open(self, schemas: Mapping[str, Schema], *, parent: str) -> None:
        """Get ready for these outputs. `parent` is the commit that the run builds on, or empty."""

    def write(self, name: str, rows: pl.DataFrame) -> None:
        """Take records. Different outputs may be written from different threads."""

    def finish(self) -> None:
        """Make everything durable. The state is committed after this."""


class Frames:
    """A `Sink` that keeps each output in memory."""

    def __init__(self) -> None:
        self.parts: dict[str, list[pl.DataFrame]] = {}

    def open(self, schemas: Mapping[str, Schema], *, parent: str) -> None:
        self.parts = {name: [pl.DataFrame(schema=schema)] for name, schema in schemas.items()}

    def write(self, name: str, rows: pl.DataFrame) -> None:
        self.parts[name].append(rows)

    def finish(self) -> None:
        self.parts = {name: [pl.concat(parts)] for name, parts in self.parts.items()}


class _Base(msgspec.Struct):
    """The commit that a run built on, and the length of each file before the run added to it."""

    parent: str = ""
    lengths: dict[str, int] = {}


class Folder:
    """A `Sink` with a file for each output. The files change only when the run has succeeded.

    A run that carries on from stored state adds to them, since it cannot make the earlier
    records again. Any other run replaces them, unless they have been added to. Enter it before
    loading the state: it keeps other runs out, whose records this one would take for those of a
    run that died, and cut.
    """

    def __init__(self, folder: Path, format: Format, inputs: Sequence[Path]) -> None:
        self._folder, self._format, self._inputs = folder, format, inputs
        self._drafts = folder / ".unfinished"
        self._base = _Base()
        self._files: dict[str, _JsonLines | _Parquet] = {}

    def __enter__(self) -> "Folder":
        self._folder.mkdir(parents=True, exist_ok=True)
        self._lock = _locked(self._folder)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._drafts, ignore_errors=True)
        self._lock.close()

    def open(self, schemas: Mapping[str, Schema], *, parent: str) -> None:
        shutil.rmtree(self._drafts, ignore_errors=True)
        self._drafts.mkdir()
        self._base = self._read_base(parent)
        kind = _JsonLines if self._format == "jsonl" else _Parquet
        for name, schema in schemas.items():
            path = self._folder / f"{name}.{self._format}"
            if path.exists() and any(i.exists() and path.samefile(i) for i in self._inputs):
                raise InputError(f"{path} is an input, and would be overwritten; change --out")
            self._files[name] = file = kind(self._drafts / path.name, schema)
            if parent:
                length = self._base.lengths.get(path.name)
                self._base.lengths[path.name] = (
                    file.begin_with(path, length) if path.exists() else 0
                )

    def write(self, name: str, rows: pl.DataFrame) -> None:
        self._files[name].write(rows)

    def finish(self) -> None:
        drafts = [file.finish() for file in self._files.values()]
        if self._base.parent:
            drafts.insert(0, self._drafts / _BASE_FILE)
            drafts[0].write_bytes(msgspec.json.encode(self._base))
        for draft in drafts:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        for draft in drafts:
            draft.replace(self._folder / draft.name)

    def _read_base(self, parent: str) -> _Base:
        """A last run from the same commit died before its own, so what it added is cut again."""
        path = self._folder / _BASE_FILE
        last = msgspec.json.decode(path.read_bytes(), type=_Base) if path.exists() else _Base()
        if last.parent and not parent:
            raise InputError(
                f"{self._folder} holds the records of several runs on one state, and a run from "
                "nothing would replace them; name that --state, or another --out"
            )
        return last if last.parent == parent else _Base(parent)


def _locked(folder: Path) -> sqlite3.Connection:
    """Borrow SQLite's file lock, which works on every system and ends with its process."""
    (path := folder / LOCK_FILE).touch()
    lock = sqlite3.connect(path, timeout=0)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        lock.close()
        raise InputError(f"cannot lock {folder}: is another run writing to it? ({error})") from None
    return lock


class _File(ABC):
    """The draft of one output. Records are written in parts, as each write has a fixed cost."""

    part_bytes: ClassVar[int]

    def __init__(self, draft: Path, schema: Schema) -> None:
        self._draft = draft
        self._held, self._held_bytes = [pl.DataFrame(schema=schema)], 0.0

    def write(self, rows: pl.DataFrame) -> None:
        self._held.append(rows)
        self._held_bytes += rows.estimated_size()
        if self._held_bytes >= self.part_bytes:
            self._write_held()

    def finish(self) -> Path:
        self._write_held()
        return self._draft

    def _write_held(self) -> None:
        self._write_part(pl.concat(self._held, rechunk=False))
        self._held, self._held_bytes = [self._held[0]], 0.0

    @abstractmethod
    def _write_part(self, rows: pl.DataFrame) -> None: ...


class _JsonLines(_File):
    part_bytes = 1 << 20

    def begin_with(self, earlier: Path, length: int | None) -> int:
        """Start from the first `length` bytes of a file, or all of it. Return how many."""
        shutil.copyfile(earlier, self._draft)
        if length is not None and length < earlier.stat().st_size:
            os.truncate(self._draft, length)
        return self._draft.stat().st_size

    def _write_part(self, rows: pl.DataFrame) -> None:
        with self._draft.open("ab") as file:
            rows.write_ndjson(file)


class _Parquet(_File):
    part_bytes = 16 << 20

    def __init__(self, draft: Path, schema: Schema) -> None:
        super().__init__(draft, schema)
        self._parts: list[pl.LazyFrame] = []
        self._group_rows = _MOST_GROUP_ROWS

    def begin_with(self, earlier: Path, length: int | None) -> int:
        """Start from the first `length` rows of a file, or all of it. Return how many."""
        self._parts.append(pl.scan_parquet(earlier, glob=False, n_rows=length))
        with _parquet_errors(earlier):
            return int(self._parts[0].select(pl.len()).collect().item())

    def finish(self) -> Path:
        self._write_held()
        with _parquet_errors(self._draft):
            pl.concat(self._parts).sink_parquet(self._draft, row_group_size=self._group_rows)
        return self._draft

    def _write_part(self, rows: pl.DataFrame) -> None:
        if size := rows.estimated_size():  # A row group is made whole in memory.
            self._group_rows = min(self._group_rows, math.ceil(len(rows) * self.part_bytes / size))
        path = self._draft.with_suffix(f".{len(self._parts)}")
        with _parquet_errors(self._draft):
            rows.write_parquet(path, compression="lz4", statistics=False)
        self._parts.append(pl.scan_parquet(path, glob=False))


@contextmanager
def _parquet_errors(path: Path) -> Iterator[None]:
    """Polars reports a full disk, like a damaged file, as a failed computation."""
    try:
        yield
    except pl.exceptions.ComputeError as error:
        cause = str(error).splitlines()[0].rpartition("underlying IO error: ")[2]
        raise HabitusError(f"cannot write {path}: {cause}") from error
