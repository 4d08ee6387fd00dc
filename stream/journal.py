"""The journal: the one order in which readers see the input.

A record holds facts only. Whatever depends on state is decided by the readers, so that a replay
decides it the same way.
"""

import io
from collections.abc import Mapping
from typing import Any

import lz4.block
import msgspec
import numpy as np
import polars as pl

from state.arrays import Array
from state.errors import StateError
from stream.block import NO_EVENTS, EventBlock

PLACE = pl.Schema({"origin": pl.String, "offset": pl.Int64, "line": pl.Int32})
"""Where a row came from: `events.csv line` and 17, say. `line` counts within a message, or is 0."""

FORMAT_VERSION = 2


class Topic(msgspec.Struct, frozen=True):
    """A source topic. One that is deleted and made again has another `id`."""

    name: str
    id: str
    partitions: int
    side: bool = False

    def lane(self, partition: int) -> str:
        """Name a partition for good."""
        return f"{self.id}/{partition}"


class Span(msgspec.Struct, frozen=True):
    """The offsets of one source partition that a record covers, from `start` up to `end`."""

    lane: str
    origin: str
    start: int
    end: int
    at_end_us: int | None = None
    """A wall-clock time at which the partition held nothing past `end`."""
    rewound_from: int | None = None
    """The broker lost its last messages, up to this offset, and gives their offsets out anew."""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """Decoded input. Files have no `topics`, and one span that covers no offsets."""

    arrival_us: int
    topics: tuple[Topic, ...] = ()
    spans: tuple[Span, ...] = ()
    events: EventBlock = msgspec.field(default_factory=lambda: NO_EVENTS)
    frames: dict[str, pl.DataFrame] = {}
    """Other rows with their `PLACE`, under `rejected` or the name of a side input."""
    final: dict[str, int] | None = None
    """Close every day once each of these lanes has reached its offset."""
    erase: tuple[str, ...] = ()
    """Users to erase, with all that they did up to `arrival_us`."""
    format: int = FORMAT_VERSION

    @staticmethod
    def holding(frames: Mapping[str, pl.DataFrame], **fields: Any) -> "Record":
        """Make a record of a decoder's frames, which may include `events`."""
        others = {name: rows for name, rows in frames.items() if name != "events"}
        events = EventBlock.of(frames["events"]) if "events" in frames else NO_EVENTS
        return Record(events=events, frames=others, **fields)

    @property
    def row_count(self) -> int:
        return len(self.events) + sum(map(len, self.frames.values()))


def encode(record: Record) -> bytes:
    """Serialise as MessagePack, with arrays as LZ4 blocks, and frames as Arrow streams."""
    return msgspec.msgpack.encode(record, enc_hook=_packed)


def decode(message: bytes) -> Record:
    try:
        record = msgspec.msgpack.decode(message, type=Record, dec_hook=_unpacked)
    except msgspec.DecodeError as error:
        raise StateError(f"the journal holds a message that is not a record: {error}") from error
    if record.format != FORMAT_VERSION:
        raise StateError(f"the journal has format {record.format}, not {FORMAT_VERSION}")
    return record


def _packed(rows: pl.DataFrame | Array) -> memoryview | tuple[str, bytes]:
    if isinstance(rows, np.ndarray):
        return rows.dtype.str, lz4.block.compress(rows)
    rows.write_ipc_stream(buffer := io.BytesIO(), compression="lz4")
    return buffer.getbuffer()


def _unpacked(kind: type, data: Any) -> pl.DataFrame | Array:
    if kind is pl.DataFrame:
        return pl.read_ipc_stream(data)
    dtype, block = data
    return np.frombuffer(lz4.block.decompress(block), dtype)
