import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.drive import Drive

ALL_KINDS = {
    "library": {"types": ["gate"], "features": ["count_by_hour"], "hours": [17, 7, 8, 12]},
    "meals": {
        "types": ["canteen", "store"],
        "features": ["sum_by_slot"],
        "slots": ["06:00", "10:30", "15:07"],
    },
    "store": {},
    "mixed": {
        "types": ["gate", "store"],
        "features": ["sum_by_slot", "count_by_hour", "sum", "count"],
        "slots": ["00:00"],
    },
    "never": {"types": ["absent"], "features": ["count"]},
}


def obvious_vector(name, behavior, events):
    """The vector of one user's day, from (local time, type, value) triples."""
    own = [(time, value) for time, kind, value in events if kind in behavior.get("types", [name])]
    features, vector = behavior.get("features", ["count", "sum"]), []
    if "count" in features:
        vector.append(len(own))
    if "sum" in features:
        vector.append(sum(value for _, value in own))
    if "count_by_hour" in features:
        vector += [sum(t.hour == hour for t, _ in own) for hour in behavior.get("hours", range(24))]
    if "sum_by_slot" in features:
        slots = behavior["slots"]
        for start, end in zip(slots, [*slots[1:], "24:00"], strict=True):
            vector.append(sum(value for time, value in own if start <= f"{time:%H:%M}" < end))
    return vector


def obvious_features(events, zone, behaviors):
    days, first_day = defaultdict(list), {}
    for event in events:
        time = datetime.fromtimestamp(event["ts"], ZoneInfo(zone))
        day = time.date().isoformat()
        days[event["user"], day].append((time, event["type"], event["value"] or 0))
        first_day[event["type"]] = min(day, first_day.get(event["type"], day))
    return {
        (user, day): {
            name: pytest.approx(obvious_vector(name, behavior, rows))
            for name, behavior in (
                behaviors or {t: {} for t in first_day if first_day[t] <= day}
            ).items()
        }
        for (user, day), rows in days.items()
    }


def standing(drive):
    records = sorted(drive.records("features"), key=lambda record: record["version"])
    return {(r["user"], r["day"]): r["behaviors"] for r in {r["id"]: r for r in records}.values()}


@pytest.mark.parametrize("seed", range(12))
def test_equals_the_obvious_features(seed, tmp_path):
    draw = random.Random(seed)
    zone = draw.choice(["UTC", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"])
    behaviors = ALL_KINDS if seed % 3 else {}
    start = datetime(2025, *draw.choice([(3, 4), (3, 31), (10, 28)]), tzinfo=UTC).timestamp()
    events = [
        {
            "user": f"u{draw.randrange(6)}",
            "ts": start + 60 * draw.randrange(10 * 24 * 60),
            "type": draw.choice(["gate", "canteen", "store", "other"]),
            "value": draw.choice([None, round(draw.uniform(-5, 20), 2)]),
        }
        for _ in range(600)
    ]
    # Most arrive in order, and a tenth up to three days late.
    events.sort(key=lambda event: event["ts"] + (draw.random() < 0.1) * draw.uniform(0, 259_200))

    drive = Drive({"timezone": zone, "operators": ["features"], "behaviors": behaviors}, tmp_path)
    for part in (events[:20], events[20:300], events[300:]):
        drive.feed(part, draw.choice([7, 50, 1000])).restart()
    assert drive.ledger.late > 10
    assert standing(drive.finish()) == obvious_features(events, zone, behaviors)


@pytest.mark.parametrize(
    ("zone", "day", "half_hours"),
    [
        ("America/New_York", "2025-03-09", 46),
        ("America/New_York", "2025-11-02", 50),
        ("Australia/Lord_Howe", "2025-04-06", 49),
        ("Asia/Kolkata", "2025-03-09", 48),
    ],
)
def test_a_short_or_long_day_is_one_vector(zone, day, half_hours):
    start = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=2)
    events = [{"user": "u", "ts": start.timestamp() + 1800 * n, "type": "t"} for n in range(240)]
    drive = Drive({"timezone": zone}).feed(events, 10).finish()
    vectors = [r["behaviors"]["t"] for r in drive.records("features") if r["day"] == day]
    assert vectors == [[half_hours, 0]]


def test_todays_vector_is_served_before_the_day_closes(tmp_path):
    drive = Drive({}, tmp_path).feed(
        [{"user": "u", "ts": "2025-01-01T09:00", "type": "t", "value": 0.1}]
    )
    drive.feed([{"user": "u", "ts": "2025-01-01T10:00", "type": "t", "value": 0.2}])
    assert drive.records("features") == []
    assert drive.describe("u")["features"] == [{"day": "2025-01-01", "behaviors": {"t": [2, 0.3]}}]
