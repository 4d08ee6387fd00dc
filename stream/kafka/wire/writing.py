"""Putting messages into record batches."""

from typing import NamedTuple

import numpy as np
from crc32c import crc32c

from state.arrays import Array, inlined, kernel
from state.packed import Packed
from stream.kafka.wire.layout import (
    CHECKED_FROM,
    COUNTED_FROM,
    HEADER,
    HEADER_BYTES,
    MAGIC,
    put_bytes,
    put_varint,
    varint_size,
)

_FRAMING_BYTES = 23  # The most that a record adds to its key and value.


class Stamp(NamedTuple):
    """What lets a broker tell a batch that it has stored already."""

    producer_id: int
    epoch: int
    sequence: int


class Messages(NamedTuple):
    """A message whose key is empty has none."""

    keys: Packed
    values: Packed

    def by_partition(self, partitions: int) -> dict[int, Array]:
        """Share the rows out as Java clients do. Those with no key go to 0, and so keep order."""
        chosen = _partitions(_flat(self.keys), partitions)
        rows = np.argsort(chosen, kind="stable")
        parts = np.split(rows, np.cumsum(np.bincount(chosen))[:-1])
        return {partition: part for partition, part in enumerate(parts) if len(part)}

    def batch(
        self, rows: Array, most_bytes: int, stamp: Stamp, time_ms: int
    ) -> tuple[memoryview, int]:
        """Encode the first of `rows`, and as many more as fit. Also return how many that is."""
        data, count = _records(_flat(self.keys), _flat(self.values), rows, most_bytes)
        header, length = data[:HEADER_BYTES].view(HEADER), len(data) - COUNTED_FROM
        header[0] = (0, length, -1, MAGIC, 0, 0, count - 1, time_ms, time_ms, *stamp, count)
        header["checksum"] = crc32c(data[CHECKED_FROM:].data)
        return data.data, count


class _Flat(NamedTuple):
    """Packed texts as kernels see them."""

    data: Array
    bounds: Array


def _flat(texts: Packed) -> _Flat:
    return _Flat(texts.data, texts.bounds)


@kernel
def _records(keys: _Flat, values: _Flat, rows: Array, most_bytes: int) -> tuple[Array, int]:
    """Write records behind room for the header. All have the batch's time, and no headers."""
    count, room = 0, HEADER_BYTES
    for row in rows:
        size = _size(keys, row) + _size(values, row) + _FRAMING_BYTES
        if count and room + size > most_bytes:
            break
        count, room = count + 1, room + size

    out, at = np.empty(room, np.uint8), HEADER_BYTES
    for place, row in enumerate(rows[:count]):
        key_size, value_size = _size(keys, row), _size(values, row)
        fields = (0, 0, place, key_size if key_size else -1)  # Attributes, time, offset, key.
        size = key_size + varint_size(value_size) + value_size + 1
        for field in fields:
            size += varint_size(field)
        at = put_varint(out, at, size)
        for field in fields:
            at = put_varint(out, at, field)
        at = _put_text(out, at, keys, row)
        at = _put_text(out, put_varint(out, at, value_size), values, row)
        at = put_varint(out, at, 0)
    return out[:at], count


@inlined
def _size(texts: _Flat, row: int) -> int:
    return int(texts.bounds[row + 1] - texts.bounds[row])


@inlined
def _put_text(out: Array, at: int, texts: _Flat, row: int) -> int:
    return put_bytes(out, at, texts.data[texts.bounds[row] : texts.bounds[row + 1]])


@kernel
def _partitions(keys: _Flat, partitions: int) -> Array:
    chosen = np.zeros(len(keys.bounds) - 1, np.int32)
    for row in range(len(chosen) if partitions > 1 else 0):
        key = keys.data[keys.bounds[row] : keys.bounds[row + 1]]
        chosen[row] = (_murmur2(key) & 0x7FFFFFFF) % partitions if len(key) else 0
    return chosen


@inlined
def _murmur2(data: Array) -> int:
    """Austin Appleby's MurmurHash2, with Kafka's seed."""
    factor, low_bits = 0x5BD1E995, 0xFFFFFFFF
    state = 0x9747B28C ^ len(data)
    for start in range(0, len(data), 4):
        word = 0
        for index, byte in enumerate(data[start : start + 4]):
            word |= byte << 8 * index
        if start + 4 <= len(data):
            word = word * factor & low_bits
            state = (state * factor ^ (word ^ word >> 24) * factor) & low_bits
        else:
            state = (state ^ word) * factor & low_bits
    state = (state ^ state >> 13) * factor & low_bits
    return state ^ state >> 15
