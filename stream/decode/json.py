"""Splitting JSON documents into fields. A bad document costs only itself."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, compress, repeat
from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import astuple

from state.arrays import Array
from stream.decode.parsed import MARK, Fields, Parsed, path_keys, places
from stream.decode.texts import value_text

_MARKED = f'{{"{MARK}":'.encode()
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_DTYPES: dict[type, type[pl.DataType]] = {str: pl.String, int: pl.Int64, float: pl.Float64}
_DEEPEST_PACKING = 3  # Lines, of lists, of envelopes.


@dataclass
class _Node:
    """A JSON value that is wanted: as some fields, or for the members that it has, or both."""

    fields: list[str] = field(default_factory=list)
    members: dict[str, "_Node"] = field(default_factory=dict)

    def struct(self, wanted: Fields, *extra: tuple[str, str, Any]) -> Any:
        """Make a type that skips all other members. A key need not be a Python name."""
        members = [
            (f"m{i}", k, node._type(wanted)) for i, (k, node) in enumerate(self.members.items())
        ]
        members += extra
        return msgspec.defstruct(
            "Row",
            [(attribute, kind, None) for attribute, _, kind in members],
            rename={attribute: key for attribute, key, _ in members},
            gc=False,
        )

    def values(self, cells: list[Any], width: int) -> Iterator[tuple[str, list[Any]]]:
        """Yield each field that any object has, given the `width` members of one after another."""
        for index, node in enumerate(self.members.values() if cells else ()):
            values = cells[index::width]
            if values[0] is None and values.count(None) == len(values):
                continue
            if node.members:
                yield from node.values(_members(values, len(node.members)), len(node.members))
                if not node.fields or str not in set(map(type, values)):
                    continue
                values = [value if isinstance(value, str) else None for value in values]
            yield from ((name, values) for name in node.fields)

    def _type(self, wanted: Fields) -> Any:
        if self.members:
            return self.struct(wanted) | str | int | float | bool | list[msgspec.Raw] | None
        if any(name in wanted.loose for name in self.fields):
            return Any
        if any(name in wanted.numbers + wanted.times for name in self.fields):
            return str | int | float | None
        return str | int | None


class JsonParser:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self._root = _Node()
        for name, path in fields.columns.items():
            node = self._root
            for key in path_keys(path):
                node = node.members.setdefault(key, _Node())
            node.fields.append(name)
        self._enveloped = fields.envelope is not None and fields.envelope not in self._root.members
        packed = [("packed", str(fields.envelope), list[msgspec.Raw] | None)] * self._enveloped
        self._width = len(self._root.members) + len(packed)
        self._decode = msgspec.json.Decoder(self._root.struct(fields, *packed), strict=False).decode
        self._native = JsonParser(fields.native) if fields.native else None

    def lines(self, lines: Sequence[bytes], origin: str, first_line: int) -> Parsed:
        """Parse lines of a file. Blank ones are no input."""
        numbers = np.arange(first_line, first_line + len(lines))
        if any(map(bytes.isspace, lines)):
            numbers = numbers[[not line.isspace() for line in lines]]
            lines = [line for line in lines if not line.isspace()]
        return self._parse(lines, places(origin, numbers))

    def messages(self, values: Sequence[bytes], origin: pl.Series, offsets: Array) -> Parsed:
        """Parse messages that each hold one record, or many: as lines, a list or an envelope."""
        where = places(origin, offsets)
        if self._native is None or not any(map(bytes.startswith, values, repeat(_MARKED))):
            return self._parse(values, where)
        is_marked = np.array([value.startswith(_MARKED) for value in values])
        marked = self._native._parse([*compress(values, is_marked)], where.filter(is_marked))
        others = self._parse([*compress(values, ~is_marked)], where.filter(~is_marked))
        return replace(others, marked=marked)

    def _parse(self, documents: Sequence[bytes], where: pl.DataFrame, depth: int = 0) -> Parsed:
        cells, problems = self._cells(documents)
        packed = {i: pieces for i in problems if (pieces := _pieces(documents[i]))}
        if self._enveloped:
            held = enumerate(cells[self._width - 1 :: self._width])
            packed |= {i: [*map(bytes, pieces)] for i, pieces in held if pieces}
        if packed and depth < _DEEPEST_PACKING:
            return self._parse(*_unpacked(documents, where, packed), depth + 1)

        def raw(indices: list[int]) -> list[str]:
            return [documents[i].rstrip(b"\r\n").decode(errors="backslashreplace") for i in indices]

        found = self._root.values(cells, self._width)
        columns = {name: self._column(name, values) for name, values in found}
        free = self._other_members(documents, problems) if self._fields.attributes else ()
        return Parsed(columns, where, raw, problems, free)

    def _cells(self, documents: Sequence[bytes]) -> tuple[list[Any], dict[int, str]]:
        """Return the members of one document after another, and why some have none."""
        cells: list[Any] = []
        problems = {}
        remaining = iter(documents)
        while len(cells) < len(documents) * self._width:
            try:  # The cells before a bad document are kept.
                cells.extend(chain.from_iterable(map(astuple, map(self._decode, remaining))))
            except (ValueError, RecursionError) as error:
                index = len(cells) // self._width
                problems[index] = _reason(error, documents[index])
                cells += [None] * self._width
        return cells, problems

    def _other_members(
        self, documents: Sequence[bytes], problems: dict[int, str]
    ) -> list[dict[str, Any]]:
        objects = []
        for index, document in enumerate(documents):
            try:
                members = {} if index in problems else msgspec.json.decode(document)
            except (ValueError, RecursionError) as error:
                members, problems[index] = {}, _reason(error, document)
            objects.append({k: v for k, v in members.items() if k not in self._root.members})
        return objects

    def _column(self, name: str, values: list[Any]) -> pl.Series:
        """Make one type of a field's values, without losing a digit."""
        first = next((value for value in values if value is not None), None)
        is_number = name in self._fields.numbers + self._fields.times
        dtype = _DTYPES.get(float if is_number and type(first) is int else type(first))
        # Among numbers, polars would take `true` for 1 and round a long id.
        if name in self._fields.loose and not isinstance(first, str):
            dtype = dtype if set(map(type, values)) <= {type(first), type(None)} else None
        if dtype is not None:
            with suppress(TypeError, OverflowError):
                return pl.Series(values, dtype=dtype)
        return pl.Series(list(map(value_text, values)), dtype=pl.String)


def _members(values: list[Any], width: int) -> list[Any]:
    """List the members of one value after another. Those of a value that is no object are null."""
    nothing = (None,) * width
    rows = (astuple(value) if isinstance(value, msgspec.Struct) else nothing for value in values)
    return list(chain.from_iterable(rows))


def _pieces(document: bytes) -> list[bytes]:
    """Split what is not one record into those that it may hold."""
    try:
        items = list(map(bytes, _decode_list(document)))
    except (ValueError, RecursionError):
        lines = document.split(b"\n")
        # An indented document that is broken is one input, not one for each of its lines.
        whole = any(line.startswith(b"{") and line.rstrip().endswith(b"}") for line in lines)
        return lines if whole and b"\n" in document.strip() else []
    return items if any(item.startswith(b"{") for item in items) else []


def _unpacked(
    documents: Sequence[bytes], where: pl.DataFrame, packed: dict[int, list[bytes]]
) -> tuple[list[bytes], pl.DataFrame]:
    """Put pieces in the place of their documents. `line` counts the outermost pieces."""
    groups = [packed.get(index) or [document] for index, document in enumerate(documents)]
    sizes = np.fromiter(map(len, groups), np.int64)
    owner = np.repeat(np.arange(len(groups)), sizes)
    was_packed = np.isin(owner, list(packed))
    number = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner] + 1
    outer = where["line"].to_numpy()[owner]
    line = pl.Series(np.where(was_packed & (outer == 0), number, outer), dtype=pl.Int32)
    pieces = [piece for group in groups for piece in group]
    kept = ~was_packed | np.fromiter(map(bool, map(bytes.strip, pieces)), np.bool_)
    return [*compress(pieces, kept.tolist())], where[owner].with_columns(line=line).filter(kept)


def _reason(error: Exception, document: bytes) -> str:
    if not document.strip():
        return "empty message"
    if isinstance(error, msgspec.ValidationError):
        return f"wrong JSON type: {error}"
    if document.decode(errors="ignore").encode() != document:
        return "bad encoding: the text is not UTF-8"
    return f"not JSON: {'nested too deeply' if isinstance(error, RecursionError) else error}"
