from datetime import datetime

import pytest

from stream.journal import Record, Topic
from tests.drive import Drive
from tests.engine.partitions import Partitions, standing


def event(ts, user="u", **fields):
    return {"user": user, "ts": ts, "type": "t", **fields}


def days(month, first, last, year=2025):
    """Three events of two users on each day."""
    return [
        event(f"{year}-{month:02}-{day:02}T{hour}:00", user)
        for day in range(first, last + 1)
        for hour, user in (("09", "u"), ("13", "v"), ("18", "u"))
    ]


def us(ts):
    return int(datetime.fromisoformat(ts + "Z").timestamp()) * 1_000_000


def test_a_day_closes_once_lateness_has_passed():
    drive = Drive().feed([*days(1, 1, 1), event("2025-01-02T00:09:59"), event("2025-01-01T23:59")])
    assert drive.records("features") == []
    drive.feed([event("2025-01-02T00:10")])
    assert {(r["user"], r["version"]) for r in drive.records("features")} == {("u", 3), ("v", 1)}
    assert drive.ledger.late == 0


def test_a_late_event_corrects_features_and_leaves_forecasts():
    drive = Drive().feed(days(1, 1, 3))
    forecasts = drive.records("activity")
    drive.feed([event("2025-01-02T20:00", value=5)])
    old, new = (r for r in drive.records("features") if r["id"] == "2025-01-02/u")
    assert (old["behaviors"], new["behaviors"]) == ({"t": [2, 0]}, {"t": [3, 5]})
    assert new["version"] > old["version"]
    assert drive.records("activity") == forecasts
    assert len(drive.records("next-action")) == 10


def test_an_event_past_the_late_horizon_is_rejected_and_can_be_read_again():
    drive = Drive({"late_horizon": "2d"}).feed(days(1, 1, 5))
    drive.feed([event("2025-01-03T00:00"), event("2025-01-02T23:59", id="old")])
    (rejected,) = drive.records("rejected")
    assert rejected["reason"].startswith("too late: dated before 2025-01-03")
    assert '"id":"old","user":"u","ts":"2025-01-02T23:59:00Z"' in rejected["raw"]
    assert drive.ledger.late == 1


def test_duplicates_are_told_by_user_and_id_within_the_horizon(tmp_path):
    drive = Drive({"late_horizon": "2d"}, tmp_path)
    drive.feed([event("2025-01-01T09:00", id=1), event("2025-01-01T09:00", "v", id=1)]).restart()
    drive.feed(
        [event("2025-01-02T09:00", id="1"), event("2025-01-02T09:00"), event("2025-01-02T09:00")]
    )
    assert (drive.ledger.tally().applied, drive.ledger.duplicates) == (4, 1)
    drive.feed([*days(1, 3, 5), event("2025-01-05T19:00", id=1), event("2025-01-05T19:00", id=1)])
    assert drive.ledger.duplicates == 2


@pytest.mark.parametrize("stray", ["1970-01-01T00:00", "2099-01-01T00:00", "2026-08-01T00:00"])
@pytest.mark.parametrize("place", [0, 14, 30])
def test_a_stray_date_harms_nothing(stray, place):
    events = days(1, 1, 10, year=2022)
    clean = Drive().feed(events).finish()
    drive = Drive().feed([*events[:place], event(stray), *events[place:]], 4).finish()
    assert standing(drive) == standing(clean)
    tally = drive.ledger.tally()
    assert (tally.read, tally.applied, tally.parked + sum(tally.rejected.values())) == (31, 30, 1)
    assert drive.ledger.open_day == clean.ledger.open_day


def test_one_event_a_day_closes_days():
    drive = Drive().feed([event(f"2025-03-0{day}T12:00") for day in range(1, 6)])
    assert [record["day"] for record in drive.records("features")][-1] == "2025-03-04"


def test_a_real_gap_is_confirmed_by_the_events_after_it():
    drive = Partitions(1).send(0, days(1, 1, 2)).idle(1).send(0, days(9, 1, 1)[:2]).idle(60)
    assert drive.closed_days() == ["2025-01-01"]
    drive.send(0, days(9, 1, 1)[2:]).idle(1)
    assert drive.closed_days() == ["2025-01-01", "2025-01-02"]


def test_parked_events_are_applied_once_others_confirm_them():
    drive = Drive().feed([*days(1, 1, 2, year=2020), *days(1, 1, 1)]).finish()
    assert drive.ledger.tally().parked == 3
    drive.feed(days(1, 2, 4))
    assert drive.ledger.tally().parked == 0
    assert "2025-01-01/v" in standing(drive)["features"]


def test_empty_years_are_skipped_once_everyone_has_retired():
    drive = Drive({"retention": "30d"}).feed([*days(1, 1, 2, year=1990), *days(1, 1, 5)]).finish()
    forecast_days = {record["day"] for record in drive.records("activity")}
    assert max(day for day in forecast_days if day < "2025") == "1990-02-01"
    assert {"2025-01-02", "2025-01-06"} < forecast_days


def test_a_backlog_is_never_idle():
    drive = Partitions(2).send(0, days(1, 1, 20)).idle(3600, [0])
    assert drive.closed_days() == []
    drive.send(1, days(1, 1, 3)).idle(0)
    assert drive.closed_days() == ["2025-01-01", "2025-01-02"]
    assert drive.ledger.late == 0


def test_an_empty_partition_holds_days_only_for_a_while():
    drive = Partitions(2).idle(3600).send(0, days(1, 1, 3)).idle(5)
    assert drive.closed_days() == []  # Its old note proved nothing, and the new one is too soon.
    assert drive.idle(6).closed_days() == ["2025-01-01", "2025-01-02"]


def test_a_partition_that_still_trickles_is_not_carried_along():
    drive = Partitions(2).send(0, days(1, 1, 20))
    for day in range(1, 10):
        drive.send(1, days(1, day, day)).idle(5)
    assert drive.ledger.late == 0


def test_the_clock_closes_a_quiet_night_but_not_a_paused_backfill():
    evening = [event("2025-01-01T21:58"), event("2025-01-01T21:59")]
    live = Partitions(2, now_us=us("2025-01-01T22:00")).send(0, evening).idle(2 * 3600)
    assert live.closed_days() == []
    assert live.idle(11 * 60).closed_days() == ["2025-01-01"]
    assert Partitions(2).send(0, evening).idle(48 * 3600).closed_days() == []


def test_a_final_close_waits_for_its_offsets():
    drive = Partitions(1)
    drive.apply(Record(arrival_us=drive.now_us, final={drive.topic.lane(0): 6}))
    assert drive.send(0, days(1, 1, 1)).closed_days() == []
    assert drive.send(0, days(1, 2, 2)).closed_days() == ["2025-01-01", "2025-01-02"]


def test_offsets_journalled_twice_count_once():
    drive, events = Partitions(1), [*days(1, 1, 2), {"user": "no ts"}, *days(1, 3, 3)]
    drive.apply(drive.record(0, events[:8]), drive.record(0, events[4:], start=4))
    drive.apply(drive.record(0, events[:2], start=0))
    tally = drive.ledger.tally()
    assert (tally.read, tally.applied, tally.duplicates, len(drive.records("rejected"))) == (
        10,
        9,
        0,
        1,
    )


def test_a_gap_in_the_offsets_is_reported():
    drive = Partitions(1).send(0, days(1, 1, 1))
    drive.apply(drive.record(0, days(1, 2, 2), start=10))
    (rejected,) = drive.records("rejected")
    assert rejected["reason"].startswith("lost: offsets 3 to 9")
    assert drive.ledger.tally().applied == 6


def test_offsets_that_the_broker_gives_out_again_are_read_and_reported():
    drive = Partitions(1).send(0, days(1, 1, 2))
    for _ in range(2):
        drive.apply(drive.record(0, days(1, 3, 3), start=2, rewound_from=6))
    tally = drive.ledger.tally()
    assert (tally.applied, tally.rejected) == (9, {"lost": 1})


def test_a_topic_made_again_starts_from_its_own_offsets():
    drive = Partitions(1).send(0, days(1, 1, 2)).idle(1)
    drive.topic, drive.ends = Topic("events", "second", 1), [0]
    assert drive.send(0, days(1, 3, 3)).closed_days() == ["2025-01-01", "2025-01-02"]
