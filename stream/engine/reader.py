"""A reader: a pure fold over the journal, whose state is a checkpoint and a position."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from operators.base import Batch, Day, Operator, Outputs, Schema, World
from operators.days import day_text
from state.errors import StateError
from state.scope import Scope
from state.store import Commit, Store
from state.tables import Document, Names, Reach, Rows
from stream import rejections
from stream.config import Config
from stream.decode.decoder import SIDE_USERS
from stream.decode.texts import text_keys
from stream.engine.gate import Close, Erase, Gate, Rejected, Side
from stream.engine.ledger import Ledger
from stream.engine.open_days import OpenDays
from stream.engine.population import Population
from stream.engine.stored import Position, Setup
from stream.journal import Record


class Reader:
    """Runs the operators of one slot. With a `store`, it carries on from the last commit there.

    A live reader answers its users' events at once. The daily reader seals days, and it
    alone publishes the rejections, on which all agree.
    """

    def __init__(
        self,
        name: str,
        config: Config,
        store: Store | None = None,
        reach: Reach = Reach(),  # noqa: B008
    ) -> None:
        self.name = name
        self._store = store
        settings, scope = config.settings, Scope(name)
        scope.settings |= {
            "timezone": settings.timezone,
            "late_horizon": f"{settings.late_horizon.days}d",
            "live_readers": config.engine.live_readers,
            **{f"behaviors.{key}": layout for key, layout in settings.behaviors.items()},
        }
        daily = name == "daily"
        shard = (0, 1) if daily else (config.readers.index(name), config.engine.live_readers)
        self.world = World(
            settings,
            scope,
            scope.add(Names("users", indexed=True)),
            scope.add(Names("types")),
            shard,
        )
        self._position = scope.add(Document("position", Position()))
        self._population = Population(self.world)
        self._open_days = OpenDays(self.world) if daily else None
        self.operators = {
            kind.name: kind(self.world) for kind in config.operators("daily" if daily else "live")
        }
        self._hours = sorted({hour for op in self.operators.values() for hour in op.hours})
        self._gate = Gate(self.world, config.engine.idle_after.us, self._hours)
        setup = scope.add(Document("setup", Setup()))

        if store is not None:
            scope.load(store, reach)
        if dropped := set(setup.value.operators) - set(self.operators):
            raise StateError(f"operators: the state needs {', '.join(sorted(dropped))} to stay on")
        setup.value = Setup(config.table, list(self.operators))
        self._population.fit()
        if reach.whole:
            self._restore()

    @property
    def position(self) -> Position:
        """Whoever feeds the reader from a journal topic keeps this up to date."""
        return self._position.value

    @property
    def ledger(self) -> Ledger:
        return self._gate.ledger

    @property
    def watermark_us(self) -> int:
        return self._gate.watermark_us

    @property
    def emits(self) -> dict[str, Schema]:
        schemas = {k: v for operator in self.operators.values() for k, v in operator.emits.items()}
        return schemas | ({"rejected": rejections.SCHEMA} if self.name == "daily" else {})

    def apply(self, records: Sequence[Record]) -> Iterator[tuple[str, pl.DataFrame]]:
        """Fold in the records, yielding each output's name and records. Read it to its end."""
        for outputs in self._outputs(records):
            yield from ((name, rows) for name, rows in outputs.items() if len(rows))

    def checkpoint(self) -> Commit:
        return self.world.scope.checkpoint()

    def describe(self, user: int) -> dict[str, Any]:
        described = {k: v for op in self.operators.values() for k, v in op.describe(user).items()}
        open_day = self.ledger.open_day
        return {"open_day": day_text(open_day) if open_day else None, **described}

    def report(self) -> dict[str, dict[str, Any]]:
        """Merge the operators' figures, by heading."""
        merged: dict[str, dict[str, Any]] = {}
        for operator in self.operators.values():
            for heading, figures in operator.report().items():
                merged.setdefault(heading, {}).update(figures)
        return merged

    def _outputs(self, records: Sequence[Record]) -> Iterator[Outputs]:
        for step in self._gate.admit(records):
            match step:
                case Batch():
                    yield from self._take_events(step)
                case Close():
                    yield from self._close(step)
                case Erase():
                    self._erase(step)
                case Side() if self.name == "daily":
                    self._take_side(step)
                case Rejected() if self.name == "daily":
                    yield {"rejected": rejections.rejected_records(step.rows)}

    def _take_events(self, batch: Batch) -> Iterator[Outputs]:
        self._population.fit()
        self._population.arrive(batch)
        if self._open_days is None:
            parts = self._population.in_turn(batch, batch.day >= self.ledger.first_parked_day)
        else:
            self._open_days.add(batch)
            parts = iter([batch])
        for part in parts:
            for operator in self.operators.values():
                yield operator.on_events(part)

    def _take_side(self, side: Side) -> None:
        rows = side.rows.with_columns(
            pl.Series(column, self.world.users.intern(side.rows[column].to_list()))
            for column in SIDE_USERS[side.name]
        )
        self._population.fit()
        next_day = self.ledger.open_day and self.ledger.open_day + 1
        for operator in self.operators.values():
            operator.on_side(side.name, rows, next_day)

    def _erase(self, erase: Erase) -> None:
        if self._store is not None:
            self.world.scope.recall(self._store)
        keys, codes = text_keys(pl.Series(erase.users)), self.world.users.find(erase.users)
        self._gate.tombstones.add(keys, erase.at_us)
        self._population.fit()
        self._population.forget(np.unique(codes[codes >= 0]))
        for text, key in zip(erase.users, keys.tolist(), strict=True):
            self.ledger.erase(text)
            if self._open_days is not None:
                self._open_days.erase_object(key)
            for operator in self.operators.values():
                operator.erase(text, key)
        self._restore()

    def _close(self, close: Close) -> Iterator[Outputs]:
        self._population.fit()
        day, open_day = close.first_hour // 24, close.open_hour // 24
        if self._open_days is None:
            self._population.retire_silent(open_day - 1)
            self._move(day, open_day)
            return
        while True:
            if not self._population.anyone_live():  # With nobody to forecast, decades pass at once.
                next_day = min(self._open_days.next_busy_day(day, open_day), open_day)
                self._move(day, next_day)
                day = next_day
            for hour in self._hours:
                if close.first_hour < day * 24 + hour <= close.open_hour:
                    yield from self._pass_hour(day, hour, self._open_days)
            if day == open_day:
                return
            yield from self._seal(day, self._open_days)
            self._move(day, day + 1)
            day += 1

    def _pass_hour(self, number: int, hour: int, open_days: OpenDays) -> Iterator[Outputs]:
        events = open_days.before(number, hour)
        day = Day(number, events, events[:0], self._population.live())
        for operator in self.operators.values():
            if hour in operator.hours and len(day.users):
                yield operator.on_hour(day, hour, self._upstream(operator))

    def _seal(self, number: int, open_days: OpenDays) -> Iterator[Outputs]:
        events, late = open_days.seal(number)
        self._population.enliven(late)
        self._population.enliven(events)
        self._population.retire_silent(number)
        self._population.retire_given_up(self._gate.identities.given_up(number), number)
        day = Day(number, events, late, self._population.live())
        for operator in self.operators.values():
            yield operator.on_day(day, self._upstream(operator))

    def _upstream(self, operator: Operator) -> dict[str, Rows]:
        return {
            name: self.operators[name].shared() for name in operator.reads if name in self.operators
        }

    def _move(self, day: int, next_day: int) -> None:
        for table in self.world.scope:
            table.age(next_day, stored=self._store is not None)
        forgot = self._population.forget_departed(day, next_day)
        if forgot or (self._open_days and next_day > day and not self._population.anyone_live()):
            self._restore()

    def _restore(self) -> None:
        for operator in self.operators.values():
            operator.restore()
