"""Checked events, in the form in which the journal keeps them and readers take them."""

from collections.abc import Sequence

import msgspec
import numpy as np
import polars as pl

from state.arrays import Array
from state.packed import Packed

TEXT_FIELDS = ("user", "type", "id", "object", "session")
_NUMBERS = ("ts_us", "value", "offset", "line")


class EventBlock(msgspec.Struct, eq=False):
    """Plain arrays, which take far less memory and time to pass on than a frame's texts."""

    texts: dict[str, Packed]
    numbers: dict[str, Array]
    """`ts_us`; `value`, which may be NaN; and each event's place: `origin`, `offset` and `line`."""
    origins: list[str]
    """What the codes in `origin` stand for. A name may come more than once."""

    @staticmethod
    def of(events: pl.DataFrame) -> "EventBlock":
        numbers = {name: events[name].to_numpy() for name in _NUMBERS}
        origins, numbers["origin"] = _coded(events["origin"])
        texts = Packed.of_columns([events[name] for name in TEXT_FIELDS])
        return EventBlock(dict(zip(TEXT_FIELDS, texts, strict=True)), numbers, origins)

    @staticmethod
    def joined(blocks: Sequence["EventBlock"]) -> "EventBlock":
        blocks = [block for block in blocks if len(block)] or [NO_EVENTS]
        if len(blocks) == 1:
            return blocks[0]
        numbers = {name: np.concatenate([b.numbers[name] for b in blocks]) for name in _NUMBERS}
        origins: list[str] = []
        codes = []
        for block in blocks:
            codes.append(block.numbers["origin"] + np.uint32(len(origins)))
            origins += block.origins
        texts = {name: Packed.joined([b.texts[name] for b in blocks]) for name in TEXT_FIELDS}
        return EventBlock(texts, numbers | {"origin": np.concatenate(codes)}, origins)

    def __len__(self) -> int:
        return len(self.numbers["ts_us"])

    def __getitem__(self, rows: Array) -> "EventBlock":
        texts = {name: column[rows] for name, column in self.texts.items()}
        return EventBlock(texts, {name: n[rows] for name, n in self.numbers.items()}, self.origins)

    def comes_from(self, origin: str) -> Array:
        found: Array = np.array([name == origin for name in self.origins], np.bool_)
        return found.take(self.numbers["origin"])

    def to_frame(self) -> pl.DataFrame:
        texts = {name: column.to_column() for name, column in self.texts.items()}
        origin = pl.Series(self.origins, dtype=pl.String).gather(self.numbers["origin"])
        return pl.DataFrame(texts | self.numbers | {"origin": origin}, nan_to_null=True)


def _coded(origin: pl.Series) -> tuple[list[str], Array]:
    if len(origin) and (origin == origin[0]).all():  # As is usual, and far quicker to find.
        return [origin[0]], np.zeros(len(origin), np.uint8)
    names = origin.unique(maintain_order=True)
    return names.to_list(), origin.cast(pl.Enum(names)).to_physical().to_numpy()


NO_EVENTS = EventBlock(
    dict.fromkeys(TEXT_FIELDS, Packed.of_bytes([])),
    dict.fromkeys((*_NUMBERS, "origin"), np.zeros(0, np.int64)),
    [],
)
