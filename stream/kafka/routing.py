"""Turning fetched messages into journal records."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from stream import journal
from stream.config import Config
from stream.decode.decoder import Decoder, events_decoder, side_decoders, with_keys
from stream.decode.json import JsonParser
from stream.decode.parsed import places
from stream.journal import Record, Span, Topic
from stream.kafka.cluster import LARGEST_MESSAGE_BYTES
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
    offsets: list[int] = field(default_factory=list)
    values: list[bytes] = field(default_factory=list)
    at_end_us: int | None = None

    @property
    def origin(self) -> str:
        return f"{self.topic.name} partition {self.partition} offset"

    def span(self) -> Span:
        lane = self.topic.lane(self.partition)
        return Span(lane, self.origin, self.start, self.end, self.at_end_us)

    def halves(self) -> list["Fetched"]:
        half = len(self.offsets) // 2
        where, middle = (self.topic, self.partition), self.offsets[half]
        return [
            Fetched(*where, self.start, middle, self.offsets[:half], self.values[:half]),
            Fetched(*where, middle, self.end, self.offsets[half:], self.values[half:]),
        ]


class Routing:
    """Decodes the messages of `topics`. It holds no state."""

    def __init__(self, config: Config, topics: Sequence[Topic]) -> None:
        self._topics = tuple(topics)
        events, side = events_decoder(config), side_decoders(config)
        self._decoders: Mapping[str, Decoder] = {
            topic.name: side[topic.name.rpartition(".")[2]] if topic.side else events
            for topic in topics
        }
        self._parsers = {d.name: JsonParser(d.fields) for d in self._decoders.values()}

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
            Record(arrival_us=arrival_us, topics=self._topics, spans=spans, frames=frames)
        )

    def _frames(self, fetched: Sequence[Fetched], arrival_us: int) -> dict[str, pl.DataFrame]:
        frames: dict[str, pl.DataFrame] = {}
        for kind, parser in self._parsers.items():
            parts = [p for p in fetched if p.values and self._decoders[p.topic.name].name == kind]
            if not parts:
                continue
            part_of = np.repeat(np.arange(len(parts)), [len(part.values) for part in parts])
            parsed = parser.messages(
                [value for part in parts for value in part.values],
                pl.Series([part.origin for part in parts]).gather(part_of),
                np.concatenate([part.offsets for part in parts]),
            )
            for name, rows in self._decoders[parts[0].topic.name].check(parsed, arrival_us).items():
                frames[name] = pl.concat([frames[name], rows]) if name in frames else rows
        if "events" in frames:
            frames["events"] = with_keys(frames["events"], "id", "object", "session")
        return frames


def _too_large(fetched: Fetched) -> pl.DataFrame:
    (value,) = fetched.values
    reason = f"too large: the message has {len(value):,} bytes; split it"
    raw = pl.Series([value[:RAW_CHARACTERS].decode(errors="backslashreplace")])
    return rejections(places(fetched.origin, np.array(fetched.offsets)), pl.lit(reason), raw)
