import copy

import msgspec
import numpy as np
import pytest
import torch
from scipy import sparse

from operators.hubs import sdne, training
from operators.hubs.calibration import Calibration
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

    inputs = training.samples(model, terms, DAYS)
    reloaded = Model.from_bytes(model.to_bytes())
    assert reloaded.predict(inputs, None).equals(model.predict(inputs, None))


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


def test_intervals_widen_where_errors_do():
    random = np.random.default_rng(0)
    predicted, is_new = random.uniform(1, 5, 4000), random.random(4000) < 0.3
    outcomes = predicted + (predicted + 3 * is_new) * random.normal(size=4000)
    fitted = Calibration.fit(predicted[:, None], np.zeros((4000, 1)), outcomes[:, None], is_new)
    low, high = fitted.interval(predicted, is_new).T
    for group in (predicted < 2, predicted > 4, is_new):
        assert ((low <= outcomes) & (outcomes <= high))[group].mean() == pytest.approx(
            0.8, abs=0.04
        )
    chances = fitted.chance_below(0, predicted, is_new)
    assert chances.mean() == pytest.approx((outcomes < 0).mean(), abs=0.02)
