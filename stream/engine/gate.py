"""The gate that every reader starts with. It decides what becomes of each input."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from operators.base import Batch, World
from operators.days import DAY_US, HOUR_US, day_text, local_us
from state.arrays import Array, mix
from state.tables import Document
from stream.decode.decoder import SIDE_USERS
from stream.decode.texts import text_keys
from stream.engine.duplicates import SeenEvents
from stream.engine.identities import USER_FIELDS, Identities
from stream.engine.ledger import Ledger
from stream.engine.offsets import Offsets
from stream.engine.tombstones import REASON as ERASED
from stream.engine.tombstones import Tombstones
from stream.engine.waiting import Waiting
from stream.engine.watermark import Watermark
from stream.journal import Record
from stream.rejections import rejections

MOST_TYPES = 2000
_USER_FIELDS = SIDE_USERS | {"identities": USER_FIELDS}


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


@dataclass(frozen=True)
class Erase:
    users: Sequence[str]
    at_us: int


Step = Batch | Side | Close | Rejected | Erase


class Gate:
    """Turns records into steps. How records are grouped changes only the size of the batches."""

    def __init__(self, world: World, idle_after_us: int, hours: Iterable[int]) -> None:
        self._world = world
        cuts = np.array(sorted({0, *hours}))
        self._cut_before = cuts[np.searchsorted(cuts, np.arange(24), "right") - 1]
        self._ledger = world.scope.add(Document("gate.ledger", Ledger()))
        self.tombstones = Tombstones(world.scope)
        self.identities = Identities(world)
        self._offsets = Offsets(world.scope)
        self._watermark = Watermark(world.scope, idle_after_us)
        self._seen = SeenEvents(world.scope, world.settings.late_horizon.days)

    @property
    def ledger(self) -> Ledger:
        return self._ledger.value

    @property
    def watermark_us(self) -> int:
        return self._watermark.us

    def admit(self, records: Sequence[Record]) -> Iterator[Step]:
        """Yield the steps that follow from the records. Take each before asking for the next."""
        records = [self._offsets.take(record) for record in records]
        waiting = Waiting([record.events for record in records], self._world.settings.timezone)
        end = 0
        for record in records:
            start, end = end, end + len(record.events)
            if record.frames.keys() & _USER_FIELDS:  # They take effect after earlier events.
                yield from self._accept(waiting, start)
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
                self._trust_lead()
                yield from self._open(self.ledger.last_day and (self.ledger.last_day + 1) * 24)
            if record.erase:
                yield from self._accept(waiting, end)
                yield Erase(self.identities.with_previous(record.erase), record.arrival_us)
        yield from self._accept(waiting, end)
        self._trust_lead()

    def _other_rows(self, record: Record) -> Iterator[Step]:
        self.ledger.read += record.row_count
        for name, rows in record.frames.items():
            if name == "rejected":
                yield from self._reject(rows)
            elif name in _USER_FIELDS:
                yield from self._accept_side(name, rows)

    def _accept_side(self, name: str, rows: pl.DataFrame) -> Iterator[Step]:
        """An erased user's records that bear no time are refused until a new event comes."""
        for column in _USER_FIELDS[name] if self.tombstones else ():
            erased_at_us = self.tombstones.erased_at_us(text_keys(rows[column]))
            if name == "identities":
                erased = rows["ts_us"].to_numpy() <= erased_at_us
            else:
                erased = (erased_at_us > 0) & (self._world.users.find(rows[column].to_list()) < 0)
            refused = rows.filter(erased)
            yield from self._reject(_blanked(rejections(refused, pl.lit(ERASED), refused[column])))
            rows = rows.filter(~erased)
        if len(rows):
            self.ledger.accepted += len(rows)
            if name == "identities":
                name, rows = "profiles", self.identities.link(rows)
        if len(rows):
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

    def _accept(self, waiting: Waiting, end: int) -> Iterator[Step]:
        """Decide on the waiting events up to `end`, during which no day closes."""
        world, ledger = self._world, self.ledger
        rows = waiting.take(end)
        if not len(rows):
            return

        if self.tombstones:
            erased_at_us = self.tombstones.erased_at_us(waiting.keys["user"][rows])
            erased = waiting.ts_us[rows] <= erased_at_us
            if erased.any():
                yield from self._reject(_blanked(waiting.rejections(rows[erased], ERASED)))
                rows = rows[~erased]

        oldest_day = ledger.open_day - world.settings.late_horizon.days
        too_late = waiting.day[rows] < oldest_day
        if too_late.any():
            reason = f"too late: dated before {day_text(oldest_day)}, the end of late_horizon"
            yield from self._reject(waiting.rejections(rows[too_late], reason))
            rows = rows[~too_late]

        types = waiting.codes("type", rows, world.types, MOST_TYPES - len(world.types))
        if (types < 0).any():
            reason = f"too many types: the limit is {MOST_TYPES}; put details in the object"
            yield from self._reject(waiting.rejections(rows[types < 0], reason))
            rows, types = rows[types >= 0], types[types >= 0]

        users = waiting.codes("user", rows, world.users)
        id_keys = waiting.keys["id"][rows]
        keys = mix(world.users.keys[users], id_keys) * (id_keys != 0)
        users = self.identities.resolve(users, waiting.ts_us[rows])
        is_new = self._seen.admit(keys, waiting.day[rows], oldest_day)
        ledger.duplicates += int((~is_new).sum())
        if is_new.any():
            batch = waiting.batch(rows[is_new], users[is_new], types[is_new], ledger.open_day)
            ledger.accept(batch)
            yield self.tombstones.without_erased_objects(batch) if self.tombstones else batch

    def _reject(self, rows: pl.DataFrame) -> Iterator[Step]:
        if len(rows):
            self.ledger.reject(rows)
            yield Rejected(rows)

    def _trust_lead(self) -> None:
        if self.ledger.ahead:
            lead_us = local_us(np.array([self._watermark.lead_us]), self._world.settings.timezone)
            self.ledger.trust(int(lead_us[0] // DAY_US))


def _blanked(rejected: pl.DataFrame) -> pl.DataFrame:
    return rejected.with_columns(raw=pl.lit(""))


def _span_of_events(record: Record) -> Array:
    """Return the index of each event's span. All files share one, whatever their names."""
    places = {span.origin: index for index, span in enumerate(record.spans)}
    spans = np.array([places.get(origin, 0) for origin in record.events.origins], np.int64)
    return spans.take(record.events.numbers["origin"])
