"""Many texts in one buffer, which is how kernels read them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from state.arrays import Array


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


def _packed(data: bytes, sizes: Array) -> Packed:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return Packed(np.frombuffer(data, np.uint8), bounds)
