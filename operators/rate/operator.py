"""The operator: at each close, follow the gaps, estimate rates and flag long silences."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import polars as pl

from operators.accuracy import Accuracy, Measure
from operators.base import RECORD, Day, Events, Operator, Outputs, Schema, World, records
from operators.days import DAY_US, day_text
from operators.rate.behaviors import Behaviors
from operators.rate.casebook import Casebook
from operators.rate.cases import GAPS, MIN_EPISODES
from operators.rate.clock import Clock
from operators.rate.model import (
    CLASSES,
    PERIOD_DAYS,
    RARE,
    RateModel,
    as_lists,
    in_parts,
    poisson_model,
    rate_class,
)
from operators.rate.options import Options
from operators.rate.returns import BINS, Returns
from operators.rate.tracks import NONE, Episodes, Tracks
from state.arrays import Array, mix
from state.tables import Rows

SCHEMA: Schema = {
    **RECORD,
    "behavior": pl.String,
    "day": pl.String,
    "rate": pl.Float64,
    "rate_p": pl.List(pl.Float64),
    "next_p": pl.List(pl.Float64),
    "overdue": pl.Boolean,
    "due_days": pl.Float64,
    "learned": pl.Boolean,
}
_NOTABLE_CHANGE = 0.2
_LEAST_P = 1e-9
_MEASURES = {
    "rate": Measure("top-1", "the most common class", decay=0.5),  # Scored once a period.
    "next-episode": Measure("log-loss", "everyone's gaps, pooled"),
}


class Rate(Operator):
    """A rate is estimated at a pair's third episode, and again at the end of each period.

    A record is published if that changes the estimate, and when `overdue` is set or cleared.
    """

    name = "rate"
    emits: ClassVar[Mapping[str, Schema]] = {"rates": SCHEMA}

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.options = world.settings.section("rate", Options)
        self.behaviors = Behaviors(world)
        self.casebook = Casebook(world, self.options)
        self.tracks = Tracks(world.scope)
        self._clock = Clock(world)
        self._returns = Returns(world.scope)
        self._accuracy = Accuracy(world.scope, self.name, _MEASURES)

    def restore(self) -> None:
        self.behaviors.restore()
        self.casebook.restore()

    def on_day(self, day: Day, upstream: Mapping[str, Rows]) -> Outputs:
        self.behaviors.refresh()
        self._returns.fit(len(self.behaviors.names))
        is_live = np.zeros(len(self.world.users), np.bool_)
        is_live[day.users] = True
        self.tracks.prune(is_live, self.behaviors.in_use, self._clock.now_us)

        tracks = self.tracks.rows
        was_overdue = tracks["overdue"].copy()
        episodes = self._episodes(day.events, day.number)
        if len(day.late):
            late = self._episodes(day.late, day.number)
            episodes = Episodes(*map(np.concatenate, zip(late, episodes, strict=True)))
        if self._clock.counts(day):
            changed = self._count_day(episodes)
        else:
            self.tracks.touch(episodes, self._clock.now_us)
            changed = np.zeros(len(tracks), np.bool_)
        changed[: len(was_overdue)] |= was_overdue != tracks["overdue"][: len(was_overdue)]
        return {"rates": self._records(day.number, np.flatnonzero(changed))}

    def describe(self, user: int) -> dict[str, Any]:
        rows = np.flatnonzero(self.tracks.rows["user"] == user)
        if not len(rows):
            return {}
        return {"rates": self._standing(rows).drop("user").sort("behavior").to_dicts()}

    def overdue(self, limit: int | None = None) -> pl.DataFrame:
        """List the overdue pairs, by how many times over their silence has passed its due."""
        rows = np.flatnonzero(self.tracks.rows["overdue"])
        times_over = pl.col("silent_days") / pl.col("due_days")
        listed = self._standing(rows).select("user", "behavior", "rate", "silent_days", "due_days")
        return listed.sort(-times_over, "user", "behavior").slice(0, limit)

    def report(self) -> dict[str, Any]:
        return self._accuracy.report()

    def _episodes(self, events: Events, today: int) -> Episodes:
        index, behavior = self.behaviors.of(events.type)
        return Episodes(events.user[index], behavior, self._clock.instants_us(events, today)[index])

    def _count_day(self, episodes: Episodes) -> Array:
        """Take a day on which the clock runs, and mark the tracks with a new estimate."""
        clock, tracks, period = self._clock, self.tracks.rows, self._clock.period
        returns, waited_days = self.tracks.advance(
            episodes, clock.now_us, clock.period_start_us, len(self.behaviors.names)
        )
        losses = (
            -(returns * np.log(p[..., :BINS].clip(_LEAST_P))).sum()
            for p in (self._returns.next_p(), self._returns.pooled_next_p())
        )
        self._accuracy.add("next-episode", returns.sum(), *losses)
        self._returns.learn(returns, waited_days)
        self.casebook.note_returns(self.tracks)
        clock.tick()

        changed: Array = tracks["rate_class"] == NONE
        new = np.flatnonzero(changed)
        for model, rows in self._by_model(new):
            t12, t23 = tracks["gaps"][rows, :2].T
            self._estimate(rows, model, model.rate_p_of_three(t12, t23))
        tracks["gap_class"][new] = tracks["rate_class"][new]
        if clock.period > period:
            changed[self._end_period(period)] = True

        every = slice(None)
        tracks["overdue"][:] |= self._silent_days(every) > self._due_days(every)
        return changed

    def _end_period(self, period: int) -> Array:
        """Score, learn and estimate anew. Return the rows whose estimate has changed."""
        tracks = self.tracks.rows
        regular = tracks["n"] >= MIN_EPISODES
        self._score_rates()
        self.casebook.add(self.tracks, np.flatnonzero(regular), period)
        changed = [np.zeros(0, np.int64)]
        for model, rows in self._by_model(np.arange(len(tracks))):
            rate_p = np.tile(RARE, (len(rows), 1))
            gaps = tracks["gaps"][rows[regular[rows]]].T
            rate_p[regular[rows]] = model.rate_p(dict(zip(GAPS[:-1], gaps[:-1], strict=True)))
            changed.append(self._estimate(rows, model, rate_p))
        # A silence must not excuse itself by lowering the rate, so the others keep their class.
        renewed = regular & ~tracks["overdue"]
        tracks["gap_class"][renewed] = tracks["rate_class"][renewed]
        self.tracks.begin_period()
        return np.concatenate(changed)

    def _score_rates(self) -> None:
        """Judge the estimates that stood during the period by the rates that were counted."""
        tracks = self.tracks.rows
        truth = rate_class(tracks["n"] / PERIOD_DAYS)
        counts = np.zeros((len(self.behaviors.names), CLASSES), np.int64)
        np.add.at(counts, (tracks["behavior"], truth), 1)
        hits = (truth == tracks["rate_class"]).sum()
        self._accuracy.add("rate", len(truth), hits, counts.max(axis=1).sum())

    def _by_model(self, rows: Array) -> Iterator[tuple[RateModel, Array]]:
        if not len(rows):
            return
        behavior = self.tracks.rows["behavior"][rows]
        order = behavior.argsort(kind="stable")
        codes, starts = np.unique(behavior[order], return_index=True)
        unlearned = []
        for code, group in zip(codes.tolist(), np.split(rows[order], starts)[1:], strict=True):
            if model := self.casebook.model(code):
                yield model, group
            else:
                unlearned.append(group)
        if unlearned:
            yield poisson_model(), np.concatenate(unlearned)

    def _estimate(self, rows: Array, model: RateModel, rate_p: Array) -> Array:
        """Store the estimates that differ enough from those that stand, and return their rows."""
        tracks = self.tracks.rows
        rate, likeliest = rate_p @ model.class_rates, rate_p.argmax(axis=1)
        moved = abs(rate - tracks["rate"][rows]) > _NOTABLE_CHANGE * tracks["rate"][rows]
        differs = moved | (likeliest != tracks["rate_class"][rows])
        changed: Array = rows[differs]
        tracks["rate"][changed], tracks["rate_class"][changed] = rate[differs], likeliest[differs]
        tracks["rate_p"][changed] = in_parts(rate_p[differs])
        tracks["learned"][changed] = model is not poisson_model()
        return changed

    def _cells(self, rows: Array | slice) -> tuple[Array, Array]:
        return self.tracks.rows["behavior"][rows], self.tracks.rows["gap_class"][rows]

    def _due_days(self, rows: Array | slice) -> Array:
        due: Array = self._returns.due_days(self.options.overdue_after)[self._cells(rows)]
        return due

    def _silent_days(self, rows: Array | slice) -> Array:
        silent: Array = (self._clock.now_us - self.tracks.rows["last_us"][rows]) / DAY_US
        return silent

    def _fields(self, rows: Array) -> dict[str, Any]:
        tracks = self.tracks.rows
        return {
            "user": self.world.users.texts(tracks["user"][rows]),
            "behavior": self.behaviors.names.texts(tracks["behavior"][rows]),
            "rate": tracks["rate"][rows].astype(np.float64).round(4),
            "rate_p": as_lists(tracks["rate_p"][rows]),
            "next_p": as_lists(in_parts(self._returns.next_p())[self._cells(rows)]),
            "overdue": tracks["overdue"][rows],
            "due_days": self._due_days(rows).round(2),
            "learned": tracks["learned"][rows],
        }

    def _standing(self, rows: Array) -> pl.DataFrame:
        return pl.DataFrame(self._fields(rows) | {"silent_days": self._silent_days(rows).round(2)})

    def _records(self, day: int, rows: Array) -> pl.DataFrame:
        if not len(rows):
            return pl.DataFrame()
        user, behavior = (self.tracks.rows[column][rows] for column in ("user", "behavior"))
        order = mix(self.world.users.keys[user], self.behaviors.names.keys[behavior]).argsort()
        fields, date = self._fields(rows[order]), day_text(day)
        ids = pl.Series([f"{date}/"]) + self.behaviors.id_parts[behavior[order]] + fields["user"]
        return records(SCHEMA, id=ids, version=1, day=date, **fields)
