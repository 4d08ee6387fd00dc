"""The operator: at each close, learn from the day that ends and forecast the day that begins."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import polars as pl
from scipy.special import log_ndtr, ndtr, ndtri

from operators.accuracy import Accuracy, Measure
from operators.activity.nowcast import Nowcast
from operators.activity.observation import Roster, active_users, daily_features
from operators.activity.options import Options
from operators.activity.personal import Personal
from operators.activity.readout import Readout
from operators.activity.social import Influence, Social
from operators.base import RECORD, Day, Events, Operator, Outputs, Schema, World, records
from operators.days import day_text
from operators.outage import OutageWatch
from state.arrays import Array
from state.tables import Rows

ACTIVITY: Schema = {
    **RECORD,
    "day": pl.String,
    "kind": pl.String,
    "hour": pl.Int64,
    "p": pl.Float64,
}
_MEASURES = {
    "activity": Measure("log-loss", "each user's recent rate"),
    "nowcast": Measure("log-loss", "that morning's forecast"),
}


class Activity(Operator):
    """mfSGP, after Shen, Phan et al. (2016), whose equations the docstrings here refer to.

    All that a prediction leaves for the next close to learn from is kept in the tables, so no work
    is done twice. Objects are only counted, so there is nothing to `erase`.
    """

    name = "activity"
    reads = ("friendship", "declared")
    emits: ClassVar[Mapping[str, Schema]] = {"activity": ACTIVITY}

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.options = options = world.settings.section("activity", Options)
        self.hours = tuple(sorted(set(options.nowcast_hours)))
        world.scope.settings |= {
            "activity.types": options.types and sorted(set(options.types)),
            "activity.min_value": options.min_value,
            "activity.model": options.model,
        }
        self._multi_feature = options.model == "mfsgp"
        self.outages = OutageWatch(world.scope, self.name)
        self.personal = Personal(world.scope)
        self.social = Social(world.scope, self.personal, multi_feature=self._multi_feature)
        self.readout = Readout(world.scope, self.personal)
        self.nowcast = Nowcast(world.scope, self.social)
        self._accuracy = Accuracy(world.scope, self.name, _MEASURES)

    def restore(self) -> None:
        self.social.restore()

    def on_hour(self, day: Day, hour: int, upstream: Mapping[str, Rows]) -> Outputs:
        if self.outages.is_down(day.number, day.events, hour):
            return {}
        forecasts = self.readout.forecasts
        # Nobody has a forecast on the day after this operator was turned on.
        roster = Roster.of(day.users[forecasts["made"][day.users]], self.world.users.keys)
        active = self._active(roster, day.events[roster.place[day.events.user] >= 0])
        scores = self.nowcast.predict(hour, roster, forecasts["score"][roster.users], active)
        return self._records(day.number, hour, roster.users[~active], scores)

    def on_day(self, day: Day, upstream: Mapping[str, Rows]) -> Outputs:
        roster = Roster.of(day.users, self.world.users.keys)
        self._observe(day.number, roster, day.events)
        scores = self._forecast(day.number + 1, roster, upstream)
        return self._records(day.number + 1, None, roster.users, scores)

    def report(self) -> dict[str, Any]:
        return self._accuracy.report()

    def describe(self, user: int) -> dict[str, Any]:
        forecasts = self.readout.forecasts
        if user >= len(forecasts) or not forecasts["made"][user]:
            return {}
        probability = float(_probability(forecasts["score"][user]))
        return {"activity": {"day": day_text(forecasts["day"][user]), "p": probability}}

    def _judge(self, name: str, outcomes: Array, scores: Array, baseline_scores: Array) -> None:
        """Score a day's probits wherever `outcomes` is not 0."""
        known = np.flatnonzero(outcomes)
        losses = (-log_ndtr(outcomes[known] * z[known]).sum() for z in (scores, baseline_scores))
        self._accuracy.add(name, len(known), *losses)

    def _observe(self, day: int, roster: Roster, events: Events) -> None:
        users, forecasts = roster.users, self.readout.forecasts
        self.social.keep_among(forecasts["made"])  # Someone may have retired since the forecast.
        is_new = ~forecasts["made"][users]
        if len(new := users[is_new]):
            prior = self.personal.forecast(day, new)
            self.readout.forecast(day, new, prior, Influence.none(len(new)))
        scores = forecasts["score"][users]

        outage = self.outages.observe(day, events)
        outcomes = np.where(self._active(roster, events), 1, 0 if outage else -1).astype(np.int8)
        features = daily_features(roster, events) * (self._multi_feature & (outcomes != 0))[:, None]
        # What is shared learns only from O, where idleness could have been seen as well as
        # activity. That holds neither for a user's first day nor for the users heard in an outage.
        sample = outcomes * ~(is_new | outage)

        own_rates = ndtri(self.personal.rows["rate"][users])
        self._judge("activity", sample, scores, own_rates)
        self._judge("nowcast", *self.nowcast.observe(roster, sample))
        self.social.rate_strengths(day, roster, scores, sample)
        self.readout.observe(users, sample)
        self.personal.observe(day, users, scores, outcomes, features)
        self.personal.observe_population(sample)
        self.social.observe_ties()

    def _forecast(self, day: int, roster: Roster, upstream: Mapping[str, Rows]) -> Array:
        prior = self.personal.forecast(day, roster.users)
        pairs = _friends_on(day, {} if self.options.model == "pgp" else upstream)
        influence = self.social.forecast(roster, pairs, prior)
        return self.readout.forecast(day, roster.users, prior, influence)

    def _active(self, roster: Roster, events: Events) -> Array:
        if self.options.types is not None:
            events = events[np.isin(events.type, self.world.types.find(self.options.types))]
        return active_users(roster, events, self.options.min_value)

    def _records(self, day: int, hour: int | None, users: Array, scores: Array) -> Outputs:
        kind, suffix = ("forecast", "") if hour is None else ("nowcast", f"-{hour:02}")
        texts, date = self.world.users.texts(users), day_text(day)
        rows = records(
            ACTIVITY,
            id=pl.Series([f"{date}/{kind}{suffix}/"]) + texts,
            version=1,
            user=texts,
            day=date,
            kind=kind,
            hour=hour,
            p=_probability(scores),
        )
        return {"activity": rows}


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
