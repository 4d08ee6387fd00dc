"""Both sequence operators inside the real engine."""

import numpy as np

from stream.journal import Record
from tests.drive import NOW_US, Drive
from tests.operators.sequence_bench import counts_of, random_events, steps
from tests.operators.sequence_twin import transition_counts

START_S, DAY_S = 20_000 * 86_400, 86_400
OPTIONS = {"symbol": "type+object", "merge_repeats": True}
CONFIG = {"operators": ["sequence"], "sequence": OPTIONS, "lateness": "3h"}


def a_week():
    """Events half an hour apart."""
    events = random_events(5, 7 * 48, objects=3)
    return [event | {"ts": START_S + 1800 * n} for n, event in enumerate(events)]


def counts(drive):
    return counts_of(drive.operator("transitions"))


def test_records_survive_restarts_and_small_batches(tmp_path):
    events = a_week()
    whole, pieces = Drive(CONFIG), Drive(CONFIG, tmp_path)
    for start in range(0, len(events), 50):
        whole.feed(events[start : start + 50])
        pieces.feed(events[start : start + 50], batch_size=7).restart()
    assert len(whole.records("next-action")) == len(events)
    assert pieces.records("next-action") == whole.records("next-action")
    assert counts(pieces.finish()) == transition_counts(events, **OPTIONS)


def test_counts_follow_time_and_not_arrival():
    events = a_week()
    delays_s = np.random.default_rng(0).integers(7200, size=len(events))
    arrivals = np.argsort([event["ts"] for event in events] + delays_s)
    drive = Drive(CONFIG).feed([events[n] for n in arrivals[:9]])
    drive.feed([events[n] for n in arrivals[9:]]).finish()
    assert drive.ledger.late == 0
    assert counts(drive) == transition_counts(events, **OPTIONS)


def test_a_late_event_is_answered_but_not_counted(tmp_path):
    events = steps("ab", start=START_S) + steps("ab", start=START_S + 3 * DAY_S // 2)
    drive = Drive(CONFIG, tmp_path).feed(events).feed(steps("z", start=START_S + 5)).finish()
    assert drive.ledger.late == 1
    assert drive.records("next-action")[-1]["after"] == "z"
    assert counts(drive) == transition_counts(events, **OPTIONS)
    assert drive.describe("ann")["walk"] == list("abab")


def test_an_erased_user_is_nobodys_object_in_the_store(tmp_path):
    calls = [e | {"object": "zebedee"} if n % 3 else e for n, e in enumerate(a_week())]
    drive = Drive(CONFIG, tmp_path).feed(calls).restart()

    def stored():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir())

    assert b"zebedee" in stored()
    drive.apply(Record(arrival_us=NOW_US, erase=("zebedee",))).restart().finish().restart()
    assert b"zebedee" not in stored()
    steps_counted = sum(count for (s, _), count in counts(drive).items() if len(s) == 1)
    assert steps_counted > len(calls) / 2
