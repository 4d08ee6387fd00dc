import io
import json
from datetime import datetime, timedelta

import msgspec
import numpy as np
import polars as pl
import pytest

import habitus
from habitus import HabitusError, scoring
from habitus.cli.scoring import summarize
from operators.hubs.network import ABLATIONS
from state.connect import open_store
from stream.config import Config
from stream.scoring.history import History
from stream.scoring.latest import top_risk
from stream.scoring.registry import Registry
from stream.scoring.score import score
from stream.scoring.subject import Subject
from tests.hubs.campus import settings_of

ONCE = {"members": 1, "max_epochs": 1}
START = datetime(2025, 1, 1, 12)
USERS = [f"u{n}" for n in range(120)]
TERM = {"name": "one", "start": "2025-01-01", "end": "2025-01-10"}


def shop(days, leaves_on=lambda user: 999):
    """User n buys for n on about every other day. Visits thin out in the week before they leave."""
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {"user": user, "ts": START + timedelta(day), "type": "buy", "value": float(n)}
        for day in range(days)
        for n, user in enumerate(USERS)
        if random.random() < 0.7 * min((leaves_on(n) - day) / 7, 1)
    )


def trained_on(folder, values, *, task=None, users=USERS, term="one", ablate=False, **side):
    outcomes = pl.DataFrame({"user": users, "term": term, "y": values}) if values else None
    tasks = {"y": {"training": ONCE, **(task or {})}}
    settings = {"operators": ["features"], "terms": [TERM], "tasks": tasks}
    habitus.run(shop(10), config=settings, outcomes=outcomes, state=folder, final=True, **side)
    return scoring.train("y", state=folder, ablate=ablate)


def test_the_report_compares_and_breaks_down(campus, trained):
    report, held_out = trained[2], campus.outcomes.filter(term="term-2")
    before = held_out.join(campus.outcomes.filter(term="term-1"), on="user")
    figures = {figure.name: figure for figure in report.baselines}
    assert (report.held_out, report.held_out_samples) == ("term-2", len(held_out))
    assert len(figures) == 5
    assert figures["last term"].value == pytest.approx(
        ((before["grade"] - before["grade_right"]) ** 2).mean(), rel=1e-4
    )
    assert report.hubs.low < report.hubs.value < report.hubs.high
    assert report.gain.value == pytest.approx(
        min(f.value for f in figures.values()) - report.hubs.value
    )
    pooled = sum(band.users * band.error**2 for band in report.by_outcome) / len(held_out)
    assert pooled == pytest.approx(report.hubs.value)
    assert {"school", "gender"} <= {group.attribute for group in report.by_group}
    assert [catch.day for catch in report.catches] == [7, 14]
    assert report.catches[-1].at_risk == (held_out["grade"] < 60).sum()
    assert report.catches[-1].caught > 0.3 * report.catches[-1].at_risk
    assert msgspec.structs.astuple(report.matches) == (400, 381, 400, 400, 380, 380)
    assert report.possible_leaks == ["gender", "home", "school", "year"]


def test_a_worse_version_waits_and_versions_can_be_switched(campus, state, store):
    def serving():
        return scoring.models(state=state).filter("serving")["version"].item()

    tasks = settings_of(campus)["tasks"]
    tasks["grade"]["training"] = {**ONCE, "form": "paper"}
    worse = scoring.train("grade", state=state, config={"tasks": tasks})
    assert (worse.version, worse.promoted, worse.baseline_was_better) == (2, False, True)
    assert "worse than version 1" in worse.verdict

    first = scoring.score("grade", state=state)
    Registry(store).promote("grade", 2)
    assert scoring.train("grade", state=state).promoted
    assert serving() == 3
    for expected in (2, 1):
        Registry(store).roll_back("grade")
        assert serving() == expected
    again = scoring.score("grade", state=state)
    assert again.drop("version").equals(first.drop("version"))
    assert (again["version"] > first["version"]).all()
    with pytest.raises(HabitusError, match="no other version"):
        Registry(store).roll_back("grade")
    with pytest.raises(HabitusError, match="no version 9"):
        Registry(store).promote("grade", 9)


def test_the_registry_is_bounded_but_keeps_what_serves(trained, store):
    registry = Registry(store)
    first = registry.lineage("grade").serving
    for _ in range(12):
        lineage = registry.add(trained[2], first.trial, first.final, {"final": b"x"}, None)
    assert [version.number for version in lineage.versions] == [1, *range(4, 14)]
    assert len(store.buckets()["models"]) == 1 + 11


def test_classes_on_one_term_with_ablations_and_no_names_in_the_model(tmp_path):
    profiles = pl.DataFrame({"user": USERS, "email": [f"{user}@example.org" for user in USERS]})
    labels = ["low" if n < 90 else "high" for n in range(120)]
    task = {"risk": {"label": "high"}}
    report = trained_on(tmp_path, labels, task=task, profiles=profiles, ablate=True)
    assert (report.held_out, report.metric) == ("a fifth of the users", "macro-F1")
    assert report.hubs.value > 0.8
    assert [figure.name for figure in report.ablations] == list(ABLATIONS)
    assert report.catches[-1].newcomers_caught == report.catches[-1].caught > 0

    for record in scoring.score("y", state=tmp_path).to_dicts():
        assert sum(record["p"].values()) == pytest.approx(1)
        assert (record["p_risk"], record["why"]["label"]) == (record["p"]["high"], "high")
    registry = Registry(open_store(tmp_path, "habitus"))
    version = registry.lineage("y").serving
    weights = registry.weights("y", version, version.final)
    assert b"example.org" not in np.load(io.BytesIO(weights))["outline"].tobytes()


def test_the_only_labelled_term_is_scored_on_its_last_day_alone(tmp_path):
    trained_on(tmp_path, list(range(120)))
    assert "no forecast" in score(open_store(tmp_path, "habitus"), Config({}), "y").notes[0]
    with pytest.raises(HabitusError, match="dated after 2025-01-09, and none from before one"):
        scoring.score("y", state=tmp_path, day=9)


def test_a_type_or_outcomes_from_after_a_score_do_not_change_it(tmp_path):
    task = {"observe_days": 5, "training": ONCE | {"max_samples": 100}}
    terms = [TERM, {"name": "two", "start": "2025-01-11", "end": "2025-01-20"}]
    settings = {"operators": ["features"], "terms": terms, "tasks": {"y": task}}
    first = pl.DataFrame({"user": USERS, "term": "one", "y": range(120)})
    is_later = pl.col("ts") > START + timedelta(14)
    changed = shop(20).with_columns(type=pl.when(is_later).then(pl.lit("abort")).otherwise("type"))
    both = pl.concat([first, first.with_columns(pl.col("y").reverse(), term=pl.lit("two"))])
    values = []
    for name, events, outcomes in (("plain", shop(20), first), ("changed", changed, both)):
        habitus.run(events, config=settings, outcomes=outcomes, state=tmp_path / name, final=True)
        scoring.train("y", state=tmp_path / name)
        values.append(scoring.score("y", state=tmp_path / name, term="two")["value"])
    np.testing.assert_allclose(*values, atol=1e-3)


def test_habits_are_compared_with_peers_even_in_courses_that_are_new(tmp_path):
    """The outcome shows in how much a user does beyond what their course requires."""
    random, share = np.random.default_rng(0), np.linspace(0.5, 1, 40)
    courses = (("a", 0, 10, 5), ("b", 0, 3, 10), ("c", 10, 5, 0), ("d", 10, 3, 15))
    events, people = [], []
    for course, first_day, deadlines, required in courses:
        for number, effort in enumerate(share):
            user, term = f"{course}{number}", "two" if first_day else "one"
            people.append({"user": user, "course": course, "term": term, "y": 100 * effort})
            events += (
                {"user": user, "ts": START + timedelta(first_day + day), "type": "work"}
                for day in range(deadlines)
                for _ in range(required + random.binomial(20, effort))
            )
    people = pl.DataFrame(people)
    terms = [TERM, {"name": "two", "start": "2025-01-11", "end": "2025-01-15"}]
    tasks = {"y": {"observe_days": 10, "training": ONCE}}
    habitus.run(
        pl.DataFrame(events),
        config={"operators": ["features"], "terms": terms, "tasks": tasks},
        outcomes=people.filter(term="one").drop("course"),
        profiles=people.select("user", "course"),
        state=tmp_path,
        final=True,
    )
    scoring.train("y", state=tmp_path)
    rows = scoring.score("y", state=tmp_path).join(people, on=["user", "term"])
    assert ((rows["value"] - rows["y"]) ** 2).mean() < 0.4 * rows["y"].var()
    assert np.corrcoef([why["behaviors"]["work"] for why in rows["why"]], rows["y"])[0, 1] > 0.8


def test_retention_drops_those_who_left_but_not_those_yet_to_come(tmp_path):
    events = shop(140, leaves_on=lambda n: 999 if n else 20)
    profiles = pl.DataFrame({"user": ["u0", "awaited"], "plan": "free"})
    settings = {"operators": ["features"], "retention": "30d"}
    habitus.run(events, config=settings, profiles=profiles, state=tmp_path)
    history = History(open_store(tmp_path, "habitus"), Config({}))
    present = history.users.texts(history.present_users(history.last_day))
    assert set(present) == {*USERS[1:], "awaited"}


def test_those_who_have_not_come_back_are_scored_but_not_listed(tmp_path):
    """u0 and u1 leave after the first term, u1 with no outcome. u2 returns after the day scored."""
    away = pl.col("user").is_in(USERS[:3]) & (pl.col("ts") > START + timedelta(9))
    back = (pl.col("user") == "u2") & (pl.col("ts") > START + timedelta(17))
    task = {"observe_days": 8, "risk": {"below": 30}, "training": ONCE}
    terms = [TERM, {"name": "two", "start": "2025-01-11", "end": "2025-01-20"}]
    outcomes = pl.DataFrame({"user": ["never seen", *USERS], "term": "one", "y": range(121)})
    habitus.run(
        shop(20).filter(~away | back),
        config={"operators": ["features"], "terms": terms, "tasks": {"y": task}},
        outcomes=outcomes.filter(pl.col("user") != "u1"),
        profiles=pl.DataFrame({"user": ["awaited"], "plan": "free"}),
        state=tmp_path,
    )
    scoring.train("y", state=tmp_path)
    scores = score(open_store(tmp_path, "habitus"), Config({}), "y", "two")
    assert set(scores.records["user"]) - set(scores.at_risk["user"]) == {"never seen", *USERS[:3]}
    assert "awaited" in scores.at_risk["user"]
    assert "leaves out 4 who" in summarize(scores, top=5)["notes"][-1]


def test_outcomes_that_came_before_their_task_are_found_in_any_spelling(tmp_path):
    settings = {"operators": ["features"], "terms": [TERM]}
    first = pl.DataFrame({"user": ["u1", "u2"], "term": "one", "Final Grade": [50, 60], "age": 20})
    habitus.run(shop(5), config=settings, outcomes=first, state=tmp_path)
    settings["tasks"] = {"final_grade": {}}
    corrected = pl.DataFrame({"user": ["u2"], "term": "one", "Final Grade": [70]})
    habitus.run(shop(6), config=settings, outcomes=corrected, state=tmp_path)
    labels = Subject(History(open_store(tmp_path, "habitus"), Config({})), "final_grade").labels
    assert sorted(labels.outcomes(labels.named("one"))["value"]) == [50, 70]


def test_bad_numbers_are_left_out_and_counted(tmp_path):
    values = ["absent", "ill", "1e308", *map(str, range(3, 120))]
    report = trained_on(tmp_path, values)
    assert (report.kind, report.samples) == ("regression", 117)
    assert "3 outcomes were left out, as they are not numbers" in report.notes
    wild = pl.DataFrame([{"user": "u1", "ts": START + timedelta(9), "type": "buy", "value": 1e14}])
    habitus.run(wild, config={"operators": ["features"], "terms": [TERM]}, state=tmp_path)
    scores = scoring.score("y", state=tmp_path)
    json.dumps(scores.to_dicts(), allow_nan=False)
    assert scores["value"].max() < 1000


@pytest.mark.parametrize(
    ("values", "arguments", "message"),
    [
        (None, {}, "y has no outcomes.*--outcomes"),
        (["pass"] * 120, {}, "every outcome of y is 'pass'"),
        ([*range(120)], {"term": "two"}, "settings have no term 'two'"),
        (["a", "b"] * 60, {"task": {"kind": "regression"}}, "120 outcomes.*not numbers"),
        (["a", "b"] * 60, {"task": {"risk": {"label": "c"}}}, "'c' is not one of a, b"),
        (USERS, {}, "120 classes"),
        ([*range(120)], {"users": [u.upper() for u in USERS]}, "none of the 120 users"),
        ([*range(10)], {"users": USERS[:10]}, "too few outcomes"),
        ([*range(120)], {"task": {"behaviors": ["sell"]}}, "no behaviour 'sell'"),
        (None, {"task": {"outcome": {"sum": "sell"}}}, "no event of 'sell'"),
        (None, {"task": {"risk": {}}}, "tasks.y.risk: expected one of"),
        (None, {"task": {"kind": "regression", "risk": {"label": "a"}}}, "tasks.y.kind"),
    ],
)
def test_what_cannot_be_learnt_is_refused_with_the_cause(tmp_path, values, arguments, message):
    with pytest.raises(HabitusError, match=message):
        trained_on(tmp_path, values, **arguments)


def test_a_count_labels_itself_as_the_outcomes_do(campus, store):
    tasks = {"loans": {"outcome": {"count": "borrow"}}}
    subject = Subject(History(store, Config({"tasks": tasks})), "loans")
    found = subject.labels.outcomes(subject.labels.named("term-2"))
    users = subject.history.users.texts(found["user"].to_numpy())
    rows = found.with_columns(user=users).join(campus.outcomes.filter(term="term-2"), on="user")
    assert len(rows) == len(campus.outcomes.filter(term="term-2"))
    assert (rows["value"] == rows["books"]).all()


def test_an_app_without_labels_gets_churn_and_quarterly_spend(tmp_path):
    events = shop(120, leaves_on=lambda n: 60 + n)
    tasks = {
        "churn": {"outcome": {"inactive_for": "7d"}, "observe_days": 10, "training": ONCE},
        "spend": {"outcome": {"sum": "buy"}, "observe_days": 20, "training": ONCE},
    }
    settings = {"operators": ["features"], "tasks": tasks}
    habitus.run(events, config=settings, state=tmp_path, final=True)

    assert scoring.train("churn", state=tmp_path).held_out == "2025-04-23"
    churn = scoring.score("churn", state=tmp_path)
    risk = dict(churn.select("user", "p_risk").iter_rows())
    assert churn["day"][0] == "2025-04-30"
    leaving, staying = ([risk[user] for user in users] for users in (USERS[55:61], USERS[70:]))
    assert np.mean(leaving) > 5 * np.mean(staying)
    listed = {record["user"] for record in top_risk(open_store(tmp_path, "habitus"), "churn", 120)}
    assert listed.isdisjoint(USERS[:50])  # They left before the window.

    assert scoring.train("spend", state=tmp_path).terms == ["2025Q1"]
    spend = scoring.score("spend", state=tmp_path)
    value = dict(spend.select("user", "value").iter_rows())
    assert spend["term"][0] == "2025Q2"
    assert value["u110"] == pytest.approx(110 * 0.7 * 90, rel=0.25)
