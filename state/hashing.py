"""Yann Collet's XXH3 of many short texts at once. The xxhash library takes a call for each.

The steps and their constants are those of the XXH3 specification, for 64 bits and seed 0.
"""

from typing import Any

import numpy as np
from numpy import uint64

from state.arrays import Array, inlined, kernel

LONGEST_BYTES = 128
_SECRET = np.frombuffer(
    bytes.fromhex(
        "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671f"
        "cb79e64eccc0e578825ad07dccff7221b8084674f743248ee03590e6813a264c"
        "3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
        "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364"
    ),
    "<u8",
)


@kernel
def short_digests(data: Array, sizes: Array) -> Array:
    """Hash texts that lie end to end. Those that are empty or over `LONGEST_BYTES` get 0."""
    found, end = np.zeros(len(sizes), uint64), uint64(0)
    for row, size in enumerate(sizes):
        start, end = end, end + uint64(size)
        if 0 < size <= 3:
            found[row] = _up_to_3(data, start, uint64(size))
        elif 3 < size <= 8:
            found[row] = _up_to_8(data, start, uint64(size))
        elif 8 < size <= 16:
            found[row] = _up_to_16(data, start, uint64(size))
        elif 16 < size <= LONGEST_BYTES:
            found[row] = _up_to_128(data, start, uint64(size))
    return found


@inlined
def _up_to_3(data: Array, start: Any, size: Any) -> Any:
    first, middle = uint64(data[start]), uint64(data[start + (size >> 1)])
    key = uint64(data[start + size - uint64(1)]) | size << 8 | first << 16 | middle << 24
    key ^= (_SECRET[0] ^ _SECRET[0] >> 32) & uint64(0xFFFFFFFF)
    key = (key ^ key >> 33) * uint64(0xC2B2AE3D27D4EB4F)
    key = (key ^ key >> 29) * uint64(0x165667B19E3779F9)
    return key ^ key >> 32


@inlined
def _up_to_8(data: Array, start: Any, size: Any) -> Any:
    key = _number(data, start, 4) << 32 | _number(data, start + size - uint64(4), 4)
    key ^= _SECRET[1] ^ _SECRET[2]
    key = (key ^ (key << 49 | key >> 15) ^ (key << 24 | key >> 40)) * uint64(0x9FB21C651E98DF25)
    key = (key ^ (key >> 35) + size) * uint64(0x9FB21C651E98DF25)
    return key ^ key >> 28


@inlined
def _up_to_16(data: Array, start: Any, size: Any) -> Any:
    low = _number(data, start, 8) ^ _SECRET[3] ^ _SECRET[4]
    high = _number(data, start + size - uint64(8), 8) ^ _SECRET[5] ^ _SECRET[6]
    swapped = uint64(0)
    for place in range(8):
        swapped = swapped << 8 | low >> 8 * place & uint64(0xFF)
    return _avalanche(size + swapped + high + _folded_product(low, high))


@inlined
def _up_to_128(data: Array, start: Any, size: Any) -> Any:
    key = size * uint64(0x9E3779B185EBCA87)
    for step in range(2 * ((np.int64(size) + 31) // 32)):  # From both ends in turn, inwards.
        inward = uint64(step // 2 * 16)
        at = start + (size - inward - uint64(16) if step % 2 else inward)
        low, high = _number(data, at, 8), _number(data, at + uint64(8), 8)
        key += _folded_product(low ^ _SECRET[2 * step], high ^ _SECRET[2 * step + 1])
    return _avalanche(key)


@inlined
def _number(data: Array, start: Any, size: int) -> Any:
    """Read little-endian. The compiler makes one load of this."""
    number = uint64(0)
    for place in range(size):
        number |= uint64(data[start + uint64(place)]) << 8 * place
    return number


@inlined
def _folded_product(left: Any, right: Any) -> Any:
    """Combine the two halves of a 128-bit product."""
    half = uint64(0xFFFFFFFF)
    lowest, crossed = (left & half) * (right & half), (left >> 32) * (right & half)
    middle = (lowest >> 32) + (crossed & half) + (left & half) * (right >> 32)
    return left * right ^ (left >> 32) * (right >> 32) + (crossed >> 32) + (middle >> 32)


@inlined
def _avalanche(key: Any) -> Any:
    key = (key ^ key >> 37) * uint64(0x165667919E3779F9)
    return key ^ key >> 32
