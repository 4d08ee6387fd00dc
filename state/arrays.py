"""Array helpers that tables and operators share."""

import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a loop with numba: cached on disk, run without the GIL, dividing as numpy does."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """Let kernels call `function` at no cost. It must not allocate or return an array.

    Calling one kernel from another counts references to every array passed, which can cost more
    than its work. Called from Python, `function` stays plain Python.

    numba's disk cache watches only a kernel's own file: after editing such a function, delete the
    `__pycache__` of its callers.
    """
    register = register_jitable(_nrt=False, forceinline=True, error_model="numpy")
    return cast(Function, register(function))


def grown(array: Array, length: int, *, sparse: bool = False) -> Array:
    """Return `array` if it has `length` rows, and else a zero-padded copy with room to spare.

    A `sparse` copy costs time and memory only for the pages that come to be used.
    """
    if length <= len(array):
        return array
    shape = (max(length, len(array) * 3 // 2), *array.shape[1:])
    size = math.prod(shape) * array.itemsize
    if sparse and size > mmap.PAGESIZE:
        larger = np.frombuffer(mmap.mmap(-1, size), array.dtype).reshape(shape)
    else:
        larger = np.zeros(shape, array.dtype)
    larger[: len(array)] = array
    return larger


def spans(starts: Array, lengths: Array) -> Array:
    """Concatenate the index ranges that begin at `starts`."""
    before = np.cumsum(lengths) - lengths
    indices: Array = np.repeat(starts - before, lengths) + np.arange(lengths.sum())
    return indices


def distinct(values: Array) -> Array:
    """Return the different values in rising order; on integers this is faster than `np.unique`."""
    ordered = np.sort(values)
    is_first = np.ones(len(ordered), np.bool_)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


def first_places(values: Array) -> Array:
    """Return where each different value first occurs, in rising order."""
    return np.sort(np.unique(values, return_index=True)[1])


def digests(chunks: Sequence[bytes | memoryview]) -> Array:
    """Hash each chunk to 64 bits, the same in every process and release."""
    return np.fromiter(map(xxh3_64_intdigest, chunks), np.uint64, len(chunks))


@kernel
def mix(first: Any, second: Any) -> Any:
    """Combine two uint64 keys, or arrays of them, into one. The order matters.

    The scrambling is SplitMix64's. Stored state depends on it.
    """
    key = first * np.uint64(0x9E3779B97F4A7C15) + second
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))
