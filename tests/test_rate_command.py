"""`habitus rate`, and the functions behind it."""

import json

import polars as pl
import pytest

import habitus
from habitus.rates import estimate_rates, overdue_users
from state.errors import HabitusError
from tests.operators.rate_users import steady_events

ANSWER = pl.DataFrame({"t12": [2.0]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds events.parquet, and the state that they give."""
    folder = tmp_path_factory.mktemp("rate")
    events = pl.concat([steady_events(400, 100, (0.05, 3)), steady_events(5, 100, kind="rare")])
    events.select("user", "type", "ts").write_parquet(folder / "events.parquet")
    habitus.run(folder / "events.parquet", config={"operators": ["rate"]}, state=folder / "state")
    return folder


@pytest.mark.parametrize("structure", ["expert", "learned"])
@pytest.mark.parametrize("gap", ["t12", "t23", "t_min", "t_max", "t_next"])
def test_any_one_gap_tells_often_from_seldom_by_files_and_by_state(folder, gap, structure):
    answers = pl.DataFrame({gap: [2.0 if gap == "t_max" else 0.02, 12.0]})
    asked = {"behavior": "gym", "config": {"rate": {"structure": structure}}}
    by_files = estimate_rates(answers, events=folder / "events.parquet", **asked)["rate"]
    by_state = estimate_rates(answers, state=folder / "state", **asked)["rate"]
    assert by_files[0] > 3 * by_files[1]
    assert by_state.to_list() == pytest.approx(by_files.to_list(), rel=0.3)


def test_one_answer(folder, habitus_cli):
    asked = ("rate", "--state", folder / "state", "--behavior", "gym", "--t12", 25, "--t23", 40)
    assert json.loads(habitus_cli(*asked, "--json").stdout)["rate_class"] == "<0.1"
    assert "episodes a day" in habitus_cli(*asked).stdout
    refused = habitus_cli(*asked, "--t-max", 30)
    assert (refused.returncode, refused.stderr) == (1, "error: t23 is longer than t_max\n")


def test_a_file_of_answers_keeps_its_columns_and_marks_bad_rows(folder, habitus_cli, tmp_path):
    (tmp_path / "a.csv").write_text(
        "who,t12,t_max\n007,0.2,\nb,, 14\nc,soon,1\nd,-1,\ne,,\nf,3,2\n"
    )
    asked = ("rate", folder / "events.parquet", "--answers", "a.csv")
    rows = json.loads(habitus_cli(*asked, "--json").stdout)
    assert rows[0]["who"] == "007"
    assert rows[0]["rate"] > rows[1]["rate"]
    assert [(row["rate"], row["problem"]) for row in rows[2:]] == [
        (None, "t12 is not a number of days, 0 or more"),
        (None, "t12 is not a number of days, 0 or more"),
        (None, "no gap is given"),
        (None, "t12 is longer than t_max"),
    ]
    assert "could not be used: 4" in habitus_cli(*asked).stdout


@pytest.mark.parametrize(
    ("answers", "behavior", "message"),
    [
        (ANSWER, "rare", "too little data: rates need 50 cases"),
        (ANSWER, "swim", "no behavior 'swim'; choose from 'gym', 'rare'"),
        (ANSWER.clear(), "gym", "has no answers"),
        (pl.DataFrame({"gap": [1]}), "gym", "none of the columns t12"),
        (pl.DataFrame({"t12": [[1]]}), "gym", "expected days in column 't12'"),
        ("absent.csv", "gym", "cannot read absent.csv"),
        ("answers.xlsx", "gym", "expected a name ending in"),
    ],
)
def test_refusals_name_the_cause(folder, answers, behavior, message):
    for source in ({"events": folder / "events.parquet"}, {"state": folder / "state"}):
        with pytest.raises(HabitusError, match=message):
            estimate_rates(answers, behavior=behavior, **source)


def test_a_source_and_a_behavior_must_be_chosen(folder):
    with pytest.raises(HabitusError, match="either event files or a state"):
        estimate_rates(ANSWER)
    with pytest.raises(HabitusError, match="name a behavior"):
        estimate_rates(ANSWER, state=folder / "state")


def test_overdue_users_come_from_state(folder):
    listed = overdue_users(folder / "state", limit=3)
    assert len(listed) == 3
    assert (listed["silent_days"] > listed["due_days"]).all()
    assert any(
        r["overdue"] for r in habitus.user(listed["user"][0], state=folder / "state")["rates"]
    )
