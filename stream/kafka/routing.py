"""Turning fetched messages into journal records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from state.arrays import Array
from state.packed import stacked
from stream import journal
from stream.config import Config
from stream.decode.decoder import events_decoder, side_decoders
from stream.decode.json import JsonParser
from stream.decode.parsed import places, repeated
from stream.decode.presets import structured_cloudevent
from stream.journal import Record, Span, Topic
from stream.kafka.cluster import LARGEST_MESSAGE_BYTES
from stream.kafka.wire.reading import Headers
from stream.rejections import RAW_CHARACTERS, rejections

LARGEST_INPUT_BYTES = 4 << 20
"""The most that one record is made from, and so the limit on one message."""


@dataclass
class Fetched:
    """The messages of one partition, which cover its offsets from `start` up to `end`."""

    topic: Topic
    partition: int
    start: int
    end: int
    offsets: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    values: list[bytes] = field(default_factory=list)
    at_end_us: int | None = None
    headers: list[Headers] = field(default_factory=list)
    """Each message's, if the routing `wants_headers`."""
    rewound_from: int | None = None

    @property
    def origin(self) -> str:
        return f"{self.topic.name} partition {self.partition} offset"

    def span(self) -> Span:
        lane = self.topic.lane(self.partition)
        return Span(lane, self.origin, self.start, self.end, self.at_end_us, self.rewound_from)

    def halves(self) -> list["Fetched"]:
        half = len(self.offsets) // 2
        middle = int(self.offsets[half])
        return [
            self._part(self.start, middle, slice(half)),
            self._part(middle, self.end, slice(half, None)),
        ]

    def _part(self, start: int, end: int, messages: slice) -> "Fetched":
        offsets, values = self.offsets[messages], self.values[messages]
        taken = replace(self, offsets=offsets, values=values, headers=self.headers[messages])
        return replace(taken, start=start, end=end, at_end_us=None)


class Routing:
    """Decodes the messages of `topics`. It holds no state."""

    def __init__(self, config: Config, topics: Sequence[Topic]) -> None:
        self._topics = tuple(topics)
        side = side_decoders(config)
        self._decoders = {
            t.name: side[t.name.rpartition(".")[2]] if t.side else events_decoder(config, t.name)
            for t in topics
        }
        self._parsers = {name: JsonParser(d.fields) for name, d in self._decoders.items()}
        self._cloudevents = {
            t.name
            for t in topics
            if not t.side and config.engine.input.layout(t.name).preset == "cloudevents"
        }
        self.wants_headers = bool(self._cloudevents)

    def encoded_records(self, fetched: Sequence[Fetched], arrival_us: int) -> Iterator[bytes]:
        """Yield records that cover what was fetched, each small enough for the journal."""
        if sum(sum(map(len, part.values)) for part in fetched) <= LARGEST_INPUT_BYTES:
            message = self._encode(fetched, self._frames(fetched, arrival_us), arrival_us)
            if len(message) < LARGEST_MESSAGE_BYTES - 1024:
                yield message
                return
        if len(fetched) > 1:
            halves = [fetched[: len(fetched) // 2], fetched[len(fetched) // 2 :]]
        elif len(fetched[0].values) > 1:
            halves = [[half] for half in fetched[0].halves()]
        else:
            yield self._encode(fetched, {"rejected": _too_large(fetched[0])}, arrival_us)
            return
        for half in halves:
            yield from self.encoded_records(half, arrival_us)

    def _encode(
        self, fetched: Sequence[Fetched], frames: dict[str, pl.DataFrame], arrival_us: int
    ) -> bytes:
        spans = tuple(part.span() for part in fetched)
        return journal.encode(
            Record.holding(frames, arrival_us=arrival_us, topics=self._topics, spans=spans)
        )

    def _frames(self, fetched: Sequence[Fetched], arrival_us: int) -> dict[str, pl.DataFrame]:
        frames: dict[str, pl.DataFrame] = {}
        for topic, parser in self._parsers.items():
            parts = [p for p in fetched if p.values and p.topic.name == topic]
            if not parts:
                continue
            documents: list[bytes] = []
            for part in parts:
                documents += self._documents(part)
            parsed = parser.messages(
                documents,
                stacked(repeated(part.origin, len(part.values)) for part in parts),
                np.concatenate([part.offsets for part in parts]),
            )
            for name, rows in self._decoders[topic].check(parsed, arrival_us).items():
                frames[name] = pl.concat([frames[name], rows]) if name in frames else rows
        if "events" in frames and sum(bool(part.values) for part in fetched) > 1:
            frames["events"] = _merged(frames["events"])
        return frames

    def _documents(self, part: Fetched) -> list[bytes]:
        if part.headers and part.topic.name in self._cloudevents:
            return list(map(structured_cloudevent, part.values, part.headers))
        return part.values


def _merged(events: pl.DataFrame) -> pl.DataFrame:
    """Interleave partitions by time, each in its own order, so that none learns from the future."""
    return events.sort(pl.col("ts_us").cum_max().over("origin"), maintain_order=True)


def _too_large(fetched: Fetched) -> pl.DataFrame:
    (value,) = fetched.values
    reason = f"too large: the message has {len(value):,} bytes; split it"
    raw = pl.Series([value[:RAW_CHARACTERS].decode(errors="backslashreplace")])
    return rejections(places(fetched.origin, fetched.offsets), pl.lit(reason), raw)
