"""The belief network against pyAgrum, and the evaluation built on it."""

import json
import math

import numpy as np
import polars as pl
import pyagrum as gum
import pytest

from habitus.evaluation.rates import ALL_EVENTS, evaluate_rates
from operators.days import DAY_US
from operators.rate.cases import GAPS, monthly_cases
from operators.rate.model import NODES, RATE, RateModel, columns_of
from operators.rate.network import PSEUDO_COUNT, UNKNOWN, Sample, climb
from operators.rate.options import Options
from stream.config import Config, load_config
from tests.operators.rate_users import FIRST_DAY, steady_events


@pytest.fixture(scope="module")
def cases():
    events = steady_events(500, 182, rates=(0.05, 2))
    return monthly_cases(events, (FIRST_DAY + 182) * DAY_US).drop_nulls()


@pytest.fixture(params=[Options("expert", "paper"), Options("learned", "quantile")], ids=str)
def twins(request, cases, tmp_path):
    """A model, and pyAgrum's learner and empty network for the same binned cases."""
    model, template = RateModel(columns_of(cases), request.param), gum.BayesNet()
    for node, size in zip(NODES, model.sample.sizes, strict=True):
        template.add(gum.RangeVariable(node, "", 0, size - 1))
    for child, parents in enumerate(model.network.structure):
        for parent in parents:
            template.addArc(parent, child)
    pl.DataFrame(model.sample.states, NODES, orient="row").write_csv(tmp_path / "cases.csv")
    learner = gum.BNLearner(str(tmp_path / "cases.csv"), template)
    learner.setNumberOfThreads(1)
    return model, learner, template


def test_inference_agrees_with_pyagrum_for_every_subset_of_the_gaps(twins):
    model, learner, template = twins
    learner.useSmoothingPrior(PSEUDO_COUNT)
    inference = gum.LazyPropagation(learner.learnParameters(template.dag()))
    evidence = model.sample.states[::20][:64].copy()
    evidence[:, :2] = UNKNOWN
    evidence[:, 2:][np.arange(64)[:, None] >> np.arange(len(GAPS)) & 1 == 0] = UNKNOWN
    for states, ours in zip(
        evidence.tolist(), model.network.posterior(RATE, evidence), strict=True
    ):
        inference.setEvidence({n: s for n, s in zip(NODES, states, strict=True) if s != UNKNOWN})
        assert ours == pytest.approx(inference.posterior("rate").toarray(), abs=1e-9)


def test_bic_agrees_with_pyagrum(twins):
    model, learner, _ = twins
    learner.useNoPrior()
    learner.useScoreBIC()
    structure = model.network.structure
    bits = sum(learner.score(NODES[n], [NODES[p] for p in ps]) for n, ps in enumerate(structure))
    assert model.sample.bic(structure) == pytest.approx(bits * math.log(2))


def test_climbing_finds_a_planted_chain_and_leaves_noise_alone():
    random = np.random.default_rng(0)
    states = random.integers(3, size=(3000, 4))
    for node in (1, 2):
        states[:, node] = np.where(random.random(3000) < 0.7, states[:, node - 1], states[:, node])
    structure = climb(Sample(states, [3] * 4))
    links = {frozenset((p, child)) for child, parents in enumerate(structure) for p in parents}
    assert links == {frozenset((0, 1)), frozenset((1, 2))}


def test_cases_merge_instants_and_bound_the_gap_of_those_who_left():
    days = {"a": [1, 1, 3, 4, 9, 40], "left": [2, 4, 8], "few": [5, 6], "recent": [25, 27, 30]}
    rows = [(user, day * DAY_US) for user in days for day in days[user]]
    episodes = pl.DataFrame(rows, ["user", "ts_us"], orient="row").sort("ts_us")
    assert monthly_cases(episodes, 45 * DAY_US).select("n", *GAPS).rows() == [
        (4, 5, 1, 1, 5, 31),
        (3, 4, 2, 2, 4, 37),
        (3, 3, 2, 2, 3, None),
    ]
    assert monthly_cases(episodes.filter(user="recent"), 45 * DAY_US).is_empty()
    assert monthly_cases(episodes.head(8), 10 * DAY_US).is_empty()


def test_the_table_for_three_episodes_is_the_posterior(cases):
    model = RateModel(columns_of(cases), Options())
    t12, t23 = np.random.default_rng(0).exponential(8, (2, 300))
    assert model.rate_p_of_three(t12, t23) == pytest.approx(model.rate_p({"t12": t12, "t23": t23}))


def test_evaluation_is_json_and_names_what_it_skips():
    pytest.importorskip("sklearn")
    events = pl.concat([steady_events(300, 122), steady_events(3, 122, kind="rare")]).sort("ts_us")
    result = json.loads(json.dumps(evaluate_rates(events, Config({})), allow_nan=False))
    assert list(result["behaviors"]) == [ALL_EVENTS, "gym"]
    assert "50 user-months" in result["skipped"]["rare"]
    gym = result["behaviors"]["gym"]
    models = gym["models"]
    assert gym["tested_months"] == ["2024-03", "2024-04"]
    assert {np.sum(model["confusion"]) for model in models.values()} == {gym["tested"]}
    expert, learned = (models[f"{kind} structure, quantile bins"] for kind in ("expert", "learned"))
    assert expert["accuracy"] > models["most common class"]["accuracy"] + 0.15
    assert learned["bic"] > expert["bic"]
    for too_few in (events.clear(), events.filter(pl.col("day") < 45)):
        assert list(evaluate_rates(too_few, Config({}))) == ["missing"]


@pytest.mark.parametrize(
    ("name", "behavior", "least"), [("retail", ALL_EVENTS, 0.60), ("campus", "library", 0.40)]
)
def test_accuracy_on_real_data(data, name, behavior, least):
    pytest.importorskip("sklearn")
    events = pl.read_parquet(data / name / "events.parquet")
    result = evaluate_rates(
        events.with_columns(ts_us=pl.col("ts").dt.epoch("us")),
        load_config(data / name / "habitus.toml"),
    )
    models = result["behaviors"][behavior]["models"]
    assert models["expert structure, quantile bins"]["accuracy"] >= least
