"""The layout of a record batch: magic 2, under "Record Batch" in Kafka's documentation."""

import numpy as np

from state.arrays import Array, inlined

MAGIC = 2
HEADER = np.dtype(
    [
        ("first_offset", ">i8"),
        ("length", ">i4"),  # Of all that follows.
        ("leader_epoch", ">i4"),
        ("magic", "i1"),
        ("checksum", ">u4"),  # Of all that follows.
        ("attributes", ">i2"),
        ("last_offset_delta", ">i4"),
        ("first_time_ms", ">i8"),
        ("last_time_ms", ">i8"),
        ("producer_id", ">i8"),
        ("producer_epoch", ">i2"),
        ("sequence", ">i4"),
        ("count", ">i4"),
    ]
)
HEADER_BYTES = HEADER.itemsize
COUNTED_FROM, MAGIC_AT, CHECKED_FROM = 12, 16, 21
CODEC_BITS, CONTROL_BIT = 0x07, 0x20
"""Of the attributes. A control batch holds the marker that ends a transaction."""


@inlined
def varint_size(number: int) -> int:
    size = 1
    while number >> 7 * size - 1 > 0:
        size += 1
    return size


@inlined
def put_varint(out: Array, at: int, number: int) -> int:
    """Return the place after it, as all that put do."""
    zigzag = number << 1 ^ number >> 63
    while zigzag >= 0x80:
        out[at] = zigzag & 0x7F | 0x80
        at, zigzag = at + 1, zigzag >> 7
    out[at] = zigzag
    return at + 1


@inlined
def get_varint(data: Array, at: int) -> tuple[int, int]:
    """Return the number and the place after it, which is past the end if the data is cut short."""
    zigzag = shift = 0
    while at < len(data) and shift < 64:
        zigzag |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return zigzag >> 1 ^ -(zigzag & 1), at
    return 0, len(data) + 1


@inlined
def put_bytes(out: Array, at: int, data: Array) -> int:
    target = out[at:]
    for index in range(len(data)):
        target[index] = data[index]
    return at + len(data)
