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


def forecasts(drive, kind="forecast"):
    """Return p by user and by day, counted from the first."""
    return {
        (record["user"], day_number(date.fromisoformat(record["day"])) - FIRST_DAY): record["p"]
        for record in drive.records("activity")
        if record["kind"] == kind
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
    ("key", "value"),
    [
        ("types", []),
        ("min_value", float("nan")),
        ("min_value", "a"),
        ("hours", 1),
        ("model", "gp"),
        ("nowcast_hours", [0]),
        ("nowcast_hours", [24]),
    ],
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

    shuffled = sorted(events, key=lambda e: (e["ts"] // 43_200, rng.random()))
    shaken = Drive(ALONE, tmp_path).declare(FOURS[::-1])
    for start in range(0, len(shuffled), 150):
        shaken.feed(shuffled[start : start + 150], batch_size=37).restart()
    assert shaken.finish().records("activity") == steady.records("activity")
    assert shaken.operator("activity").report() == steady.operator("activity").report()
    assert forecasts(steady, "nowcast")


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


def configured(folder=None, **options):
    return Drive(ALONE | {"activity": options}, folder)


def test_each_hour_nowcasts_the_known_users_who_are_not_active_yet():
    first_day = [event(user, 0) for user in ("early", "lunch", "idle", "eater")]
    morning = [event("early", 1, 8), event("new", 1, 8), event("eater", 1, 8, kind="meal")]
    drive = configured(nowcast_hours=[15, 9, 9], types=["gym"])
    drive.feed([*first_day, *morning, event("lunch", 1, 9)]).finish()
    nowcasts = [record for record in drive.records("activity") if record["kind"] == "nowcast"]
    assert sorted((record["id"], record["hour"]) for record in nowcasts) == [
        ("2026-03-03/nowcast-09/eater", 9),
        ("2026-03-03/nowcast-09/idle", 9),
        ("2026-03-03/nowcast-09/lunch", 9),
        ("2026-03-03/nowcast-15/eater", 15),
        ("2026-03-03/nowcast-15/idle", 15),
    ]
    assert {record["day"] for record in nowcasts} == {"2026-03-03"}


def test_nowcasts_change_no_forecast_and_see_nothing_after_their_hour():
    events = crowd(10)
    without, within = (
        configured(nowcast_hours=hours).declare(FOURS).feed(events).finish() for hours in ([], [12])
    )
    assert forecasts(without) == forecasts(within)
    assert not forecasts(without, "nowcast")
    cut = Drive(ALONE).declare(FOURS).feed([e for e in events if e["ts"] < event("", 9)["ts"]])
    assert forecasts(cut.finish(), "nowcast") == forecasts(within, "nowcast")


def test_a_friend_who_is_out_raises_the_nowcast():
    events = crowd(30)
    p = forecasts(Drive(ALONE).declare(FOURS).feed(events).finish(), "nowcast")
    out = {
        (int(e["user"][1:]) // 4, e["ts"] // 86_400 - FIRST_DAY)
        for e in events
        if e["ts"] % 86_400 < 43_200
    }
    by_company = {True: [], False: []}
    for (user, day), chance in p.items():
        if day >= 15:
            by_company[(int(user[1:]) // 4, day) in out].append(chance)
    assert np.mean(by_company[True]) > np.mean(by_company[False]) + 0.3


@pytest.mark.parametrize("silent_hours", [(0, 24), (0, 12), (9, 24)])
def test_a_silent_feed_gets_no_nowcast(silent_hours):
    begin, end = (event("", 15, hour)["ts"] for hour in silent_hours)
    events = [e for e in crowd(17, user_count=200) if not begin <= e["ts"] < end]
    days = {day for _, day in forecasts(Drive(ALONE).feed(events).finish(), "nowcast")}
    assert days == set(range(1, 17)) - {15}


def test_nowcast_hours_may_change_under_state_and_the_model_may_not(tmp_path):
    events = crowd(4)
    configured(tmp_path).feed(events[:200]).restart()
    resumed = configured(tmp_path, nowcast_hours=[18]).feed(events[200:]).finish()
    assert {record["hour"] for record in resumed.records("activity")} == {None, 18}
    with pytest.raises(StateError, match=r"activity\.model"):
        configured(tmp_path, model="pgp")


def test_activity_can_be_turned_on_under_state(tmp_path):
    events = crowd(5)
    Drive({"operators": []}, tmp_path).feed(
        [e for e in events if e["ts"] < event("", 2, 10)["ts"]]
    ).restart()
    later = Drive(ALONE, tmp_path).feed([e for e in events if e["ts"] >= event("", 2, 10)["ts"]])
    assert {day for _, day in forecasts(later.finish(), "nowcast")} == {3, 4}


@pytest.mark.parametrize(
    ("model", "uses_friends", "uses_features"),
    [("mfsgp", True, True), ("sgp", True, False), ("pgp", False, False)],
)
def test_what_each_model_looks_at(model, uses_friends, uses_features):
    events = crowd(8)
    whole, friendless, plain = (
        forecasts(configured(model=model).declare(pairs).feed(given).finish())
        for pairs, given in [
            (FOURS, events),
            ([{"user": "x", "friend": "y"}], events),
            (FOURS, [e | {"object": None} for e in events]),
        ]
    )
    assert (whole != friendless, whole != plain) == (uses_friends, uses_features)


def test_live_accuracy_is_the_decayed_log_loss_of_what_was_published():
    events, drive = crowd(20), Drive(ALONE).declare(FOURS)
    assert drive.operator("activity").report() == {}
    figures = drive.feed(events).finish().operator("activity").report()["accuracy"]
    active = {(e["user"], e["ts"] // 86_400 - FIRST_DAY) for e in events}
    for name, kind in ("activity", "forecast"), ("nowcast", "nowcast"):
        scored = {key: p for key, p in forecasts(drive, kind).items() if key[1] < 20}
        losses = [-np.log(p if key in active else 1 - p) for key, p in scored.items()]
        expected = np.average(losses, weights=[2 ** (day / 14) for _, day in scored])
        assert figures[name]["model"] == pytest.approx(expected, rel=1e-4)
        assert figures[name]["scored"] == len(scored)
    assert figures["nowcast"]["model"] < figures["nowcast"]["baseline"]
