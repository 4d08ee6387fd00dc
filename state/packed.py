"""Many texts in one buffer, which is how kernels read them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from state.arrays import Array, kernel, mix

_PADDING = bytes(8)


class Packed(NamedTuple):
    """Text `i` is `data[bounds[i] : bounds[i + 1]]`, in UTF-8."""

    data: Array
    bounds: Array

    @staticmethod
    def of_column(texts: pl.Series) -> "Packed":
        """A null is packed as an empty text."""
        sizes = texts.str.len_bytes()
        sizes = sizes.fill_null(0) if sizes.has_nulls() else sizes
        return _packed(texts.str.join("").cast(pl.Binary).item(), sizes.to_numpy())

    @staticmethod
    def of_bytes(chunks: Sequence[bytes]) -> "Packed":
        return _packed(b"".join(chunks), np.fromiter(map(len, chunks), np.int64, len(chunks)))

    def keys(self) -> Array:
        """Hash each text to 64 bits, the same in every process and release."""
        padded = self.data.tobytes() + _PADDING
        return _keys(np.ndarray(len(self.data) + 1, "<u8", padded, strides=(1,)), self.bounds)


def _packed(data: bytes, sizes: Array) -> Packed:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return Packed(np.frombuffer(data, np.uint8), bounds)


@kernel
def _keys(words: Array, bounds: Array) -> Array:
    """`words` has the eight bytes that start at each byte of the texts."""
    keys = np.empty(len(bounds) - 1, np.uint64)
    for row in range(len(keys)):
        start, end = bounds[row], bounds[row + 1]
        key = mix(np.uint64(1), np.uint64(end - start))
        for at in range(start, end, 8):
            key = mix(key, words[at] << np.uint64(8 * max(at + 8 - end, 0)))
        keys[row] = key
    return keys
