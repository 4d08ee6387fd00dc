"""Day-level results do not depend on batches, partitions, restarts or the order of arrival."""

import random
import tomllib

import pytest

import habitus
from tests.drive import Drive
from tests.engine.partitions import DAILY, Partitions, as_dicts, standing


@pytest.fixture(scope="module")
def campus():
    campus = habitus.simulate(students=90, days=28, seed=3)
    config = tomllib.loads(campus.config) | {"retention": "3d"}
    events = as_dicts(campus.events())
    clean = Drive(config).feed(events).finish()
    assert all(clean.records(name) for name in DAILY)
    return config, events, clean


@pytest.mark.parametrize("seed", range(5))
def test_any_delivery_gives_the_same_days(campus, seed, tmp_path):
    config, events, clean = campus
    draw = random.Random(seed)
    count, jitter = draw.choice([1, 2, 5]), {}
    queues = [[] for _ in range(count)]
    # Events of one user at one instant keep their order; all else moves within `lateness`.
    for e in sorted(
        events,
        key=lambda e: e["ts"] + jitter.setdefault((e["user"], e["ts"]), draw.uniform(0, 590)),
    ):
        queues[int(e["user"][-2:]) % count].append(e)

    drive = Partitions(count, config | {"live_readers": 1 + seed % 3}, tmp_path)
    while waiting := [p for p in range(count) if drive.ends[p] < len(queues[p])]:
        records = []
        for partition in draw.choices(waiting, k=draw.randint(1, 3)):
            start = max(drive.ends[partition] - draw.choice([0, 0, 9]), 0)  # A router's retry.
            part = queues[partition][start : start + draw.choice([10, 60, 400])]
            records.append(drive.record(partition, part, start))
        drive.apply(*records)
        if draw.random() < 0.2:
            drive.restart()
    assert standing(drive.finish()) == standing(clean)
    assert drive.ledger.tally() == clean.ledger.tally()
    assert len(drive.records("next-action")) == len(events)


def test_next_actions_do_not_depend_on_when_days_close(campus):
    config, events, clean = campus
    held_back = Partitions(2, config).send(0, events).finish()
    assert held_back.records("next-action") == clean.records("next-action")


def test_no_record_changes_with_later_events(campus):
    config, events, clean = campus
    early = Drive(config).feed(events[: len(events) // 2])
    for name in (*DAILY, "next-action"):
        records = early.records(name)
        assert records == clean.records(name)[: len(records)]
