"""The gate that every reader starts with. It decides what becomes of each input."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import polars as pl

from operators.base import Batch, World
from operators.days import DAY_US, HOUR_US, MINUTE_US, day_text, local_us, ts_text
from state.arrays import Array, mix
from state.tables import Document
from stream.decode.decoder import SIDE_USERS
from stream.engine.duplicates import SeenEvents
from stream.engine.offsets import Offsets
from stream.engine.watermark import Watermark
from stream.journal import Record
from stream.rejections import count_reasons, rejections

MOST_TYPES = 2000


@dataclass(frozen=True)
class Side:
    name: str
    rows: pl.DataFrame


@dataclass(frozen=True)
class Close:
    """Time is sealed up to `open_hour`. Hours are local and count from 1970; 0 is the start."""

    first_hour: int
    open_hour: int


@dataclass(frozen=True)
class Rejected:
    rows: pl.DataFrame


Step = Batch | Side | Close | Rejected


class Ledger(msgspec.Struct):
    """What has become of the input: each row is applied, a duplicate or rejected."""

    applied: int = 0
    duplicates: int = 0
    rejected: dict[str, int] = {}
    late: int = 0
    """Of the applied events, those whose day had closed."""
    open_hour: int = 0
    """The last midnight or declared hour that the watermark has passed, counted from 1970."""
    newest_day: int = 0

    @property
    def open_day(self) -> int:
        """The first day that has not closed, or 0 before the watermark is known."""
        return self.open_hour // 24


class Gate:
    """Turns records into steps. How records are grouped changes only the size of the batches."""

    def __init__(self, world: World, idle_after_us: int, hours: Iterable[int]) -> None:
        self._world = world
        cuts = np.array(sorted({0, *hours}))
        self._cut_before = cuts[np.searchsorted(cuts, np.arange(24), "right") - 1]
        self._ledger = world.scope.add(Document("gate.ledger", Ledger()))
        self._offsets = Offsets(world.scope)
        self._watermark = Watermark(world.scope, idle_after_us)
        self._seen = SeenEvents(world.scope, world.settings.late_horizon.days)

    @property
    def ledger(self) -> Ledger:
        return self._ledger.value

    def admit(self, records: Sequence[Record]) -> Iterator[Step]:
        """Yield the steps that follow from the records. Take each before asking for the next."""
        records = [self._offsets.take(record) for record in records]
        frames = [record.frames["events"] for record in records if "events" in record.frames]
        waiting = _Waiting(frames, self._world.settings.timezone)
        end = 0
        for record in records:
            start, end = end, end + len(record.frames.get("events", ()))
            yield from self._other_rows(record)
            marks_us, waiting.leapt[start:end] = self._watermark.pass_events(
                record, _span_of_events(record), waiting.ts_us[start:end]
            )
            self._watermark.pass_notes(record)
            for index, hour in self._openings(np.append(marks_us, self._watermark.us)):
                yield from self._accept(waiting, min(start + index + 1, end))
                yield from self._open(hour)
            if record.final is not None:
                yield from self._accept(waiting, end)
                yield from self._open(self.ledger.newest_day and (self.ledger.newest_day + 1) * 24)
        yield from self._accept(waiting, end)

    def _other_rows(self, record: Record) -> Iterator[Step]:
        for name, rows in record.frames.items():
            if name == "rejected":
                yield self._reject(rows)
            elif name in SIDE_USERS:
                self.ledger.applied += len(rows)
                yield Side(name, rows)

    def _openings(self, marks_us: Array) -> list[tuple[int, int]]:
        """Find where a rising watermark passes a midnight or a declared hour: index and hour."""
        settings = self._world.settings

        def open_hours(marks_us: Array) -> Array:
            passed_us = np.maximum(marks_us - settings.lateness.us, 0)
            day, hour = np.divmod(local_us(passed_us, settings.timezone) // HOUR_US, 24)
            return np.where(day > 0, day * 24 + self._cut_before[hour], 0)

        if open_hours(marks_us[-1:])[0] <= self.ledger.open_hour:
            return []
        hours, first = np.unique(open_hours(marks_us), return_index=True)
        return list(zip(first.tolist(), hours.tolist(), strict=True))

    def _open(self, hour: int) -> Iterator[Step]:
        if hour > self.ledger.open_hour:
            first_hour, self.ledger.open_hour = self.ledger.open_hour, hour
            yield Close(first_hour, hour)

    def _accept(self, waiting: "_Waiting", end: int) -> Iterator[Step]:
        """Decide on the waiting events up to `end`, during which no day closes."""
        world, ledger = self._world, self.ledger
        rows, waiting.taken = np.arange(waiting.taken, end), end
        if not len(rows):
            return

        oldest_day = ledger.open_day - world.settings.late_horizon.days
        too_late = waiting.day[rows] < oldest_day
        if too_late.any():
            reason = f"too late: dated before {day_text(oldest_day)}, the end of late_horizon"
            yield self._reject(waiting.rejections(rows[too_late], reason))
            rows = rows[~too_late]

        types = self._type_codes(waiting.texts("type", rows))
        if (types < 0).any():
            reason = f"too many types: the limit is {MOST_TYPES}; put details in the object"
            yield self._reject(waiting.rejections(rows[types < 0], reason))
            rows, types = rows[types >= 0], types[types >= 0]

        users = world.users.intern(waiting.texts("user", rows).to_list())
        id_keys = waiting.column("id_key")[rows]
        keys = mix(world.users.keys[users], id_keys) * (id_keys != 0)
        is_new = self._seen.admit(keys, waiting.day[rows], oldest_day)
        ledger.duplicates += int((~is_new).sum())
        if is_new.any():
            batch = waiting.batch(rows[is_new], users[is_new], types[is_new])
            batch = replace(batch, late=batch.day < ledger.open_day)
            ledger.applied += len(batch)
            ledger.late += int(batch.late.sum())
            ledger.newest_day = max(ledger.newest_day, int(batch.day.max()))
            yield batch

    def _type_codes(self, texts: pl.Series) -> Array:
        """Return each type's code, or -1 for new types past the limit."""
        types, listed = self._world.types, texts.to_list()
        codes = types.find(listed)
        if (codes >= 0).all():
            return codes
        new = texts.filter(codes < 0).unique(maintain_order=True)
        types.intern(new.head(MOST_TYPES - len(types)).to_list())
        return types.find(listed)

    def _reject(self, rows: pl.DataFrame) -> Rejected:
        self.ledger.rejected = dict(Counter(self.ledger.rejected) + count_reasons(rows))
        return Rejected(rows)


class _Waiting:
    """The events of some records, as arrays, of which the first `taken` have been decided on."""

    def __init__(self, frames: list[pl.DataFrame], timezone: str) -> None:
        self.taken = 0
        self._frame = pl.concat(frames, rechunk=True) if frames else pl.DataFrame()
        self._arrays: dict[str, Array] = {}
        self.ts_us = np.array(self._frame["ts_us"] if frames else [], np.int64)
        days, time_us = np.divmod(local_us(self.ts_us, timezone), DAY_US)
        self.day, self._minute = days.astype(np.int32), (time_us // MINUTE_US).astype(np.int16)
        self.leapt = np.zeros(len(self.ts_us), np.bool_)

    def column(self, name: str) -> Array:
        if name not in self._arrays:
            self._arrays[name] = self._frame[name].fill_null(0).to_numpy()
        return self._arrays[name]

    def texts(self, name: str, rows: Array) -> pl.Series:
        return self._frame[name].gather(rows)

    def batch(self, rows: Array, users: Array, types: Array) -> Batch:
        return Batch(
            user=users,
            type=types,
            ts_us=self.ts_us[rows],
            day=self.day[rows],
            minute=self._minute[rows],
            object_key=self.column("object_key")[rows],
            session_key=self.column("session_key")[rows],
            value=self.column("value")[rows],
            late=np.zeros(len(rows), np.bool_),
            ahead=self.leapt[rows],
            object=self.texts("object", rows),
        )

    def rejections(self, rows: Array, reason: str) -> pl.DataFrame:
        """The journal does not keep the bytes of good events, so `raw` is the event as read."""
        events = self._frame[rows]
        raw = events.with_columns(ts=ts_text(events["ts_us"])).select(
            pl.struct("id", "user", "ts", "type", "object", "value", "session").struct.json_encode()
        )
        return rejections(events, pl.lit(reason), raw.to_series())


def _span_of_events(record: Record) -> Array:
    """Return the index of each event's span."""
    events = record.frames.get("events", pl.DataFrame())
    if len(record.spans) == 1 or events.is_empty():
        return np.zeros(len(events), np.int64)
    indices = {span.origin: index for index, span in enumerate(record.spans)}
    return np.array(events["origin"].replace_strict(indices, return_dtype=pl.Int64))
