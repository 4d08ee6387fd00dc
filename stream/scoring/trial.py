"""Judging predictions against held-out outcomes."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from operators.hubs.model import Model
from operators.hubs.record import Labelled
from operators.settings import Risk
from state.arrays import Array
from stream.scoring.report import Catch, Figure, GroupError

_RESAMPLES = 400
_BANDS = 4
_FEWEST_IN_GROUP = 5


class Judge:
    """Measures predictions of some outcomes, each on the same resamples of them."""

    def __init__(self, truth: pl.Series) -> None:
        self._truth = truth
        self.higher_is_better = truth.dtype == pl.String
        self.metric = "macro-F1" if self.higher_is_better else "MSE"

    def figure(self, name: str, predicted: pl.Series) -> Figure:
        return _figure(name, self._measures(predicted))

    def gain(self, predicted: pl.Series, rival: pl.Series) -> Figure:
        """Measure by how much `predicted` is better than `rival`."""
        lead = self._measures(predicted) - self._measures(rival)
        return _figure("gain", lead if self.higher_is_better else -lead)

    def _measures(self, predicted: pl.Series) -> Array:
        """Return the metric on the samples as they are, and then on each resample."""
        count, random = len(predicted), np.random.default_rng(0)
        draws = (random.integers(count, size=count) for _ in range(_RESAMPLES))
        resamples = chain([np.arange(count)], draws)
        if not self.higher_is_better:
            squares = np.square((predicted - self._truth).to_numpy())
            return np.array([squares[rows].mean() for rows in resamples])
        said, true = (
            (pl.concat([predicted, self._truth]).rank("dense") - 1).to_numpy().reshape(2, -1)
        )
        return np.array([_macro_f1(said[rows], true[rows]) for rows in resamples])


class Trial(Judge):
    """Held-out samples after `days` days."""

    def __init__(self, held_out: Labelled, days: int) -> None:
        super().__init__(held_out.outcomes)
        self.held_out, self.days = held_out, days

    def predict(self, model: Model, risk: Risk | None = None, days: int = 0) -> pl.DataFrame:
        view = model.view(self.held_out.record, days or self.days)
        return model.predict(view, self.held_out.users, risk)

    def coverage(self, predictions: pl.DataFrame) -> float | None:
        if "low" not in predictions:
            return None
        within = self._truth.is_between(predictions["low"], predictions["high"])
        return float(within.to_numpy().mean())

    def by_group(self, predicted: pl.Series, model: Model) -> list[GroupError]:
        """Break the error down by each category of the profile that the model knows."""
        record, users = self.held_out.record, self.held_out.users
        profiles = record.profiles_after(self.days)
        groups = [
            ("past outcome", "none", self._is_new(self.days)),
            ("past outcome", "some", ~self._is_new(self.days)),
        ]
        for attribute in model.outline.encoding.profile:
            members = attribute.columns(profiles, "user", len(record.keys))[users].T > 0
            named = zip(attribute.categories, members, strict=False)
            groups += [(attribute.name, *group) for group in sorted(named, key=lambda g: g[0])]
        return [
            self._error(predicted, *group) for group in groups if group[2].sum() >= _FEWEST_IN_GROUP
        ]

    def by_outcome(self, predicted: pl.Series) -> list[GroupError]:
        return [self._error(predicted, "outcome", *band) for band in self._bands()]

    def catches(self, model: Model, risk: Risk) -> list[Catch]:
        """Score the held-out users at the end of each week that is observed."""
        if risk.label is not None:
            at_risk = (self._truth == str(risk.label)).to_numpy()
        elif risk.below is not None:
            at_risk = self._truth.to_numpy() < risk.below
        else:
            at_risk = self._truth.to_numpy() > (risk.above or 0)
        catches = []
        for week, days in enumerate([*range(7, self.days, 7), self.days], start=1):
            ranked = riskiest_first(self.predict(model, risk, days), risk)
            newcomers = ranked[self._is_new(days)[ranked]]
            counts = (
                int(at_risk[users].sum())
                for everyone in (ranked, newcomers)
                for users in (everyone, everyone[: -(-len(everyone) // 10)])
            )
            catches.append(Catch(week, days, *counts))
        return catches

    def _is_new(self, days: int) -> Array:
        known = self.held_out.record.past_after(days)["user"].to_numpy()
        return ~np.isin(self.held_out.users, known)

    def _bands(self) -> Iterator[tuple[str, Array]]:
        if self.higher_is_better:
            for label in self._truth.unique().sort():
                yield label, (self._truth == label).to_numpy()
            return
        truth = self._truth.to_numpy()
        band = np.searchsorted(np.quantile(truth, np.arange(1, _BANDS) / _BANDS), truth)
        for rows in (band == number for number in np.unique(band)):
            yield f"{truth[rows].min():g} to {truth[rows].max():g}", rows

    def _error(self, predicted: pl.Series, attribute: str, group: str, rows: Array) -> GroupError:
        if self.higher_is_better:
            error = (predicted != self._truth).to_numpy()[rows].mean()
        else:
            error = np.sqrt(np.square((predicted - self._truth).to_numpy()[rows]).mean())
        return GroupError(attribute, group, int(rows.sum()), float(error))


def answers(predictions: pl.DataFrame) -> pl.Series:
    return predictions["label" if "label" in predictions else "value"]


def riskiest_first(predictions: pl.DataFrame, risk: Risk) -> Array:
    """Order rows by `p_risk`. Where that is all but certain, the value decides."""
    keys = [-predictions["p_risk"].to_numpy().round(6)]
    if risk.label is None:
        keys.insert(0, predictions["value"].to_numpy() * (1 if risk.above is None else -1))
    return np.lexsort(keys)


def _macro_f1(said: Array, true: Array) -> float:
    mentions = np.bincount(np.concatenate([said, true]))
    hits = np.bincount(true[said == true], minlength=len(mentions))
    return float((2 * hits[mentions > 0] / mentions[mentions > 0]).mean())


def _figure(name: str, measures: Array) -> Figure:
    return Figure(name, float(measures[0]), *np.quantile(measures[1:], [0.025, 0.975]).tolist())
