"""Many texts in one buffer, which is how kernels read them."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise

import msgspec
import numpy as np
import polars as pl

from state.arrays import Array, digests, kernel, spans
from state.hashing import LONGEST_BYTES, short_digests

_FEW = 2000
"""Fewer texts than this take less time than polars needs to plan a query."""


class Packed(msgspec.Struct, dict=True, eq=False):
    """Texts in UTF-8, end to end. A null is an empty text."""

    data: Array
    sizes: Array

    def __post_init__(self) -> None:
        # numba would compile each kernel again for arrays that differ in this.
        self.data.flags.writeable = self.sizes.flags.writeable = False

    @staticmethod
    def of_column(texts: pl.Series) -> "Packed":
        if len(texts) < _FEW:
            return Packed.of_bytes([text or b"" for text in texts.cast(pl.Binary).to_list()])
        sizes = texts.str.len_bytes()
        sizes = sizes.fill_null(0) if sizes.has_nulls() else sizes
        data = texts.str.join("").cast(pl.Binary).item()
        return Packed(np.frombuffer(data, np.uint8), sizes.to_numpy())

    @staticmethod
    def of_columns(columns: Sequence[pl.Series]) -> list["Packed"]:
        """Pack columns of one length."""
        whole = Packed.of_column(stacked(columns))
        sizes = whole.sizes.reshape(len(columns), len(columns[0]))
        ends = sizes.sum(axis=1, dtype=np.int64).cumsum()
        return list(map(Packed, np.split(whole.data, ends[:-1]), sizes))

    @staticmethod
    def of_bytes(chunks: Sequence[bytes]) -> "Packed":
        sizes = np.fromiter(map(len, chunks), np.uint32, len(chunks))
        return Packed(np.frombuffer(b"".join(chunks), np.uint8), sizes)

    @staticmethod
    def joined(parts: Sequence["Packed"]) -> "Packed":
        data, sizes = zip(*((part.data, part.sizes) for part in parts), strict=True)
        return Packed(np.concatenate(data), np.concatenate(sizes))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: Array | slice) -> "Packed":
        sizes, starts = self.sizes[rows], self.bounds[:-1][rows]
        if isinstance(rows, slice) and rows.step is None and len(sizes):
            return Packed(self.data[starts[0] : starts[-1] + sizes[-1]], sizes)
        return Packed(self.data[spans(starts, sizes.astype(np.int64))], sizes)

    @cached_property
    def bounds(self) -> Array:
        """Text `i` is `data[bounds[i] : bounds[i + 1]]`."""
        return _bounds(self.sizes)

    def keys(self) -> Array:
        """Hash each text to 64 bits, the same in every process and release. A null gets 0."""
        keys = short_digests(self.data, self.sizes)
        if len(long := np.flatnonzero(self.sizes > LONGEST_BYTES)):
            keys[long] = digests(self[long].to_bytes())
        return keys

    def to_bytes(self) -> list[bytes]:
        data = self.data.tobytes()
        return [data[start:end] for start, end in pairwise(self.bounds.tolist())]

    def to_column(self) -> pl.Series:
        texts = [text or None for text in self.to_bytes()]
        return pl.Series(texts, dtype=pl.Binary).cast(pl.String)


def stacked(columns: Iterable[pl.Series]) -> pl.Series:
    """Put text columns end to end, to share a call. One costs as much as a thousand rows."""
    joined = pl.Series(dtype=pl.String)
    for column in columns:
        joined.append(column)
    return joined


@kernel
def _bounds(sizes: Array) -> Array:
    bounds = np.empty(len(sizes) + 1, np.int64)
    bounds[0] = end = 0
    for row, size in enumerate(sizes):
        bounds[row + 1] = end = end + size
    return bounds
