"""Taking the committed messages out of record batches."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np
from kafka import codec

from state.arrays import Array, inlined, kernel
from stream.kafka.wire.layout import (
    CODEC_BITS,
    CONTROL_BIT,
    COUNTED_FROM,
    HEADER,
    HEADER_BYTES,
    MAGIC,
    MAGIC_AT,
    get_varint,
    put_bytes,
)

Headers = list[tuple[bytes, bytes | None]]

_CODECS = (bytes, codec.gzip_decode, codec.snappy_decode, codec.lz4_decode, codec.zstd_decode)
_MOST_UNPACKED_BYTES = 8 << 20
_LEAST_RECORD_BYTES = 7
_NIL, _BINARY, _LIST = 0xC0, 0xC6, 0xDD  # MessagePack's tags.
_values = msgspec.msgpack.Decoder(list[bytes]).decode
_values_and_headers = msgspec.msgpack.Decoder(list[tuple[bytes, Headers]]).decode


class Taken(NamedTuple):
    """Messages of one partition. A null value is empty."""

    end: int
    """The offset to read next, which may lie behind markers and aborted messages."""
    offsets: Array
    values: list[bytes]
    headers: list[Headers]


def take(
    fetched: bytes, start: int, aborted: Iterable[tuple[int, int]], *, with_headers: bool
) -> Taken:
    """Read from offset `start` on. Raise ValueError if the batches are damaged or of an old kind.

    `aborted` gives the producer and the first offset of each transaction to leave out.
    """
    data = np.frombuffer(fetched, np.uint8)
    places = _whole_batches(data)
    if len(places) == 1:
        return Taken(start, np.zeros(0, np.int64), [], [])
    heads = _heads(data, places[:-1])
    is_wanted = _committed(heads, aborted)
    # The batches to leave out are read as empty ones.
    starts, ends = np.where(is_wanted, places[:-1] + HEADER_BYTES, places[1:]), places[1:]
    if (codecs := (heads["attributes"] & CODEC_BITS) * is_wanted).any():
        data, starts, ends = _unpacked(fetched, starts, ends, codecs)
    last = heads[len(starts) - 1]
    end = max(int(last["first_offset"] + last["last_offset_delta"]) + 1, start)

    first_offsets = heads["first_offset"].astype(np.int64)
    offsets, listed = _records(data, starts, ends, first_offsets, start, with_headers)
    if not with_headers:
        return Taken(end, offsets, _values(listed.data), [])
    pairs = _values_and_headers(listed.data)
    return Taken(end, offsets, [pair[0] for pair in pairs], [pair[1] for pair in pairs])


def _heads(data: Array, places: Array) -> Array:
    """Return the headers that begin at these places, from a view that has one at every byte."""
    everywhere: Array = np.ndarray(len(data) - HEADER_BYTES + 1, HEADER, data, strides=(1,))
    heads: Array = everywhere[places]
    return heads


def _committed(heads: Array, aborted: Iterable[tuple[int, int]]) -> Array:
    """A producer has one transaction open at a time, so its next marker ends that."""
    is_marker: Array = heads["attributes"] & CONTROL_BIT != 0
    wanted = ~is_marker
    for producer_id, first_offset in aborted:
        since = (heads["producer_id"] == producer_id) & (heads["first_offset"] >= first_offset)
        wanted &= ~since | np.logical_or.accumulate(since & is_marker)
    return wanted


def _unpacked(
    fetched: bytes, starts: Array, ends: Array, codecs: Array
) -> tuple[Array, Array, Array]:
    """Decompress batches, but only the first few if they turn out to be large."""
    parts, bounds = [], [0]
    for start, end, number in zip(starts.tolist(), ends.tolist(), codecs.tolist(), strict=True):
        try:
            parts.append(_CODECS[number](fetched[start:end]))
        except Exception as error:  # Each codec has errors of its own.
            raise ValueError(f"a batch cannot be decompressed: {error}") from error
        bounds.append(bounds[-1] + len(parts[-1]))
        if bounds[-1] >= _MOST_UNPACKED_BYTES:
            break
    return np.frombuffer(b"".join(parts), np.uint8), np.array(bounds[:-1]), np.array(bounds[1:])


@kernel
def _whole_batches(data: Array) -> Array:
    """Return where each batch begins, and where the last ends. A broker may cut off one more."""
    places, count = np.zeros(len(data) // HEADER_BYTES + 1, np.int64), 0
    while places[count] + MAGIC_AT < len(data):
        batch, length = data[places[count] :], 0
        if batch[MAGIC_AT] != MAGIC:
            raise ValueError("a batch is damaged, or in the format of Kafka 0.10 or earlier")
        for byte in batch[COUNTED_FROM - 4 : COUNTED_FROM]:
            length = length << 8 | byte
        if COUNTED_FROM + length < HEADER_BYTES:
            raise ValueError("a batch is damaged")
        if COUNTED_FROM + length > len(batch):
            break
        places[count + 1] = places[count] + COUNTED_FROM + length
        count += 1
    return places[: count + 1]


@kernel
def _records(
    data: Array, starts: Array, ends: Array, first_offsets: Array, start: int, with_headers: bool
) -> tuple[Array, Array]:
    """Return the offsets from `start` on, and their messages as a list in MessagePack.

    msgspec makes the objects of that list far faster than Python could slice them out.
    """
    offsets, count = np.empty(len(data) // _LEAST_RECORD_BYTES, np.int64), 0
    out, to = np.empty(len(data) * (8 if with_headers else 1) + 32, np.uint8), 5
    for batch in range(len(starts)):
        rest = data[starts[batch] : ends[batch]]
        while len(rest):
            size, at = get_varint(rest, 0)
            if not _LEAST_RECORD_BYTES - 1 <= size <= len(rest) - at:
                raise ValueError("a record is damaged")
            record, rest = rest[at : at + size], rest[at + size :]
            _, at = get_varint(record, 1)  # After the attributes: the time.
            delta, at = get_varint(record, at)
            if first_offsets[batch] + delta < start:
                continue
            offsets[count] = first_offsets[batch] + delta
            count += 1
            key_size, at = get_varint(record, at)
            at += min(max(key_size, 0), size)
            to = _put_head(out, to, _LIST, 2) if with_headers else to
            to, at = _move_field(out, to, record, at, False)
            headers, at = get_varint(record, at)
            to = _put_head(out, to, _LIST, headers) if with_headers else to
            while with_headers and headers > 0 and at < size:
                to, at = _move_field(out, _put_head(out, to, _LIST, 2), record, at, False)
                to, at = _move_field(out, to, record, at, True)
                headers -= 1
            if at > size or (with_headers and headers):
                raise ValueError("a record is damaged")
    _put_head(out, 0, _LIST, count)
    return offsets[:count], out[:to]


@inlined
def _move_field(out: Array, to: int, record: Array, at: int, nullable: bool) -> tuple[int, int]:
    size, at = get_varint(record, at)
    if size < 0 and nullable:
        out[to] = _NIL
        return to + 1, at
    size = min(max(size, 0), len(record))
    field = record[at : at + size]
    return put_bytes(out, _put_head(out, to, _BINARY, len(field)), field), at + size


@inlined
def _put_head(out: Array, to: int, tag: int, size: int) -> int:
    out[to] = tag
    for place in range(4):
        out[to + 1 + place] = size >> 24 - 8 * place & 0xFF
    return to + 5
