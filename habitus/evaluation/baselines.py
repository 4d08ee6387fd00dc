"""The forecasts that mfSGP is compared with: its paper's baselines, and two naive ones.

Each takes outcomes as a matrix of users by days (+1 active, −1 idle, 0 before the user's first
event) and returns a matrix of probabilities, in which every column uses earlier columns alone.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from state.arrays import Array

_DECAY = 2 ** (-1 / 7)
_LAR_LAGS = 9  # The paper's m.
_SEARCH_DAYS, _PATTERN_DAYS = 60, 15  # The paper's W1 and W2.
_FOREST_LAGS = 28
_FRIEND_LAGS = 3
_FITS = 10
_MOST_TRAINING_ROWS = 30_000
_PREDICTED_ROWS = 200_000

Terms = Callable[[Array, Array], Array]
"""Gives a row of regressors for each pair of a user and a day."""


def forecasts(outcomes: Array, ties: pl.DataFrame, first_day: int) -> Iterator[tuple[str, Array]]:
    """Yield each baseline's name and probabilities, which hold from the column `first_day` on.

    `ties` has the rows `user` and `friend`, who are friends from column `start` to before `stop`.
    Without any, the socialized baselines would repeat the plain ones, and are left out.
    """
    average = moving_average(outcomes)
    yield "Yesterday", _calibrated(_earlier(outcomes, 1), outcomes)
    yield "Moving average", average
    yield "Pattern search", _calibrated(search_patterns(outcomes), outcomes)

    forest = RandomForestClassifier(40, min_samples_leaf=30, n_jobs=-1, random_state=0)
    learners = {
        "LAR": (LogisticRegression(), [_lags(outcomes, _LAR_LAGS)]),
        "Random forest": (forest, [_lags(outcomes, _FOREST_LAGS), _lags(average, 1, newest=0)]),
    }
    if len(ties):
        share, degree = friends_activity(outcomes, ties)
        social = [_lags(share, _FRIEND_LAGS), _lags(np.log1p(degree), 1, newest=0)]
        for name, plain in ("Socialized LAR", "LAR"), ("Socialized random forest", "Random forest"):
            learner, terms = learners[plain]
            learners[name] = learner, terms + social
    for name, (learner, terms) in learners.items():
        yield name, _refitted(learner, terms, outcomes, first_day, average)


def moving_average(outcomes: Array) -> Array:
    """Each user's share of active days, with a half-life of a week, shrunk toward everyone's."""
    p = np.empty(outcomes.shape, np.float32)
    active, known = np.zeros((2, len(outcomes)))
    for day, today in enumerate(outcomes.T):
        p[:, day] = (active + (active.sum() + 1) / (known.sum() + 2)) / (known + 1)
        active, known = _DECAY * active + (today > 0), _DECAY * known + (today != 0)
    return p


def search_patterns(outcomes: Array) -> Array:
    """Return what followed the stretch of a user's past that is most like their latest days.

    Of equally good stretches the newest wins (behaviour pattern search, equation 30).
    """
    best = np.full(outcomes.shape, -_PATTERN_DAYS - 1, np.int32)
    sequel = np.zeros_like(outcomes)
    for shift in range(1, min(_SEARCH_DAYS + 1, outcomes.shape[1])):
        then = _earlier(outcomes, shift)
        agreed = np.cumsum(outcomes * then, axis=1, dtype=np.int32)
        likeness = _earlier(agreed, 1) - _earlier(agreed, _PATTERN_DAYS + 1)
        is_better = (likeness > best) & (then != 0)
        np.copyto(best, likeness, where=is_better)
        np.copyto(sequel, then, where=is_better)
    return sequel


def friends_activity(outcomes: Array, ties: pl.DataFrame) -> tuple[Array, Array]:
    """Return the share of each user's friends who were active on each day, and their number.

    A friend counts once they have had an event on an earlier day.
    """
    share, degree = np.zeros((2, *outcomes.shape), np.float32)
    was_known = _earlier(outcomes, 1) != 0
    for day in range(outcomes.shape[1]):
        standing = ties.filter(pl.col("start") <= day, pl.col("stop") > day)
        user, friend = standing.select("user", "friend").unique().to_numpy().T
        ends, others = np.r_[user, friend], np.r_[friend, user]
        ends, others = ends[was_known[others, day]], others[was_known[others, day]]
        degree[:, day] = np.bincount(ends, minlength=len(outcomes))
        share[:, day] = np.bincount(ends, outcomes[others, day] > 0, len(outcomes))
    return share / degree.clip(1), degree


def _earlier(matrix: Array, days: int) -> Array:
    """Give each column the values of the one `days` before it, or zeros."""
    return np.pad(matrix, ((0, 0), (days, 0)))[:, : matrix.shape[1]]


def _calibrated(guesses: Array, outcomes: Array) -> Array:
    """Turn guesses of −1, 0 or +1 into how often activity has followed each so far."""
    p = np.zeros(outcomes.shape, np.float32)
    for guess in (-1, 0, 1):
        made = guesses == guess
        cases = made & (outcomes != 0) & (_earlier(outcomes, 1) != 0)
        daily = np.stack([(cases & (outcomes > 0)).sum(axis=0), cases.sum(axis=0)])
        active, known = _earlier(daily.cumsum(axis=1), 1)
        np.copyto(p, (active + 1) / (known + 2), where=made)
    return p


def _lags(matrix: Array, count: int, newest: int = 1) -> Terms:
    """Take `count` days in a row, the last of them `newest` days ago."""
    windows = sliding_window_view(np.pad(matrix, ((0, 0), (count + newest - 1, 0))), count, axis=1)
    return lambda users, days: windows[users, days]


def _refitted(
    learner: Any, terms: list[Terms], outcomes: Array, first_day: int, fallback: Array
) -> Array:
    """Fit one model for all users at growing intervals, each time on a sample of the past."""

    def rows(cells: Array) -> Array:
        return np.hstack([term(users[cells], days[cells]) for term in terms], dtype=np.float32)

    days, users = np.nonzero(_earlier(outcomes, 1).T)
    p, rng = fallback.copy(), np.random.default_rng(0)
    fit_days = np.geomspace(first_day, outcomes.shape[1], _FITS + 1).round()
    for start, stop in pairwise(np.unique(np.searchsorted(days, fit_days))):
        past = rng.choice(start, min(start, _MOST_TRAINING_ROWS), replace=False)
        active = outcomes[users[past], days[past]] > 0
        if active.all() or not active.any():
            continue
        learner.fit(rows(past), active)
        for begin in range(start, stop, _PREDICTED_ROWS):
            cells = np.arange(begin, min(begin + _PREDICTED_ROWS, stop))
            p[users[cells], days[cells]] = learner.predict_proba(rows(cells))[:, 1]
    return p
