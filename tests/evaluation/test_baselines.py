"""The activity baselines, against obvious twins and against peeking."""

import numpy as np
import polars as pl
import pytest

from habitus.evaluation import baselines

TIES = pl.DataFrame(
    {"user": [0, 0, 0, 2], "friend": [1, 1, 2, 3], "start": [0, 5, 8, 0], "stop": [10, 12, 99, 99]}
)


def outcomes(users, days):
    rng = np.random.default_rng(0)
    signs = np.where(rng.random((users, days)) < rng.random((users, 1)), 1, -1)
    return (signs * (np.arange(days) >= rng.integers(8, size=(users, 1)))).astype(np.int8)


def test_no_baseline_sees_the_day_that_it_predicts():
    told = outcomes(40, 18)
    flipped = np.where(np.arange(18) >= 16, -told, told)
    one, other = (dict(baselines.forecasts(x, TIES, 14)) for x in (told, flipped))
    assert len(one) == 7
    for name, p in one.items():
        assert np.array_equal(p[:, :17], other[name][:, :17]), name
        assert not np.array_equal(p[:, 17], other[name][:, 17]), name


def test_pattern_search_equals_its_twin():
    x = outcomes(5, 90)

    def sequel(past):
        padded, today = [0] * 15 + past, len(past)
        days = [day for day in range(max(today - 60, 0), today) if past[day]]
        likeness = {day: np.dot(padded[day : day + 15], padded[-15:]) for day in days}
        return past[max(days, key=lambda day: (likeness[day], day))] if days else 0

    expected = [[sequel(row[:day]) for day in range(90)] for row in x.tolist()]
    assert baselines.search_patterns(x).tolist() == expected


def test_friends_count_once_and_only_while_they_are_friends():
    x = outcomes(4, 15)
    share, degree = baselines.friends_activity(x, TIES)
    for user, day in np.ndindex(4, 15):
        pairs = [{a, b} for a, b, start, stop in TIES.rows() if start <= day < stop]
        friends = [f for f in range(4) if {user, f} in pairs and x[f, :day].any()]
        assert degree[user, day] == len(friends)
        active = sum(x[friend, day] > 0 for friend in friends)
        assert share[user, day] == pytest.approx(active / max(len(friends), 1))
