"""Which days are taken for outages of the feed."""

import numpy as np
import pytest

from operators.base import Events
from operators.outage import OutageWatch
from state.scope import Scope

OPEN_HOURS = range(7, 23)


def outages(hours_of, user_count=300, per_hour=0.15, day_count=42):
    """List the flagged days, when users come at random in the hours that `hours_of(day)` gives."""
    rng, watch = np.random.default_rng(0), OutageWatch(Scope("daily"), "test")
    flagged = []
    for day in range(day_count):
        hours = np.array(hours_of(day), int)
        chance = per_hour(day) if callable(per_hour) else per_hour
        hour, user = np.nonzero(rng.random((len(hours), user_count)) < chance)
        events = Events(user, user, user, user, 60 * hours[hour], user, user, user)
        if watch.observe(day, events):
            flagged.append(day)
    return flagged


@pytest.mark.parametrize(
    "hours",
    [range(7, 14), range(7, 18), range(7, 8), range(15, 23), [7, 8, 9, 20, 21, 22], []],
    ids=["dies at 14", "dies at 18", "dies at 8", "returns at 15", "hole", "empty"],
)
@pytest.mark.parametrize("user_count", [60, 3000])
def test_a_feed_that_falls_silent_is_noticed(hours, user_count):
    assert outages(lambda day: hours if day in (20, 33) else OPEN_HOURS, user_count) == [20, 33]


def test_a_cut_is_noticed_in_a_thin_feed_and_on_a_busy_day():
    def hours_of(day):
        return range(7, 14) if day == 20 else OPEN_HOURS

    assert outages(hours_of, user_count=40, per_hour=0.08) == [20]
    assert outages(hours_of, per_hour=lambda day: 0.5 if day == 20 else 0.15) == [20]


def test_a_quiet_evening_is_no_outage():
    assert outages(lambda day: range(7, 21) if day == 20 else OPEN_HOURS, 3000) == []


def test_a_slow_day_is_no_outage():
    flagged = outages(lambda day: OPEN_HOURS, per_hour=lambda day: 0.002 if day == 20 else 0.15)
    assert flagged == []


def test_closing_early_every_week_is_no_outage():
    assert outages(lambda day: range(7, 13) if day % 7 == 5 else OPEN_HOURS, 3000) == []


def test_new_opening_hours_are_learnt_within_days():
    flagged = outages(lambda day: range(7, 15) if day >= 20 else OPEN_HOURS, 3000)
    assert flagged == [*range(20, 20 + len(flagged))]
    assert len(flagged) <= 5


def test_sparse_days_are_no_outages():
    assert outages(lambda day: range(24), user_count=20, per_hour=0.025, day_count=500) == []


@pytest.mark.parametrize(
    "hours_of",
    [lambda day: [0], lambda day: [19 if day < 20 else 20], lambda day: [2 + day % 2]],
    ids=["midnight", "clocks change", "nightly job"],
)
def test_events_stamped_in_one_lump_are_no_outage(hours_of):
    assert outages(hours_of, 3000, per_hour=lambda day: 0.6 - 0.1 * (day % 5)) == []
