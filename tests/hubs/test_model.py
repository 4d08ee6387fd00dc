import copy
import dataclasses

import msgspec
import numpy as np
import polars as pl
import pytest
import torch
from scipy import sparse

from operators.hubs import sdne, training
from operators.hubs.calibration import Calibration
from operators.hubs.explanation import BRANCHES, explain
from operators.hubs.forest import fit_forest
from operators.hubs.linear import fit_linear
from operators.hubs.model import Model
from operators.hubs.network import ABLATIONS, Variant
from operators.hubs.threads import one_thread
from operators.settings import Training
from stream.scoring.trial import Trial, answers
from tests.hubs import twin

DAYS = 14
ONCE = Training(members=1, max_epochs=1)


@pytest.fixture(autouse=True)
def _one_thread():
    with one_thread():
        yield


def test_fused_layers_equal_the_equations_after_training(terms):
    model = training.fit(terms, DAYS, ONCE, Variant())
    network, widths = model.members[0], model.outline.encoding.widths
    loops = twin.looped(copy.deepcopy(network), widths)
    torch.manual_seed(0)
    behaviors = torch.randn(5, 9, sum(widths))
    context = torch.randn(5, 9, model.outline.encoding.context_width)
    profile = torch.randn(5, network.profile.out_features)

    hidden = network.lstms(behaviors, context)
    torch.testing.assert_close(hidden, loops.lstms(behaviors, context))
    torch.testing.assert_close(network.attention(hidden, profile), loops.attention(hidden, profile))

    trial = Trial(terms[0], DAYS)
    assert trial.predict(Model.from_bytes(model.to_bytes())).equals(trial.predict(model))


def test_every_variant_is_another_network(terms):
    counts = set()
    for changes in ({}, *ABLATIONS.values()):
        variant = msgspec.structs.replace(Variant(), **changes)
        weights = training.untrained(terms[:1], DAYS, 1, variant).members.parameters()
        counts.add(sum(int(weight.count_nonzero()) for weight in weights))
    assert len(counts) == len(ABLATIONS)  # Without friends, only the inputs differ.


def test_the_papers_form_learns_and_stays_in_range(terms):
    model = training.fit(terms[:1], DAYS, Training(members=1, max_epochs=12), Variant(paper=True))
    trial, seen = Trial(terms[1], DAYS), terms[0].outcomes
    values = answers(trial.predict(model))
    assert not model.linear.any()
    assert not model.forests
    assert values.is_between(seen.min(), seen.max()).all()
    assert trial.figure("", values).value < 0.9 * terms[1].outcomes.var()


def test_focal_loss_is_equation_22():
    logits, classes = torch.tensor([[0.2, 1.0, -1.0], [2.0, 0.0, 0.5]]), [2, 0]
    right = logits.softmax(1)[[0, 1], classes]
    expected = (-((1 - right) ** 2) * right.log()).mean()
    torch.testing.assert_close(training.loss(logits, torch.eye(3)[classes]), expected)


def test_sdne_places_an_unseen_user_with_their_friends():
    torch.manual_seed(0)
    keys = np.random.default_rng(0).integers(2**63, size=42).astype(np.uint64)
    adjacency = np.zeros((42, 42), np.float32)
    adjacency[:40, :40] = np.kron(np.eye(4), np.ones((10, 10))) - np.eye(40)
    encoder = sdne.Sdne()
    encoder.fit(sparse.csr_array(adjacency), keys)

    adjacency[40, 20:26] = adjacency[20:26, 40] = 1  # User 41 still has no friends.
    embedded = encoder(sdne.neighbours(sparse.csr_array(adjacency), keys)).detach()
    groups = embedded[:40].unflatten(0, (4, 10)).mean(1)
    assert (groups - embedded[40]).norm(dim=1).argmin() == 2
    assert embedded[41].isfinite().all()


def test_ridge_shuts_off_noise_and_knows_its_error():
    random = np.random.default_rng(0)
    rows = random.normal(size=(2200, 62))
    outcomes = rows[:, :2] @ [[1.0], [-2.0]] + 3 + random.normal(size=(2200, 1))
    weights, left_out = fit_linear(rows[:200], outcomes[:200], np.repeat([0, 1], [2, 60]))
    unseen = np.square(rows[200:] @ weights[:-1] + weights[-1] - outcomes[200:]).mean()
    np.testing.assert_allclose(weights[[0, 1, -1], 0], [1, -2, 3], atol=0.2)
    assert np.abs(weights[2:-1]).max() < 0.05
    assert np.square(left_out - outcomes[:200]).mean() == pytest.approx(unseen, rel=0.2)


@pytest.mark.parametrize("classes", [2, 3])
def test_logits_recover_true_probabilities(classes):
    random = np.random.default_rng(0)
    rows = random.normal(size=(3000, classes))
    labels = (rows + random.gumbel(size=rows.shape)).argmax(1)
    weights, _ = fit_linear(rows, np.eye(classes)[labels], np.zeros(classes, int))
    found, true = (torch.tensor(x).softmax(1) for x in (rows @ weights[:-1] + weights[-1], rows))
    assert (found - true).abs().mean() < 0.02


def test_a_forest_learns_an_interaction_and_credits_its_columns():
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, 10)).astype(np.float32)
    outcomes = np.eye(2)[1 * ((rows[:, 0] > 0) & (rows[:, 1] > 0))]
    forest, left_out = fit_forest(rows[:1000], outcomes[:1000], np.arange(1000), 30, 0)
    unseen = np.square(forest.predict(rows[1000:]) - outcomes[1000:]).mean()
    assert unseen < 0.5 * outcomes[:, 0].var()
    assert np.square(left_out - outcomes[:1000]).mean() == pytest.approx(unseen, rel=0.25)

    references = np.full_like(rows, -1)
    references[:, 3] = rows[:, 3]
    shares = forest.credits(rows, references, np.tile(np.float32([0, 1]), (2000, 1)))
    moved = (forest.predict(rows) - forest.predict(references))[:, 1]
    np.testing.assert_allclose(shares.sum(1), moved, atol=1e-5)
    first, second, noise, unchanged = np.abs(shares).mean(0)[:4]
    assert min(first, second) > 5 * noise > unchanged == 0


def test_left_out_predictions_never_come_from_the_same_user():
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(100), 8)
    rows, outcomes = np.hsplit(random.normal(size=(100, 6)).astype(np.float32)[users], [5])
    forest, left_out = fit_forest(rows.copy(), outcomes, users, 30, 0)
    assert np.square(forest.predict(rows.copy()) - outcomes).mean() < 0.5 * outcomes.var()
    assert np.square(left_out - outcomes).mean() > 0.9 * outcomes.var()


@pytest.mark.parametrize("classes", [False, True])
def test_why_accounts_for_a_forest_alone(terms, classes):
    term = terms[0]
    if classes:
        labels = np.where(term.outcomes > term.outcomes.median(), "pass", "fail")
        record = dataclasses.replace(term.record, past=term.record.past.cast({"value": pl.String}))
        term = dataclasses.replace(term, record=record, outcomes=pl.Series(labels))
    model = training.fit([term], DAYS, ONCE, Variant())
    model.outline.calibrations = [Calibration(0, 0, 1)] * len(model.outline.stages)
    inputs = training.samples(model, [term], DAYS)
    output = Model.from_bytes(model.to_bytes())(inputs).numpy()
    moved = output[:, 1] - output[:, 0] if classes else output[:, 0] * model.target.spread
    branches = explain(model, inputs, np.ones(len(output), int) if classes else None).branches
    assert (moved - branches.sum(1)).std() < 0.15 * moved.std()
    assert list(BRANCHES)[branches.std(0).argmax()] == "habits"


def test_intervals_widen_where_errors_do():
    random = np.random.default_rng(0)
    predicted, is_new = random.uniform(1, 5, 4000), random.random(4000) < 0.3
    outcomes = predicted + (predicted + 3 * is_new) * random.normal(size=4000)
    linear = predicted[:, None]
    fitted = Calibration.fit(linear, 0 * linear, linear, outcomes[:, None], is_new)
    low, high = fitted.interval(predicted, is_new).T
    for group in (predicted < 2, predicted > 4, is_new):
        assert ((low <= outcomes) & (outcomes <= high))[group].mean() == pytest.approx(
            0.8, abs=0.04
        )
    chances = fitted.chance_below(0, predicted, is_new)
    assert chances.mean() == pytest.approx((outcomes < 0).mean(), abs=0.02)
