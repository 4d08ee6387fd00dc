"""Who becomes friends, and what is published and remembered about it."""

import tomllib
from collections import Counter

import numpy as np
import pytest

import habitus
from habitus.simulator import simulate
from operators.days import day_text
from state.arrays import digests
from state.errors import SettingsError, StateError
from state.tables import Reach
from stream.engine.reader import Reader
from tests.drive import Drive

DAY_S = 86_400
FIRST_DAY = 20_000


def meeting(users, day, second=36_000, type="gate", object="north"):
    ts = (FIRST_DAY + day) * DAY_S + second
    return [{"user": user, "ts": ts, "type": type, "object": object} for user in users]


def in_order(*meetings):
    return sorted((event for events in meetings for event in events), key=lambda row: row["ts"])


def drive(folder=None, settings=None, **options):
    return Drive({"operators": ["friendship"], "friendship": options, **(settings or {})}, folder)


def changes(driven):
    """Return (day, user, friend, friends, count) for each record."""
    days = {day_text(FIRST_DAY + day): day for day in range(1000)}
    return [
        (days[row["day"]], row["user"], row["friend"], row["friends"], row["count"])
        for row in driven.records("friendships")
    ]


def standing(records, until="9999"):
    latest = {(r["user"], r["friend"]): r["friends"] for r in records if r["day"] <= until}
    return {pair for pair, friends in latest.items() if friends}


def named(operator, user, friend):
    return list(zip(*map(operator.world.users.texts, (user, friend)), strict=True))


def clubs(days, seed=0):
    """Thirty pairs, each of which meets at odd hours during a spell of its own."""
    rng = np.random.default_rng(seed)
    return in_order(
        *(
            meeting([f"a{club}", f"b{club}"], day, int(rng.integers(DAY_S)), object=f"o{club % 5}")
            for club, start in enumerate(rng.integers(days // 2, size=30).tolist())
            for day in range(start, start + days // 3)
            if rng.random() < 0.7
        ),
        meeting(["passer-by"], days),
    )


def test_records_and_lookups(tmp_path):
    driven = drive(tmp_path, threshold=1).feed(meeting(["é9", "9", "10"], 0)).finish()
    common = {"version": 1, "day": "2024-10-04", "friends": True, "count": 1}
    assert driven.records("friendships") == [
        {"id": "2024-10-04/2:10/9", "user": "10", "friend": "9", **common},
        {"id": "2024-10-04/2:10/é9", "user": "10", "friend": "é9", **common},
        {"id": "2024-10-04/1:9/é9", "user": "9", "friend": "é9", **common},
    ]
    assert driven.describe("9")["friends"] == [
        {"user": "10", "count": 1, "since": "2024-10-04"},
        {"user": "é9", "count": 1, "since": "2024-10-04"},
    ]
    operator = driven.operator("friendship")
    shared = operator.shared()
    assert shared["user"].dtype == shared["friend"].dtype == np.int32
    pairs = named(operator, shared["user"], shared["friend"])
    assert pairs == [("10", "9"), ("10", "é9"), ("9", "é9")]


def test_a_number_is_scaled_by_the_share_of_the_horizon_seen():
    events = in_order(*(meeting("ab", day) for day in (0, 3, 7, 8)), meeting("c", 20))
    driven = drive(threshold=4, horizon="10d").feed(events).finish()
    assert [(day, friends, count) for day, _, _, friends, count in changes(driven)] == [
        (0, True, 1),
        (2, False, 1),
        (3, True, 2),
        (5, False, 2),
        (8, True, 4),
        (10, False, 3),
    ]


@pytest.mark.parametrize(
    ("behaviors", "are_friends"), [({}, False), ({"out": {"types": ["gate", "till"]}}, True)]
)
def test_behaviours_are_counted_apart(behaviors, are_friends):
    events = meeting("ab", 0) + meeting("ab", 0, 50_000, "till")
    options = {"threshold": 2, "horizon": "1d", "once_per_day": False}
    driven = drive(settings={"behaviors": behaviors}, **options).feed(events).finish()
    assert bool(changes(driven)) == are_friends


@pytest.mark.parametrize(
    ("options", "pairs"),
    [({}, {("a", "b")}), ({"types": []}, set()), ({"types": ["bell"]}, {("c", "d")})],
)
def test_types(options, pairs):
    events = meeting("ab", 0) + meeting("cd", 0, type="bell", object=None)
    driven = drive(threshold=1, **options).feed(events).finish()
    assert standing(driven.records("friendships")) == pairs


def test_two_who_meet_daily_at_odd_hours_are_found_and_later_part():
    rng = np.random.default_rng(0)
    events = in_order(
        *(meeting("ab", day, 3600 * (day % 11 + 8)) for day in range(30)),
        *(meeting(user, day, int(rng.integers(DAY_S))) for user in "cde" for day in range(70)),
    )
    start, end = changes(drive(horizon="30d").feed(events).finish())
    assert start[1:4] == ("a", "b", True)
    assert start[0] < 21
    assert end[1:4] == ("a", "b", False)
    assert 45 < end[0] < 60


def test_a_shared_timetable_is_no_friendship_even_after_a_long_break():
    term = [*range(30), *range(90, 120)]
    events = in_order(*(meeting("abcdefghij", day, 3600 * (8 + day % 7)) for day in term))
    assert changes(drive(horizon="40d").feed(events).finish()) == []


def test_a_few_mass_arrivals_are_no_friendship():
    everyone = [f"u{n}" for n in range(40)]
    quiet = (meeting(["porter"], day, 600) for day in range(30))
    tours = (meeting(everyone, day) for day in (10, 11, 12, 13))
    assert changes(drive().feed(in_order(*quiet, *tours)).finish()) == []


def test_records_do_not_depend_on_batches_restarts_or_user_codes(tmp_path):
    events = clubs(60)
    expected = drive(horizon="20d").feed(events).finish().records("friendships")
    assert min(Counter(row["friends"] for row in expected)[side] for side in (True, False)) > 10

    driven = drive(tmp_path, horizon="20d")
    driven.operator("friendship").world.users.intern([f"b{n}" for n in reversed(range(30))])
    for start in range(0, len(events), 150):
        driven.feed(events[start : start + 150], batch_size=10).restart()
    assert driven.finish().records("friendships") == expected


def test_the_graph_of_any_day_in_the_history_can_be_had(tmp_path):
    driven = drive(tmp_path, {"history": "25d"}, horizon="20d").feed(clubs(60)).finish().restart()
    records = driven.records("friendships")
    reader = Reader("daily", driven.config, driven.store, Reach(history=True))
    operator = reader.operators["friendship"]
    assert standing(records, day_text(FIRST_DAY + 35))
    for day in range(FIRST_DAY + 35, FIRST_DAY + 61):
        pairs = named(operator, *operator.graph.on(day))
        assert sorted(pairs) == sorted(standing(records, day_text(day)))


def test_friendships_end_when_days_are_skipped():
    events = meeting("ab", 0) + meeting("ab", 1) + meeting("cdefghijkl", 500, object=None)
    driven = drive(settings={"retention": "10d"}, threshold=1).feed(events).finish()
    assert [row[3] for row in changes(driven)] == [True, False]


def test_simulated_friends_are_found():
    campus = simulate(students=500, days=84)
    config = tomllib.loads(campus.config) | {"operators": ["friendship"]}
    found = standing(habitus.run(campus.events(), config=config).friendships.to_dicts())
    truth = set(campus.true_friends.select("user", "friend").rows())
    assert len(found & truth) >= 0.9 * len(found)
    assert len(found & truth) >= 0.66 * len(truth)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("window", "2d"),
        ("horizon", "3h"),
        ("threshold", 0),
        ("threshold", float("nan")),
        ("threshold", "high"),
        ("windows", "1m"),
    ],
)
def test_a_bad_setting_is_named(key, value):
    with pytest.raises(SettingsError, match=f"friendship.{key}"):
        drive(**{key: value})


def test_stored_state_keeps_its_window(tmp_path):
    drive(tmp_path, window="10m").feed(meeting("ab", 0)).restart()
    drive(tmp_path, window="600s", threshold=5)
    with pytest.raises(StateError, match=r"friendship\.window"):
        drive(tmp_path, window="5m")


def test_an_erased_user_is_no_longer_a_place():
    letters = in_order(
        *(meeting(["a", "b"], day, type=kind, object="gone") for day in range(3) for kind in "xy"),
        meeting(["c", "d"], 1, object="kept"),
    )
    driven = drive(threshold=1).feed(letters).finish()
    operator = driven.operator("friendship")
    operator.erase("gone", int(digests([b"gone"])[0]))
    operator.restore()
    visitors = np.concatenate([operator.visits.on(day)["user"] for day in operator.visits.days()])
    assert sorted(operator.world.users.texts(visitors)) == ["c", "d"]
    driven.feed(meeting(["c"], 3)).finish()
    assert standing(driven.records("friendships")) == {("c", "d")}
