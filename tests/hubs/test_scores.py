import json
from datetime import date

import numpy as np
import polars as pl
import pytest
import torch

import habitus
from habitus import HabitusError, scoring
from operators.days import day_text
from operators.hubs import training
from operators.hubs.model import Model
from operators.hubs.network import Variant
from operators.hubs.threads import one_thread
from operators.settings import Training
from state.connect import open_store
from stream.config import Config
from stream.scoring import latest
from stream.scoring.history import History
from stream.scoring.registry import Registry
from stream.scoring.subject import Subject
from stream.scoring.trial import Trial, answers
from tests.hubs.campus import LAST, build, settings_of


def effects(scores, part):
    return pl.DataFrame([why[part] for why in scores["why"]]).with_columns(user=scores["user"])


def test_scores_beat_the_last_term_and_are_calibrated(campus, scores):
    truth = campus.outcomes.with_columns(before=pl.col("grade").shift().over("user"))
    rows = scores.join(truth, on=["user", "term"])
    grade = rows["grade"]
    assert ((rows["value"] - grade) ** 2).mean() < 0.6 * ((rows["before"] - grade) ** 2).mean()
    assert grade.is_between(rows["low"], rows["high"]).mean() == pytest.approx(0.8, abs=0.07)


@pytest.mark.parametrize("side", ["below", "above"])
def test_risk_is_calibrated_and_needs_no_new_model(campus, state, side):
    task = {"behaviors": ["library", "dorm"], "risk": {side: 70}}
    scores = scoring.score("grade", state=state, config={"tasks": {"grade": task}}, term=LAST)
    rows = scores.join(campus.outcomes, on=["user", "term"]).with_columns(
        happened=pl.col("grade") < 70 if side == "below" else pl.col("grade") > 70
    )
    for half in (rows.filter(pl.col("p_risk") < 0.5), rows.filter(pl.col("p_risk") >= 0.5)):
        assert half["p_risk"].mean() == pytest.approx(half["happened"].mean(), abs=0.1)


def test_why_names_the_planted_causes(campus, scores):
    parts = campus.grade_parts.filter(term=LAST).rename(
        {"library": "studying", "social": "friends"}
    )
    rows = parts.join(effects(scores, "branches"), on="user").join(
        effects(scores, "behaviors"), on="user"
    )
    planted = {"library": "studying", "context": "weather", "social": "friends"}
    for found, cause in planted.items():
        matches = {c: np.corrcoef(rows[found], rows[c])[0, 1] for c in planted.values()}
        assert max(matches, key=matches.get) == cause
        assert matches[cause] > 0.3
    assert np.corrcoef(rows["trend"], rows["ability"])[0, 1] > 0.3
    np.testing.assert_allclose(rows["library"] + rows["dorm"], rows["habits"], atol=1e-3)
    total = effects(scores, "branches").drop("user").sum_horizontal()
    assert (scores["value"] - total).std() < 0.1 * scores["value"].std()


def test_why_names_the_days_in_the_library(trained, scores):
    features = trained[1].features
    studied = {(r["user"], r["day"]) for r in features.to_dicts() if any(r["behaviors"]["library"])}
    raising = [
        (row["user"], day) in studied
        for row in scores.to_dicts()
        for day, effect in row["why"]["days"].items()
        if effect > 0
    ]
    assert np.mean(raising) > 0.9


@pytest.mark.parametrize("effect", [2, 0])
def test_branches_help_where_effects_were_planted_and_only_there(effect, tmp_path):
    campus = habitus.simulate(400, 42, 2, social_effect=effect, context_effect=effect)
    build(campus, tmp_path)
    subject = Subject(History(open_store(tmp_path, "habitus"), Config({})), "grade")
    first, second = (
        subject.labelled(p, subject.layout(p.days).behaviors) for p in subject.labels.periods()
    )
    trial, errors = Trial(second, 42), []
    with one_thread():
        for variant in (Variant(), Variant(social=False), Variant(context=False)):
            model = training.fit([first], 42, Training(members=1, max_epochs=1), variant)
            errors.append(trial.figure("", answers(trial.predict(model))).value)
    whole, *ablated = errors
    assert all(error > 1.05 * whole if effect else error < 1.03 * whole for error in ablated)


def test_nothing_dated_after_a_score_changes_it(campus, scores, tmp_path):
    """The other state also has other user codes, and a model that was trained on its own."""
    day = date.fromisoformat(scores["day"][0])
    events, users = campus.events(), campus.profiles["user"]
    zone = settings_of(campus)["timezone"]
    later = pl.col("ts").dt.convert_time_zone(zone).dt.date() > day
    tomorrow = date.fromordinal(day.toordinal() + 1)
    moved = campus.profiles.with_columns(pl.col("school").reverse(), as_of=tomorrow)
    strangers = pl.DataFrame({"user": ["newcomer"], "school": ["astrology"]})
    last_outcomes = pl.when(pl.col("term") == LAST).then(100 - pl.col("grade")).otherwise("grade")
    build(
        campus,
        tmp_path,
        events=events.with_columns(
            user=pl.when(later).then(pl.col("user").shuffle(0)).otherwise("user")
        ),
        profiles=pl.concat([strangers, campus.profiles[20:].reverse(), moved], how="diagonal"),
        outcomes=campus.outcomes.with_columns(grade=last_outcomes).reverse(),
        context=campus.context.with_columns(
            weather=pl.when(pl.col("day") > day).then(pl.lit("hail")).otherwise("weather")
        ),
        friends=pl.concat(
            [
                campus.friends,
                pl.DataFrame({"user": users[1:], "friend": users[0], "since": tomorrow}),
            ]
        ),
    )
    assert scoring.train("grade", state=tmp_path).held_out == LAST
    again = scoring.score("grade", state=tmp_path, term=LAST)
    assert again.select("id", "version").equals(scores.select("id", "version"))
    numbers = ["value", "low", "high", "p_risk"]
    np.testing.assert_allclose(again[numbers], scores[numbers], atol=1e-3)


def test_training_and_serving_read_the_published_features(trained, store, subject, terms):
    registry = Registry(store)
    version = registry.lineage("grade").serving
    term, period = terms[1], subject.labels.named("term-2")
    model = Model.from_bytes(registry.weights("grade", version, version.trial))
    outcomes = torch.from_numpy(model.target.columns(term.outcomes))
    for days, stage in zip(
        model.outline.stages, training.prepare(model, [term], outcomes), strict=True
    ):
        record = subject.record(period, version.layout.behaviors, days)
        served = model.view(record, days).inputs(term.users)
        assert all(map(torch.equal, stage.inputs, served))

    published = trained[1].features.filter(day=day_text(period.days[3]))
    vectors = [row["library"] + row["dorm"] for row in published["behaviors"].to_list()]
    users = subject.history.users.find(published["user"].to_list())
    np.testing.assert_array_equal(term.record.days[3][users].toarray(), vectors)


def test_everyone_gets_a_finite_score_on_any_day(campus, state):
    for day in (1, 10, 28):
        scores = scoring.score("grade", state=state, term=LAST, day=day)
        assert set(scores["user"]) == {*campus.profiles["user"], "newcomer"}
        assert (scores["low"] < scores["high"]).all()
        json.dumps(scores.to_dicts(), allow_nan=False)
    assert scoring.score("grade", state=state).equals(scores)


def test_a_term_is_scored_only_by_a_model_that_has_not_seen_its_outcomes(campus, tmp_path):
    build(campus, tmp_path, outcomes=campus.outcomes)
    scoring.train("grade", state=tmp_path)
    with pytest.raises(HabitusError, match="none from before term-1 are known"):
        scoring.score("grade", state=tmp_path, term="term-1")
    with pytest.raises(HabitusError, match="no outcomes from before term-1"):
        scoring.train("grade", state=tmp_path, before="term-1")
    with pytest.raises(HabitusError, match=r"habitus train grade --before term-2$"):
        scoring.score("grade", state=tmp_path, term="term-2")

    report = scoring.train("grade", state=tmp_path, before="term-2")
    assert (report.terms, report.version, report.promoted) == (["term-1"], 2, False)
    for term, day, model in (("term-2", 14, 2), ("term-2", 28, 2), (LAST, 14, 1)):
        assert scoring.score("grade", state=tmp_path, term=term, day=day)["model"][0] == model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "luck"}, "no model yet"),
        ({"term": "winter"}, "no term 'winter'; the terms are term-1"),
        ({"day": 29}, "days 1 to 28"),
        ({"config": {"tasks": {"grade": {"behaviors": ["dorm"]}}}}, "reads library, dorm, and"),
        ({"config": {"tasks": {"grade": {"kind": "classification"}}}}, "it is a regression"),
        ({"config": {"behaviors": {"library": {}, "dorm": {}}}}, "behaviors.library has changed"),
        ({"config": {"timezone": "UTC"}}, "timezone: the state was built with"),
    ],
)
def test_refusals_name_the_cause(state, arguments, message):
    with pytest.raises(HabitusError, match=message):
        scoring.score(**{"task": "grade", "state": state} | arguments)


def test_the_latest_scores_are_kept_ranked_and_erased(campus, state, store):
    scores = scoring.score("grade", state=state, day=20)
    scoring.score("grade", state=state, day=5)
    enrolled = scores.join(campus.outcomes, on=["user", "term"], how="semi")
    first, second = enrolled.sort("p_risk", descending=True).head(2).to_dicts()
    assert latest.top_risk(store, "grade", 2) == [first, second]
    assert latest.user_scores(store, first["user"]) == [first]

    latest.erase_scores(store, first["user"])
    assert latest.user_scores(store, first["user"]) == []
    assert latest.top_risk(store, "grade", 1) == [second]

    latest.keep_scores(store, scores, scores["user"], erased=lambda: [second["user"]])
    assert latest.user_scores(store, second["user"]) == []
    assert len(store.buckets()["scores"]) == 2  # The index, and the one scoring that stands.
