"""The incremental pair counts against their definitions, and the table that holds them."""

import logging
from collections import Counter

import numpy as np
import pytest

from operators.friendship import counts, totals
from operators.friendship.meetings import MOST_COMPANY
from operators.friendship.visits import MOST_STAYS_A_DAY
from tests.drive import Drive
from tests.operators import friendship_twin as twin

DAY_S = 86_400
FIRST_DAY = 20_145  # 26 February 2025. New York's clocks go forward eleven days later.


def event(user, ts, type="gate", object="north"):
    return {"user": user, "ts": FIRST_DAY * DAY_S + ts, "type": type, "object": object}


def drive(folder=None, **options):
    return Drive({"operators": ["friendship"], "friendship": options}, folder)


def held(driven, side="real"):
    """Return the operator's totals as the twin gives them."""
    operator = driven.operator("friendship")
    entries = getattr(operator.counts, side).at_least(1, np.zeros(operator.counts.behaviors, int))
    first, second = map(operator.world.users.texts, totals.users_of(totals.pairs_of(entries)))
    behaviors = operator.visits.behaviors.texts(totals.behaviors_of(entries))
    return {
        (*sorted(users), behavior): (int(entry["count"]), int(entry["evidence"]))
        for *users, behavior, entry in zip(first, second, behaviors, entries, strict=True)
    }


def random_events(rng, days, step_s, midnight_s):
    """Events on a coarse grid around midnight, so that ties and exact windows are common."""
    return [
        event(
            f"u{rng.integers(7)}",
            int(rng.integers(days) * DAY_S + midnight_s + rng.integers(-4, 5) * step_s),
            str(rng.choice(["gate", "door", "till"])),
            [None, "north", "north", "south"][rng.integers(4)],
        )
        for _ in range(22 * days)
    ]


@pytest.mark.parametrize("seed", range(24))
def test_totals_equal_the_twins_whatever_is_late_or_restarted(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(totals, "BLOCK_ENTRIES", 8)
    rng = np.random.default_rng(seed)
    once_per_day, types = seed % 2 == 0, [None, ["gate", "door"], ["gate", "till"]][seed % 3]
    window_s, horizon = int(rng.choice([600, 600, 36_000, DAY_S])), int(rng.choice([2, 9, 40]))
    timezone, midnight_s = [("UTC", 0), ("America/New_York", 5 * 3600)][rng.integers(2)]
    options = {"window": f"{window_s}s", "horizon": f"{horizon}d", "once_per_day": once_per_day}
    config = {
        "operators": ["friendship"],
        "timezone": timezone,
        "behaviors": {"library": {"types": ["gate", "door"]}, "again": {"types": ["door"]}},
        "friendship": options | ({"types": types} if types else {}),
    }
    events = random_events(rng, 22, window_s // 2, midnight_s)
    delays_s = rng.integers(5 * DAY_S, size=len(events)) * (rng.random(len(events)) < 0.25)
    order = np.argsort([row["ts"] for row in events] + delays_s, kind="stable")

    driven = Drive(config, tmp_path)
    for part in np.array_split(order, 4):
        driven.feed([events[row] for row in part], batch_size=int(rng.choice([10, 1000])))
        if rng.random() < 0.4:
            driven.restart()
    driven.finish()

    assert not driven.records("rejected")
    last_day = driven.operator("friendship").counts.last_day
    visits = twin.visits_of(
        events, window_s, {"gate": "library", "door": "library"}, types, timezone
    )
    days = range(last_day - horizon + 1, last_day + 1)
    expected = twin.totals(visits, days, window_s, once_per_day)
    assert (held(driven), held(driven, "null")) == expected
    assert (held(driven.restart()), held(driven, "null")) == expected


def test_totals_are_counted_again_only_if_visits_were_removed():
    times = [("a", 100), ("b", 200), ("c", 300), ("d", 5000)]
    driven = drive().feed([event(*row) for row in times]).finish()
    operator = driven.operator("friendship")
    before = operator.counts.real
    operator.restore()
    assert operator.counts.real is before
    for table in operator.world.scope:
        table.forget(operator.world.users.find(["c"]))
    operator.restore()
    assert held(driven) == {("a", "b", "gate"): (1, 0)}


def test_a_late_event_can_join_two_visits_across_midnight():
    times = [("a", DAY_S - 500), ("a", DAY_S + 500), ("b", DAY_S + 900), ("c", 2.5 * DAY_S)]
    driven = drive().feed([event(*row) for row in times])
    assert held(driven) == {("a", "b", "gate"): (1, 0)}
    assert held(driven.feed([event("a", DAY_S - 50)]).finish()) == {}


@pytest.mark.parametrize(("visitors", "crowded"), [(MOST_COMPANY + 1, 0), (50_000, 50_000)])
def test_a_crowd_makes_no_pairs_and_is_reported(visitors, crowded, caplog):
    events = [event(f"u{n}", 3600 + n * 600 // visitors) for n in range(visitors)]
    with caplog.at_level(logging.WARNING):
        driven = drive().feed(events).finish()
    assert len(held(driven)) == (0 if crowded else visitors * (visitors - 1) // 2)
    assert driven.operator("friendship").progress.value.crowded_visits == crowded
    assert (f"{crowded} visits in a crowd" in caplog.text) == bool(crowded)


def test_a_bot_leaves_few_visits(caplog):
    hammering = [event("hammer", ts) for ts in range(5000)]
    crawling = [event("crawler", ts, object=f"page-{ts}") for ts in range(5000)]
    operator = drive().feed(hammering + crawling).finish().operator("friendship")
    users = operator.world.users.texts(operator.visits.on(FIRST_DAY)["user"])
    assert Counter(users) == {"hammer": 1, "crawler": MOST_STAYS_A_DAY}
    assert "ignores 4000 visits" in caplog.text


def test_a_sampled_null_is_part_of_the_whole_and_survives_restarts(tmp_path, monkeypatch):
    events = sorted(random_events(np.random.default_rng(0), 20, 300, 0), key=lambda row: row["ts"])
    whole = held(drive().feed(events).finish(), "null")
    monkeypatch.setattr(counts, "MOST_NULL_MEETINGS", 200)
    driven = drive(tmp_path).feed(events).finish()
    sample = held(driven, "null")
    assert sample
    assert sample.items() < whole.items()
    assert held(driven.restart(), "null") == sample


def test_the_table_equals_a_dictionary(monkeypatch):
    monkeypatch.setattr(totals, "BLOCK_ENTRIES", 4)
    rng = np.random.default_rng(0)
    table, added = totals.Totals(), [totals.NO_ENTRIES] * 3
    for size in [*rng.integers(60, size=30), 0, 0, 0, 5]:
        keys = np.unique(rng.integers(30, size=size) << 13 | rng.integers(6, size=size))
        entries = np.zeros(len(keys), totals.ENTRY)
        entries["key"], entries["count"] = keys, rng.integers(1, 4, len(keys))
        entries["evidence"] = rng.integers(500_000, size=len(keys))
        table.add(entries, added.pop(0))
        added.append(entries)

        sums = {}
        for key, *figures in np.concatenate(added).tolist():
            sums[key] = sums.get(key, 0) + np.array(figures)
        rows = sorted((key, *figures) for key, figures in sums.items())
        least = np.arange(6) * 100_000
        assert table.at_least(2, least).tolist() == [
            row for row in rows if row[1] >= 2 and row[2] >= least[row[0] % 8]
        ]
        pairs = rng.permutation(32)
        assert table.largest_counts(pairs).tolist() == [
            max((count for key, count, _ in rows if key >> 13 == pair), default=0) for pair in pairs
        ]
        histogram = np.zeros_like(table.histogram(6))
        for key, _, evidence in rows:
            histogram[key % 8, np.count_nonzero(evidence >= totals.LEVELS) - 1] += 1
        assert (table.histogram(6) == histogram).all()
