"""The operator: at each close, learn from the day that ends and forecast the day that begins."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
import polars as pl
from scipy.special import ndtr

from operators.activity.observation import Roster, active_users, daily_features
from operators.activity.outage import OutageWatch
from operators.activity.personal import Personal
from operators.activity.readout import Readout
from operators.activity.social import Influence, Social
from operators.base import RECORD, Day, Events, Operator, Outputs, Schema, World, records
from operators.days import day_text
from operators.settings import Section
from state.arrays import Array
from state.tables import Rows


class Options(Section, frozen=True):
    """What makes a day active."""

    types: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] | None = None
    """By default, every type."""
    min_value: float | None = None
    """What the values of the day's events of those types must add up to."""

    def __post_init__(self) -> None:
        if self.min_value is not None and not math.isfinite(self.min_value):
            raise ValueError(f"min_value: expected a finite number, got {self.min_value}")


class Activity(Operator):
    """mfSGP, after Shen, Phan et al. (2016), whose equations the docstrings here refer to.

    All that a forecast leaves for the next close to learn from is kept in the tables, so no work
    is done twice and there is no cache to restore.
    """

    name = "activity"
    reads = ("friendship", "declared")
    emits: ClassVar[Mapping[str, Schema]] = {
        "activity": {**RECORD, "day": pl.String, "kind": pl.String, "p": pl.Float64}
    }

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.options = options = world.settings.section("activity", Options)
        world.scope.settings["activity.types"] = options.types and sorted(set(options.types))
        world.scope.settings["activity.min_value"] = options.min_value
        self.outages = OutageWatch(world.scope)
        self.personal = Personal(world.scope)
        self.social = Social(world.scope, self.personal)
        self.readout = Readout(world.scope, self.personal)

    def on_day(self, day: Day, upstream: Mapping[str, Rows]) -> Outputs:
        roster = Roster.of(day.users, self.world.users.keys)
        self._observe(day.number, roster, day.events)
        scores = self._forecast(day.number + 1, roster, upstream)
        tomorrow = day_text(day.number + 1)
        forecasts = records(
            self.emits["activity"],
            id=f"{tomorrow}/forecast/" + pl.col("user"),
            version=pl.lit(1),
            user=self.world.users.texts(roster.users),
            day=pl.lit(tomorrow),
            kind=pl.lit("forecast"),
            p=_probability(scores),
        )
        return {"activity": forecasts}

    def describe(self, user: int) -> dict[str, Any]:
        forecasts = self.readout.forecasts
        if user >= len(forecasts) or not forecasts["made"][user]:
            return {}
        probability = float(_probability(forecasts["score"][user]))
        return {"activity": {"day": day_text(forecasts["day"][user]), "p": probability}}

    def _observe(self, day: int, roster: Roster, events: Events) -> None:
        users, forecasts = roster.users, self.readout.forecasts
        self.social.keep_among(forecasts["made"])  # Someone may have retired since the forecast.
        is_new = ~forecasts["made"][users]
        if len(new := users[is_new]):
            prior = self.personal.forecast(day, new)
            self.readout.forecast(day, new, prior, Influence.none(len(new)))
        scores = forecasts["score"][users]

        outage = self.outages.observe(day, roster, events)
        active = active_users(roster, self._qualifying(events), self.options.min_value)
        outcomes = np.where(active, 1, 0 if outage else -1).astype(np.int8)
        features = daily_features(roster, events) * (outcomes != 0)[:, None]
        # What is shared learns only from O, where idleness could have been seen as well as
        # activity. That holds neither for a user's first day nor for the users heard in an outage.
        sample = outcomes * ~(is_new | outage)

        self.social.rate_strengths(day, roster, scores, sample)
        self.readout.observe(users, sample)
        self.personal.observe(day, users, scores, outcomes, features)
        self.personal.observe_population(sample)
        self.social.observe_ties()

    def _forecast(self, day: int, roster: Roster, upstream: Mapping[str, Rows]) -> Array:
        prior = self.personal.forecast(day, roster.users)
        influence = self.social.forecast(roster, _friends_on(day, upstream), prior)
        return self.readout.forecast(day, roster.users, prior, influence)

    def _qualifying(self, events: Events) -> Events:
        if self.options.types is None:
            return events
        return events[np.isin(events.type, self.world.types.find(self.options.types))]


def _friends_on(day: int, upstream: Mapping[str, Rows]) -> Array:
    """Return the inferred and declared pairs in force on `day`, as two rows of user codes."""
    pairs = [np.zeros((2, 0), np.int32)]
    for source, rows in upstream.items():
        ends = np.stack((rows["user"], rows["friend"]))
        pairs.append(ends.compress(rows["since"] <= day, axis=1) if source == "declared" else ends)
    return np.concatenate(pairs, axis=1)


def _probability(scores: Array) -> Array:
    rounded: Array = np.round(ndtr(scores), 6)
    return rounded
