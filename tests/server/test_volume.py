import random

from stream.status import read_status
from tests.drive import Drive

MONDAY_S = 1_767_571_200  # 2026-01-05


def day_of(day, counts, until_hour=24):
    """Each type has its count of events in every hour, the last of them in the last minute."""
    return [
        {"user": f"u{n}", "ts": MONDAY_S + day * 86400 + hour * 3600 + 3590, "type": kind}
        for hour in range(until_hour)
        for kind, count in counts.items()
        for n in range(count)
    ]


def volume(events, folder, batch_size=None):
    drive = Drive({"operators": []}, folder).feed(events, batch_size).restart()
    return read_status(drive.store).figures["volume"]


def test_a_type_that_goes_quiet_falls_below_its_usual_level(tmp_path):
    events = [event for day in range(3) for event in day_of(day, {"gate": 2, "till": 3})]
    assert volume(events + day_of(3, {"gate": 2}, until_hour=10), tmp_path) == {
        "gate": {"today": 20, "usual_by_now": 20, "yesterday": 48, "usual": 48},
        "till": {"today": 0, "usual_by_now": 30, "yesterday": 72, "usual": 72},
    }


def test_a_weekend_is_compared_with_weekends(tmp_path):
    events = [e for day in range(19) for e in day_of(day, {"gate": 1 if day % 7 > 4 else 4})]
    assert volume(events + day_of(19, {"gate": 1}, until_hour=12), tmp_path) == {
        "gate": {"today": 12, "usual_by_now": 12, "yesterday": 96, "usual": 96}
    }


def test_the_first_day_has_no_usual_level(tmp_path):
    assert volume(day_of(0, {"gate": 1}, until_hour=5), tmp_path) == {
        "gate": {"today": 5, "usual_by_now": 0, "yesterday": 0, "usual": 0}
    }


def test_late_events_and_batch_sizes_give_the_same_levels(tmp_path):
    events = [event for day in range(5) for event in day_of(day, {"gate": 2, "till": 1})]
    late = random.Random(0).sample(events[3:-100], 40)
    shuffled = [event for event in events if event not in late] + late
    assert volume(shuffled, tmp_path / "late", 7) == volume(events, tmp_path / "ordered")
