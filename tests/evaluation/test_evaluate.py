"""`habitus evaluate`, from events to the report."""

import json
import re
import tomllib
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import habitus
from habitus.evaluation import replay
from habitus.evaluation.models import evaluate, report_html
from habitus.simulator import simulate
from state.errors import InputError, SettingsError

MARKUP = "<script>alert(1)</script>$^$[red]"
MODELS = ("sequence", "activity", "rate", "friendship")


@pytest.fixture(scope="module")
def campus():
    return simulate(students=120, days=84)


@pytest.fixture(scope="module")
def config(campus):
    return tomllib.loads(campus.config)


@pytest.fixture(scope="module")
def results(campus, config):
    return evaluate(
        campus.events(), config=config, friends=campus.friends, true_friends=campus.true_friends
    )


def visits(users=4, days=3, **columns):
    rows = [
        {"user": f"u{user}", "ts": 1_700_000_000 + day * 86_400 + user, "type": "gym"}
        for day in range(days)
        for user in range(users)
    ]
    return pl.DataFrame(rows).with_columns(**{name: pl.lit(v) for name, v in columns.items()})


def test_activity_figures_are_those_of_the_published_records(campus, config, results):
    events, activity = campus.events(), results["activity"]
    day = pl.col("ts").dt.convert_time_zone(config["timezone"]).dt.date()
    seen = events.select("user", day=day, type="type")
    counted = seen.filter(
        pl.col("type").is_in(
            config.get("activity", {}).get("types", seen["type"].unique().to_list())
        )
    )
    active = set(counted.select("user", "day").rows())
    days = {day for day in seen["day"].unique() if day >= seen["day"].min() + timedelta(14)}
    run = habitus.run(events, config=config, friends=campus.friends)
    for kind, figures in (
        ("forecast", activity["models"]["mfSGP"] | {"scored": activity["scored"]}),
        ("nowcast", activity["nowcasts"][0]),
    ):
        published = run.activity.filter(kind=kind).select("user", pl.col("day").str.to_date(), "p")
        p = [p if (u, day) in active else 1 - p for u, day, p in published.rows() if day in days]
        assert figures["scored"] == len(p)
        assert figures["log_loss"] == pytest.approx(-np.log(p).mean(), rel=1e-4)
    assert len(activity["models"]) == 10
    assert len({scores["log_loss"] for scores in activity["models"].values()}) == 10

    standing = run.friendships.unique(["user", "friend"], keep="last").filter("friends")
    found = set(standing.select("user", "friend").rows())
    truth = set(campus.true_friends.select("user", "friend").rows())
    assert results["friendship"]["rules"]["Automatic threshold"] == {
        "baseline": False,
        "pairs": len(found),
        "precision": len(found & truth) / len(found),
        "recall": len(found & truth) / len(truth),
    }


def test_the_report_is_one_page_that_names_no_user(campus, results):
    page = report_html(json.loads(json.dumps(results, allow_nan=False)))
    for title in ("Calibration", "Accuracy over time", "Co-occurrence", "Socialized LAR"):
        assert title in page
    assert page.count("<svg") >= 8
    assert not re.search(r'<script|<link|src=|href="(?!#)|url\((?!#)', page)
    assert campus.profiles["user"][0] not in page


@pytest.mark.parametrize("events", [visits(1, 1), visits(), visits(object="hall")])
def test_too_little_data_is_said_plainly(events):
    results = evaluate(events)
    assert all(list(results[model]) == ["missing"] for model in MODELS)
    assert "14 days to warm up" in report_html(results)


def test_users_who_are_always_active_cannot_be_scored():
    assert "0 idle" in evaluate(visits(10, 30))["activity"]["missing"]


def test_settings_decide_what_is_active_and_what_runs():
    events = visits(10, 24, object="hall").with_columns(value=pl.int_range(pl.len()) % 5)
    config = {
        "operators": ["activity", "friendship"],
        "activity": {"min_value": 3, "model": "pgp", "nowcast_hours": []},
        "friendship": {"threshold": 30},
    }
    results = evaluate(
        events, config=config, true_friends=pl.DataFrame({"user": ["u0"], "friend": ["x"]})
    )
    assert set(results) == {"input", "activity", "friendship"}
    assert results["activity"]["active_share"] == pytest.approx(0.4)
    assert results["activity"]["model"] == "PGP"
    assert results["friendship"]["rules"]["Threshold of 30"]["pairs"] == 45
    assert results["friendship"]["behaviors"]["gym"]["null"][0] == 45
    assert "cannot be judged" in report_html(results)


def test_large_input_is_sampled_by_whole_users(monkeypatch):
    monkeypatch.setattr(replay, "MOST_WORK", 60)
    results = evaluate(visits(40, 3))
    assert [results["input"][key] for key in ("users", "events", "all_users")] == [10, 30, 40]
    assert "a sample of the 40 users" in report_html(results)
    assert evaluate(visits(40, 3), users=1000)["input"]["users"] == 40


def test_duplicates_and_bad_rows_are_counted():
    events = visits().with_row_index("id")
    read = evaluate(
        [
            events,
            events.head(2),
            pl.concat([events[0], events[1].with_columns(ts=pl.lit(5, pl.Int64))]),
        ]
    )["input"]
    assert (read["events"], read["duplicates"], read["rejected"]) == (12, 3, {"bad ts": 1})
    read = evaluate(visits(2100, 1).with_columns(type="user"), config={"operators": []})["input"]
    assert (read["events"], read["rejected"]) == (2000, {"too many types": 100})


def test_bad_input_names_its_cause():
    with pytest.raises(InputError, match="no events"):
        evaluate(visits().clear())
    with pytest.raises(InputError, match="friend"):
        evaluate(visits(), true_friends=pl.DataFrame({"user": ["a"]}))
    with pytest.raises(SettingsError, match=r"activity\.model"):
        evaluate(visits(), config={"activity": {"model": "gp"}})


def test_the_command_keeps_text_as_text(habitus_cli, tmp_path):
    visits(4, 20, object="hall", type=MARKUP).write_csv(tmp_path / "events.csv")
    shown = habitus_cli("evaluate", "events.csv")
    assert shown.returncode == 0, shown.stderr
    assert MARKUP in shown.stdout
    page = (tmp_path / "evaluation.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page

    printed = json.loads(
        habitus_cli("evaluate", "events.csv", "--json", "--out", "a/b.html").stdout
    )
    assert list(printed["friendship"]["behaviors"]) == [MARKUP]
    assert (tmp_path / printed["report"]).read_text(encoding="utf-8") == page
