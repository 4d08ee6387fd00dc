"""Users come and go, are erased, and settings change."""

import json
import tomllib

import numpy as np
import polars as pl
import pytest

import habitus
from state.errors import StateError
from stream.engine.gate import MOST_TYPES
from stream.journal import Record
from tests.drive import NOW_US, Drive
from tests.engine.partitions import as_dicts, standing

START_S = 1_577_880_000  # Noon on the first day of 2020.


def stored_bytes(store):
    return b"".join(
        key + value
        for scope, buckets in store.buckets().items()
        for entries in store.read(scope, dict.fromkeys(buckets))[1].values()
        for key, value in entries.items()
    )


def test_state_levels_off_under_turnover(tmp_path):
    config = {"retention": "10d", "history": "20d", "friendship": {"horizon": "14d"}}
    drive, sizes = Drive(config, tmp_path), []
    for season in range(6):
        drive.feed(
            [
                {
                    "user": f"u{5 * day + n}",
                    "ts": START_S + day * 86_400 + n,
                    "type": "t",
                    "object": n % 5,
                }
                for day in range(64 * season, 64 * season + 64)
                for n in range(30)
            ]
        ).restart()
        sizes.append(len(stored_bytes(drive.store)))
    assert max(sizes[3:]) < 1.05 * sizes[2]
    assert drive.describe("u0") is None
    assert drive.describe("u1900")["features"]


def test_a_user_who_returns_after_retention_starts_afresh():
    def visits(user, days):
        return [{"user": user, "ts": START_S + day * 86_400, "type": "t"} for day in days]

    events = visits("stays", range(30)) + visits("returns", [0, 1, 2, 25]) + visits("new", [25])
    drive = Drive({"retention": "10d"}).feed(sorted(events, key=lambda e: e["ts"])).finish()
    p = {
        (r["user"], r["day"]): r["p"] for r in drive.records("activity") if r["kind"] == "forecast"
    }
    assert ("returns", "2020-01-13") in p
    assert ("returns", "2020-01-14") not in p
    assert p["returns", "2020-01-28"] == p["new", "2020-01-28"]


def test_erasure_leaves_no_trace_and_old_input_stays_out(tmp_path):
    campus = habitus.simulate(students=90, days=28, seed=3)
    config = tomllib.loads(campus.config) | {"sequence": {"symbol": "type+object"}}
    events = as_dicts(campus.events())
    drive = Drive(config, tmp_path).feed(events)
    pair = drive.records("friendships")[0]
    gone, friend = pair["user"], pair["friend"]
    message = {"user": friend, "ts": events[-1]["ts"], "type": "message", "object": gone}
    drive.feed([message]).declare([{"user": friend, "friend": gone}])
    assert gone in json.dumps(drive.describe(friend))

    drive.apply(Record(arrival_us=NOW_US - 10**9, erase=(gone,)))
    own = [event for event in events if event["user"] == gone]
    drive.feed([*own[-5:], message]).declare([{"user": friend, "friend": gone}]).finish().restart()
    assert drive.describe(gone) is None
    assert gone.encode() not in stored_bytes(drive.store)
    assert all(gone.encode() not in file.read_bytes() for file in tmp_path.iterdir())
    assert drive.ledger.rejected == {"erased": 6}
    assert gone not in json.dumps(drive.records("rejected"))

    # A newcomer takes the free code, and inherits nothing with it.
    drive.feed([{**own[-1], "user": "newcomer", "ts": own[-1]["ts"] + 86_400}])
    described = drive.describe("newcomer")
    assert (len(described["features"]), described["friends"], described["declared_friends"]) == (
        1,
        [],
        [],
    )
    drive.feed([{**own[-1], "id": "back", "ts": NOW_US // 10**6}])
    assert len(drive.describe(gone)["features"]) == 1


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"timezone": "Asia/Tokyo"}, "timezone"),
        ({"live_readers": 2}, "live_readers"),
        ({"late_horizon": "9d"}, "late_horizon"),
        ({"behaviors": {"t": {"features": ["sum"]}}}, "behaviors.t"),
        ({"operators": ["features"]}, "operators"),
        ({"friendship": {"window": "5m"}}, "friendship.window"),
    ],
)
def test_a_setting_that_would_corrupt_the_state_is_refused(tmp_path, change, key):
    config = {"behaviors": {"t": {}}}
    Drive(config, tmp_path).feed([{"user": "u", "ts": START_S, "type": "t"}]).restart()
    with pytest.raises(StateError, match=f"^{key}: "):
        Drive(config | change, tmp_path)


def test_a_behaviour_a_task_and_an_operator_can_be_added(tmp_path):
    events = [
        {"user": "u", "ts": START_S + day * 86_400, "type": kind, "value": 2, "object": "o"}
        for day in range(4)
        for kind in "ab"
    ]
    before = {"behaviors": {"a": {}}, "operators": ["features", "friendship", "rate"]}
    Drive(before, tmp_path).feed(events[:4]).restart()
    slots = {"features": ["sum_by_slot"], "slots": ["00:00", "11:30"]}
    after = {"behaviors": {"a": {}, "b": slots}, "tasks": {"grade": {"kind": "regression"}}}
    drive = Drive(after, tmp_path).feed(events[4:]).finish()
    assert standing(drive)["features"]["2020-01-02/u"]["behaviors"] == {"a": [1, 2], "b": [0, 2]}
    assert drive.records("activity")


def test_types_past_the_limit_are_rejected():
    events = [{"user": "u", "ts": START_S, "type": f"t{n}"} for n in [*range(MOST_TYPES + 2), 0]]
    tally = Drive({"operators": []}).feed(events).ledger.tally()
    assert (tally.applied, tally.rejected) == (MOST_TYPES + 1, {"too many types": 2})


def test_a_bot_a_stadium_and_a_celebrity_all_get_through():
    def block(users, seconds, place):
        return pl.DataFrame({"user": users, "ts": START_S + seconds}).with_columns(
            pl.col("user").cast(pl.String), type=pl.lit("t"), object=pl.lit(place)
        )

    bot = block(np.full(1_000_000, -1), np.arange(1_000_000) // 25, "api")
    crowds = [
        block(np.arange(50_000), np.arange(50_000) % 600 + day * 86_400, "stadium")
        for day in range(3)
    ]
    friends = pl.DataFrame({"user": "0", "friend": np.arange(1, 20_001)})
    results = habitus.run([bot, *crowds], friends=friends)
    assert results.summary.applied == 1_170_000
    assert results.friendships.is_empty()
    assert results.activity["p"].is_between(0, 1).all()
