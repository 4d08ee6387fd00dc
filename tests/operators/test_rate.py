"""The rate operator in the engine."""

import numpy as np
import polars as pl
import pytest

from operators.rate import casebook
from operators.rate.model import CLASSES
from operators.rate.returns import BINS, BOUNDS
from state.errors import SettingsError
from tests.drive import Drive
from tests.operators.rate_users import FIRST_DAY, date, steady_events

DAY, USER = pl.col("day"), pl.col("user")


def dicts(events):
    return events.select("user", "type", "ts").to_dicts()


def driven(events, folder=None, **settings):
    return Drive({"operators": ["rate"], **settings}, folder).feed(dicts(events)).finish()


def rates(drive):
    return pl.DataFrame(drive.records("rates"))


def flags(drive):
    """The records that set `overdue`."""
    before = pl.col("overdue").shift(fill_value=False).over("user", "behavior")
    return rates(drive).filter(pl.col("overdue") & ~before)


def visits(user, days, kind="gym"):
    seconds = [round((FIRST_DAY + day) * 86_400) for day in days]
    return pl.DataFrame({"user": user, "type": kind, "ts": seconds})


def together(*parts):
    return pl.concat(part.select("user", "type", "ts") for part in parts).sort("ts")


@pytest.fixture(scope="module")
def steady():
    return driven(steady_events(600, 180, rates=(0.1, 0.6)))


@pytest.mark.parametrize(
    ("per_day", "least"), [((0.03, 0.1), 0.07), ((0.1, 0.6), 0.07), ((1, 1), 0.05), ((3, 3), 0.02)]
)
def test_about_one_gap_in_ten_is_overdue(per_day, least):
    """A gap that outlasts its due and ends before the next close is never flagged.

    At r episodes a day, that leaves (1 - exp(-r)) / r of the tenth.
    """
    events = steady_events(600, 180, rates=per_day)
    share = (
        len(flags(driven(events)).filter(pl.col("day") >= date(60))) / (events["day"] >= 60).sum()
    )
    print(f"{per_day} a day: {share:.1%} of gaps flagged")
    assert least < share < 0.12


def test_records_are_few_well_formed_and_follow_the_true_rate(steady):
    records = rates(steady)
    assert len(records) < 0.1 * 600 * 180
    assert records["id"].is_unique().all()
    for column, size in (("rate_p", CLASSES), ("next_p", BINS + 1)):
        assert set(records[column].list.len()) == {size}
        assert records[column].list.sum().to_numpy() == pytest.approx(1)
    last = records.group_by("user").last().sort("user")
    assert np.corrcoef(last["rate"], np.geomspace(0.1, 0.6, 600))[0, 1] > 0.65
    assert last["rate"].mean() == pytest.approx(0.28, rel=0.1)


def test_live_accuracy_beats_the_baselines(steady):
    assert Drive().operator("rate").report() == {}
    accuracy = steady.operator("rate").report()["accuracy"]
    assert accuracy["rate"]["model"] > accuracy["rate"]["baseline"]
    assert accuracy["next-episode"]["model"] < accuracy["next-episode"]["baseline"]


def test_drop_outs_are_flagged_and_stay_so():
    events = steady_events(400, 150, rates=(0.2, 1))
    leavers = [f"u{user:04}" for user in range(0, 400, 10)]
    drive = driven(events.filter(~USER.is_in(leavers) | (DAY < 85)))
    listed = drive.operator("rate").overdue()
    assert set(leavers) <= set(listed["user"])
    assert len(set(listed["user"][:40]) & set(leavers)) >= 35
    assert (listed["silent_days"] / listed["due_days"]).is_sorted(descending=True)
    last_flags = flags(drive).filter(USER.is_in(leavers)).group_by("user").last()
    assert (last_flags["day"] < date(100)).mean() > 0.8


def test_the_third_episode_gives_a_rate_and_a_return_clears_the_flag(tmp_path):
    new = visits("new", [40.5, 40.5, 41.5, 42.5, 58.5])
    drive = driven(together(steady_events(200, 59), new, visits("once", [3])), tmp_path)
    mine = rates(drive).filter(USER == "new")
    assert mine["overdue"].to_list() == [False, True, False]
    assert mine["day"].gather([0, 2]).to_list() == [date(42), date(58)]
    assert mine["learned"].all()
    assert not rates(drive).filter(date(29) > DAY)["learned"].any()
    (described,) = drive.describe("new")["rates"]
    assert described.pop("silent_days") == 0.5
    assert described == mine.select(*described).row(-1, named=True)
    assert "rates" not in drive.describe("once")


def test_a_late_episode_clears_the_flag():
    events = together(steady_events(200, 59), visits("late", [40.5, 41.5, 42.5]))
    drive = Drive({"operators": ["rate"]}).feed(dicts(events))
    assert "late" in drive.operator("rate").overdue()["user"]
    drive.feed(dicts(visits("late", [56.9]))).finish()
    assert "late" not in drive.operator("rate").overdue()["user"]


@pytest.mark.parametrize("cause", ["no events", "a trickle", "mornings only", "between terms"])
def test_overdue_pauses(cause):
    first = 54 if cause == "mornings only" else 50  # A whole week would be new opening hours.
    events, pause = steady_events(300, 90), DAY.is_between(first, 57, closed="left")
    heard = {
        "no events": pl.lit(False),
        "a trickle": USER > "u0290",
        "mornings only": DAY % 1 < 0.5,
        "between terms": USER > "u0150",
    }
    kept = ~pause | heard[cause]
    terms = [
        {"name": "a", "start": date(0), "end": date(49)},
        {"name": "b", "start": date(57), "end": date(99)},
    ]
    flagged = flags(driven(events.filter(kept), terms=terms if cause == "between terms" else []))
    assert flagged.filter(DAY.is_between(pl.lit(date(first)), pl.lit(date(56)))).is_empty()
    assert len(flagged.filter(date(57) == DAY)) < 25


def test_a_lone_users_quiet_days_count():
    records = rates(driven(visits("alone", np.arange(0.5, 100, 5))))
    assert 0.1 < records["rate"][-1] < 0.4


def test_the_life_table_equals_a_plain_tally_that_includes_open_silences(monkeypatch):
    monkeypatch.setattr("operators.rate.returns._DECAY", 1)
    events = steady_events(40, 50).filter((USER > "u0010") | (DAY < 30))
    count, waited = np.zeros((2, BINS))
    for days in events.group_by("user").agg("day")["day"].to_list():
        if len(days) >= 3:
            start = np.floor(days[2]) + 1  # The close that made the first prediction.
            for last, following in zip(days, [*days[1:], 50], strict=True):
                if following > start:
                    waited += np.diff(BOUNDS.clip(start - last, following - last))
                    count[np.digitize(following - last, BOUNDS) - 1] += following < 50
    table = next(t for t in driven(events).operator("rate").world.scope if t.name == "rate.returns")
    assert table["count"].sum(axis=(0, 1)).tolist() == count.tolist()
    assert table["days"].sum(axis=(0, 1)) == pytest.approx(waited, abs=0.02)


@pytest.mark.parametrize("structure", ["expert", "learned"])
def test_batches_restarts_and_codes_change_nothing(tmp_path, monkeypatch, structure):
    monkeypatch.setattr(casebook, "MOST_CASES", 120)
    events = together(steady_events(150, 70), steady_events(90, 70, kind="a/b", seed=1))
    events = events.with_columns(pl.col("ts") // 300 * 300)
    settings = {"operators": ["rate"], "rate": {"structure": structure}}
    shuffled = events.reverse().sort("ts", maintain_order=True)
    drive = Drive(settings, tmp_path)
    for part in shuffled.iter_slices(900):
        drive.feed(dicts(part), batch_size=333).restart()
    assert drive.finish().records("rates") == driven(events, **settings).records("rates")
    assert len(drive.operator("rate").casebook.cases(0)["n"]) == 120


def test_configured_behaviours_may_share_types():
    behaviors = {"sport": {"types": ["gym", "run"]}, "run": {}, "never": {}}
    events = together(
        visits("a", [1, 2]), visits("a", [2, 3, 4], "run"), visits("a", [1, 2, 3], "nap")
    )
    records = rates(driven(events, behaviors=behaviors))
    assert records.select("behavior", "day").rows() == [("sport", date(3)), ("run", date(4))]


def test_retired_and_forgotten_users_leave_no_rows():
    events = together(steady_events(80, 70), visits("gone", [1, 2, 3]), visits("once", [1]))
    operator = driven(events, retention="40d").operator("rate")
    tables = {table.name: table for table in operator.world.scope}
    gone, once, regular = operator.world.users.find(["gone", "once", "u0079"])
    assert gone not in tables["rate.tracks"]["user"]
    assert once not in tables["rate.waiting"]["user"]
    for name in ("rate.tracks", "rate.cases"):
        assert regular in tables[name]["user"]
        tables[name].forget(np.array([regular]))
        assert regular not in tables[name]["user"]


def test_a_bad_setting_is_named():
    with pytest.raises(SettingsError, match=r"rate\.bins"):
        Drive({"rate": {"bins": "round"}})
