"""Where the records of a run go."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

import polars as pl

from operators.base import Schema
from state.errors import InputError

Format = Literal["jsonl", "parquet"]
_PART_ROWS = 200_000


class Sink(Protocol):
    def open(self, schemas: Mapping[str, Schema], *, resumed: bool) -> None:
        """Get ready for these outputs. `resumed` says that the run carries on from stored state."""

    def write(self, name: str, rows: pl.DataFrame) -> None:
        """Take records. Different outputs may be written from different threads."""

    def finish(self) -> None:
        """Make everything durable. The state is committed after this."""


class Frames:
    """A `Sink` that keeps each output in memory."""

    def __init__(self) -> None:
        self.parts: dict[str, list[pl.DataFrame]] = {}

    def open(self, schemas: Mapping[str, Schema], *, resumed: bool) -> None:
        self.parts = {name: [pl.DataFrame(schema=schema)] for name, schema in schemas.items()}

    def write(self, name: str, rows: pl.DataFrame) -> None:
        self.parts[name].append(rows)

    def finish(self) -> None:
        self.parts = {name: [pl.concat(parts)] for name, parts in self.parts.items()}


class Folder:
    """A `Sink` with a file for each output. The files change only when the run has succeeded.

    A run that carries on from stored state adds to them, since it cannot make the earlier
    records again. Any other run replaces them. Use it as a context manager.
    """

    def __init__(self, folder: Path, format: Format, inputs: Sequence[Path]) -> None:
        self._folder, self._format, self._inputs = folder, format, inputs
        self._drafts = folder / ".unfinished"
        self._files: dict[str, _JsonLines | _Parquet] = {}

    def __enter__(self) -> "Folder":
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._drafts, ignore_errors=True)

    def open(self, schemas: Mapping[str, Schema], *, resumed: bool) -> None:
        shutil.rmtree(self._drafts, ignore_errors=True)
        self._drafts.mkdir(parents=True)
        for name, schema in schemas.items():
            path = self._folder / f"{name}.{self._format}"
            if path.exists() and any(map(path.samefile, self._inputs)):
                raise InputError(f"{path} is an input, and would be overwritten; change --out")
            earlier = path if resumed and path.exists() else None
            draft = self._drafts / path.name
            self._files[name] = (
                _JsonLines(draft, earlier)
                if self._format == "jsonl"
                else _Parquet(draft, earlier, schema)
            )

    def write(self, name: str, rows: pl.DataFrame) -> None:
        self._files[name].write(rows)

    def finish(self) -> None:
        drafts = [file.finish() for file in self._files.values()]
        for draft in drafts:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        for draft in drafts:
            draft.replace(self._folder / draft.name)


class _JsonLines:
    def __init__(self, draft: Path, earlier: Path | None) -> None:
        self._draft = draft
        if earlier:
            shutil.copyfile(earlier, draft)
        draft.touch()

    def write(self, rows: pl.DataFrame) -> None:
        with self._draft.open("ab") as file:
            rows.write_ndjson(file)

    def finish(self) -> Path:
        return self._draft


class _Parquet:
    def __init__(self, draft: Path, earlier: Path | None, schema: Schema) -> None:
        self._draft = draft
        self._parts = [earlier] if earlier else []
        self._held, self._held_rows = [pl.DataFrame(schema=schema)], 0

    def write(self, rows: pl.DataFrame) -> None:
        self._held.append(rows)
        self._held_rows += len(rows)
        if self._held_rows >= _PART_ROWS:
            self._write_part()

    def finish(self) -> Path:
        self._write_part()
        pl.scan_parquet(self._parts, glob=False).sink_parquet(self._draft)
        return self._draft

    def _write_part(self) -> None:
        self._parts.append(self._draft.with_suffix(f".{len(self._parts)}"))
        pl.concat(self._held).write_parquet(self._parts[-1], compression="lz4", statistics=False)
        self._held, self._held_rows = [self._held[0].clear()], 0
