"""The activity operator in the real engine."""

from datetime import date

import numpy as np
import pytest

from operators.days import day_number, day_text
from state.errors import SettingsError, StateError
from tests.drive import Drive

FIRST_DAY = day_number(date(2026, 3, 2))
ALONE = {"operators": ["activity"]}


def event(user, day, hour=12.0, kind="gym", **fields):
    ts = (FIRST_DAY + day) * 86_400 + int(hour * 3600)
    return {"user": user, "ts": ts, "type": kind, **fields}


def crowd(day_count, user_count=40):
    """Users who mostly come out in fours, at any time from 8 to 22."""
    rng, events = np.random.default_rng(0), []
    for day in range(day_count):
        out = (rng.random(user_count) < 0.6)[np.arange(user_count) // 4]
        for user in np.flatnonzero(out ^ (rng.random(user_count) < 0.05)):
            events += [
                event(f"u{user}", day, hour, object=f"u{rng.integers(user_count)}")
                for hour in rng.uniform(8, 22, 4)
            ]
    return sorted(events, key=lambda e: e["ts"])


FOURS = [{"user": f"u{i}", "friend": f"u{j}"} for i in range(40) for j in range(i // 4 * 4, i)]


def forecasts(drive):
    """Return p by user and by day, counted from the first."""
    return {
        (record["user"], day_number(date.fromisoformat(record["day"])) - FIRST_DAY): record["p"]
        for record in drive.records("activity")
    }


def test_every_user_gets_a_record_for_each_day_after_their_first(tmp_path):
    drive = Drive(ALONE, tmp_path).feed([event("ann", 0), event("ann", 1), event("bob", 1)])
    first, *rest = drive.finish().records("activity")
    assert first == {
        "id": "2026-03-03/forecast/ann",
        "version": 1,
        "user": "ann",
        "day": "2026-03-03",
        "kind": "forecast",
        "hour": None,
        "p": round(first["p"], 6),
    }
    assert sorted(r["id"] for r in rest) == ["2026-03-04/forecast/ann", "2026-03-04/forecast/bob"]
    assert drive.describe("bob")["activity"] == {
        "day": "2026-03-04",
        "p": forecasts(drive)["bob", 2],
    }


@pytest.mark.parametrize(
    ("options", "active"),
    [
        ({}, {"walker", "stroller", "eater"}),
        ({"types": ["walk", "never seen"]}, {"walker", "stroller"}),
        ({"min_value": 5000}, {"walker", "eater"}),
        ({"types": ["walk"], "min_value": 5000}, {"walker"}),
        ({"types": ["walk"], "min_value": 0}, {"walker", "stroller"}),
    ],
)
def test_the_settings_say_what_an_active_day_is(options, active):
    daily = [("walker", "walk", 2500)] * 2 + [("stroller", "walk", 4999), ("eater", "meal", 1e9)]
    events = [event(u, day, kind=kind, value=v) for day in range(30) for u, kind, v in daily]
    p = forecasts(Drive(ALONE | {"activity": options}).feed(events).finish())
    assert {user for user, *_ in daily if p[user, 30] > 0.8} == active
    assert all(p[user, 30] < 0.2 for user, *_ in daily if user not in active)


@pytest.mark.parametrize(
    ("key", "value"), [("types", []), ("min_value", float("nan")), ("min_value", "a"), ("hours", 1)]
)
def test_a_bad_setting_is_named(key, value):
    with pytest.raises(SettingsError, match=f"activity.{key}"):
        Drive(ALONE | {"activity": {key: value}})


def test_the_meaning_of_active_cannot_change_under_state(tmp_path):
    Drive(ALONE | {"activity": {"types": ["a", "b"]}}, tmp_path).feed(crowd(2)).restart()
    Drive(ALONE | {"activity": {"types": ["b", "a"]}}, tmp_path)
    with pytest.raises(StateError, match=r"activity\.types"):
        Drive(ALONE, tmp_path)


def test_batches_restarts_and_arrival_order_change_nothing(tmp_path):
    events, rng = crowd(12), np.random.default_rng(1)
    steady = Drive(ALONE).declare(FOURS).feed(events).finish()
    assert steady.operator("activity").social.strength > 0

    shuffled = sorted(events, key=lambda e: (e["ts"] // 86_400, rng.random()))
    shaken = Drive(ALONE, tmp_path).declare(FOURS[::-1])
    for start in range(0, len(shuffled), 150):
        shaken.feed(shuffled[start : start + 150], batch_size=37).restart()
    assert shaken.finish().records("activity") == steady.records("activity")


def test_a_declared_friendship_counts_from_its_day():
    later = [pair | {"since": day_text(FIRST_DAY + 6)} for pair in FOURS]
    without, within = (
        forecasts(drive.feed(crowd(8)).finish())
        for drive in (Drive(ALONE), Drive(ALONE).declare(later))
    )
    # The read-out first sees friends on day 6, and so gives them a weight from day 7.
    assert {day for (user, day), p in without.items() if within[user, day] != p} == {7, 8}


def test_late_events_change_no_forecast():
    events = crowd(6)
    late = Drive(ALONE).feed(events[:-5]).feed([event("u1", 2), event("u2", 3), *events[-5:]])
    assert forecasts(late.finish()) == forecasts(Drive(ALONE).feed(events).finish())


@pytest.mark.parametrize("silent_hours", [(14, 24), (0, 24), (14, 24 * 40)])
def test_a_dead_feed_does_not_teach_that_everyone_left(silent_hours):
    rng = np.random.default_rng(2)
    last_silent_day = 20 + silent_hours[1] // 24 - 1
    begin, end = (event("", 20, hour)["ts"] for hour in silent_hours)
    events = [
        event(f"u{user}", day, rng.uniform(8, 22))
        for day in range(last_silent_day + 2)
        for user in range(100)
    ]
    heard = sorted((e for e in events if not begin <= e["ts"] < end), key=lambda e: e["ts"])
    p = forecasts(Drive(ALONE).feed(heard).finish())
    assert min(p[f"u{user}", last_silent_day + 1] for user in range(100)) > 0.9


def test_a_retired_user_comes_back_as_a_new_one():
    regular = [event("ann", day) for day in range(40)]
    events = [event("old", 0), event("old", 1), *regular, event("old", 38), event("new", 38)]
    drive = Drive(ALONE | {"retention": "10d"}).feed(sorted(events, key=lambda e: e["ts"]))
    p = forecasts(drive.finish())
    assert ("old", 30) not in p
    assert p["old", 39] == p["new", 39]
