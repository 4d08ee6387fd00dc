"""The activity models beside their baselines, each predicting a day before it sees it."""

from collections.abc import Iterable
from datetime import date
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

from habitus.admission import blank_reader
from habitus.evaluation import baselines
from habitus.evaluation.friendship import Friendships, RecordedFriendship
from habitus.evaluation.layout import LEAST_IN_BIN
from habitus.evaluation.replay import Recording
from operators.activity.options import Options
from operators.activity.probit import MAX_SCORE
from operators.days import day_number, day_text
from state.arrays import Array

WARM_UP_DAYS = 14

_MODELS = {"mfsgp": "mfSGP", "sgp": "SGP", "pgp": "PGP"}
_LEAST_DAYS, _LEAST_SCORED = 3, 50
_LEAST_P = float(ndtr(-MAX_SCORE))
_CALIBRATION_BINS = 10
_MOST_PERIODS = 40


class Panel:
    """Who was active when. Its rows are users, and its columns the days that have events."""

    def __init__(self, events: pl.DataFrame, options: Options) -> None:
        self._users = pl.Enum(events["user"].unique().sort())
        self.days: Array = events["day"].unique().sort().to_numpy()
        seen = np.zeros((len(self._users.categories), len(self.days)), np.bool_)
        seen[self._cells(events)] = True
        self.outcomes: Array = -np.maximum.accumulate(seen, axis=1).astype(np.int8)
        """+1 active, −1 idle, and 0 before the user's first event."""
        if options.types is not None:
            events = events.filter(pl.col("type").is_in(options.types))
        totals = events.group_by("user", "day").agg(pl.col("value").sum())
        if options.min_value is not None:
            totals = totals.filter(pl.col("value") >= options.min_value)
        self.outcomes[self._cells(totals)] = 1

    def spread(self, published: Iterable[tuple[str, pl.DataFrame]]) -> dict[int | None, Array]:
        """Lay out `activity` records by their hour, with NaN where there is none."""
        matrices: dict[int | None, Array] = {None: np.full(self.outcomes.shape, np.nan, np.float32)}
        for name, rows in published:
            if name != "activity":
                continue
            if (day := day_number(date.fromisoformat(rows["day"][0]))) not in self.days:
                continue
            if (hour := rows["hour"][0]) not in matrices:
                matrices[hour] = np.full_like(matrices[None], np.nan)
            matrices[hour][self._rows_of(rows["user"]), self.days.searchsorted(day)] = rows["p"]
        return matrices

    def ties(self, declared: pl.DataFrame, friendships: Friendships | None) -> pl.DataFrame:
        """Give the rows of each two friends, and the columns from `start` up to `stop`."""
        spells = declared.with_columns(until=pl.lit(None, pl.Int32))
        if friendships is not None:
            next_day = pl.col("day").str.to_date().to_physical() + 1
            inferred = (
                friendships.records.with_columns(since=next_day)
                .with_columns(until=pl.col("since").shift(-1).over("user", "friend"))
                .filter("friends")
            )
            spells = pl.concat([spells, inferred], how="diagonal_relaxed")
        ends = pl.col("user", "friend").cast(self._users, strict=False).to_physical().cast(pl.Int64)
        user, friend = spells.select(ends)
        return pl.DataFrame(
            {
                "user": user.zip_with(user < friend, friend),
                "friend": friend.zip_with(user < friend, user),
                "start": np.searchsorted(self.days, spells["since"].fill_null(0)),
                "stop": np.searchsorted(self.days, spells["until"].fill_null(self.days[-1] + 1)),
            }
        ).filter(user.is_not_null() & friend.is_not_null())

    def _cells(self, rows: pl.DataFrame) -> tuple[Array, Array]:
        """Locate each `user` and `day`."""
        return self._rows_of(rows["user"]), np.searchsorted(self.days, rows["day"].to_numpy())

    def _rows_of(self, users: pl.Series) -> Array:
        return users.cast(self._users).to_physical().to_numpy()


def evaluate_activity(recording: Recording, friendships: Friendships | None) -> dict[str, Any]:
    """Score forecasts and nowcasts.

    Days with no events at all are skipped. The result is `{"missing": statement}`, or else:

        {"model": the configured one's name, "scored": user-days, "active_share": float,
         "first_day": date, "last_day": date, "friend_pairs": int,
         "periods": [the first day of each],
         "models": {name: {"baseline": bool, "log_loss", "brier", "accuracy", "auc": float,
                           "calibration": {"predicted": [...], "observed": [...]},
                           "by_period": {"log_loss": [...], "accuracy": [...]}}},
         "nowcasts": [{"hour", "scored", "log_loss", "forecast_log_loss", "cut"}]}
    """
    options = recording.config.settings.section("activity", Options)
    panel = Panel(recording.events, options)
    first_day = int(np.searchsorted(panel.days, panel.days[0] + WARM_UP_DAYS))
    if (day_count := len(panel.days) - first_day) < _LEAST_DAYS:
        return {
            "missing": f"Activity needs {WARM_UP_DAYS} days to warm up, and then {_LEAST_DAYS} "
            f"days with events to be scored on. There are {day_count} such days."
        }

    def published(model: str, **changes: Any) -> dict[int | None, Array]:
        changes["model"] = model
        reader = blank_reader("daily", recording.config, ["activity"], activity=changes)
        if friendships:
            recorded = RecordedFriendship(reader.world, friendships)
            reader.operators = {recorded.name: recorded, **reader.operators}
        return panel.spread(recording.play(reader))

    by_hour = published(options.model)
    forecast = by_hour.pop(None)
    is_scored = ~np.isnan(forecast) & (np.arange(len(panel.days)) >= first_day)
    active = panel.outcomes[is_scored] > 0
    if len(active) < _LEAST_SCORED or active.all() or not active.any():
        return {
            "missing": f"Activity needs {_LEAST_SCORED} user-days after the warm-up, both active "
            f"and idle. There are {active.sum():,} active and {(~active).sum():,} idle ones."
        }

    first_days, periods = _periods(panel.days[np.nonzero(is_scored)[1]])
    ties = panel.ties(recording.declared, friendships)
    models: dict[str, dict[str, Any]] = {}
    for model, name in _MODELS.items():
        if model == "pgp" and ties.is_empty():  # With no friends, it is the same model.
            models[name] = models["SGP"].copy()
            continue
        p = forecast if model == options.model else published(model, nowcast_hours=[])[None]
        models[name] = {"baseline": False, **_scores(active, p[is_scored], periods)}
    for name, p in baselines.forecasts(panel.outcomes, ties, first_day):
        models[name] = {"baseline": True, **_scores(active, p[is_scored], periods)}
    return {
        "model": _MODELS[options.model],
        "scored": len(active),
        "active_share": float(active.mean()),
        "first_day": day_text(first_days[0]),
        "last_day": day_text(panel.days[-1]),
        "friend_pairs": ties.n_unique(["user", "friend"]),
        "periods": list(map(day_text, first_days)),
        "models": models,
        "nowcasts": [
            {
                "hour": hour,
                **_gain(panel.outcomes[cells] > 0, by_hour[hour][cells], forecast[cells]),
            }
            for hour in sorted(filter(None, by_hour))
            if (cells := is_scored & ~np.isnan(by_hour[hour])).any()
        ],
    }


def _periods(days: Array) -> tuple[Array, Array]:
    """Group days singly or by weeks. Return each period's first day, and each day's period."""
    first, span = days.min(), np.ptp(days) + 1
    length = 1 if span <= _MOST_PERIODS else 7 * -(-span // (7 * _MOST_PERIODS))
    numbers, periods = np.unique((days - first) // length, return_inverse=True)
    return first + length * numbers, periods


def _losses(active: Array, p: Array) -> Array:
    """Every forecast gets the floor that the models have, or one certain miss would decide."""
    losses: Array = -np.log(np.where(active, p, 1 - p).clip(_LEAST_P), dtype=np.float64)
    return losses


def _scores(active: Array, p: Array, periods: Array) -> dict[str, Any]:
    losses, hits = _losses(active, p), (p > 0.5) == active
    bins = (p * _CALIBRATION_BINS).astype(np.int64).clip(max=_CALIBRATION_BINS - 1)
    return {
        "log_loss": float(losses.mean()),
        "brier": float(np.mean((p - active) ** 2, dtype=np.float64)),
        "accuracy": float(hits.mean()),
        "auc": float(roc_auc_score(active, p)),
        "calibration": {
            "predicted": _means(bins, p, LEAST_IN_BIN),
            "observed": _means(bins, active, LEAST_IN_BIN),
        },
        "by_period": {"log_loss": _means(periods, losses), "accuracy": _means(periods, hits)},
    }


def _means(groups: Array, values: Array, least_size: int = 1) -> list[float]:
    sizes = np.bincount(groups)
    kept = sizes >= least_size
    return list(map(float, np.bincount(groups, values)[kept] / sizes[kept]))


def _gain(active: Array, nowcast: Array, forecast: Array) -> dict[str, Any]:
    after, before = (float(_losses(active, p).mean()) for p in (nowcast, forecast))
    return {
        "scored": len(active),
        "log_loss": after,
        "forecast_log_loss": before,
        "cut": 1 - after / before,
    }
