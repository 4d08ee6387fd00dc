"""Fitting a model to labelled terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import swa_utils

from operators.hubs.calibration import Calibration
from operators.hubs.encoding import Encoding, Inputs
from operators.hubs.forest import fit_forest
from operators.hubs.linear import LEAST_SPREAD, fit_linear
from operators.hubs.model import Model, Outline
from operators.hubs.network import Variant
from operators.hubs.record import Labelled
from operators.settings import Training
from state.arrays import Array

Progress = Callable[[float], None]
"""Takes the share of the work that is done."""

BATCH_SIZE = 128
_LEARNING_RATE, _WEIGHT_DECAY, _PATIENCE = 2e-3, 0.1, 3
_FEWEST_FOLDS = 3
_TREES, _TREES_AT_OBSERVE_DAYS = 24, 128
_FOCUS = 2  # γ of equation 22.
_STAGE_RATIOS = (1 / 32, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1, 3 / 2, 2, 3, 4, 8, 16)
_FEWEST_WITH_PAST = 20


@dataclass(frozen=True)
class Stage:
    """All samples after one number of days."""

    inputs: Inputs
    linear: Tensor
    """What the linear model says of each sample when it is fitted without it."""
    hints: Tensor

    def corrections(self, network: nn.Module, rows: Tensor) -> Tensor:
        output: Tensor = network(self.inputs.only(rows), self.hints[rows])
        return output


def fit(
    terms: Sequence[Labelled],
    observe_days: int,
    settings: Training,
    variant: Variant,
    progress: Progress = lambda share: None,
) -> Model:
    """Fit on prefixes of many lengths, and most on `observe_days`. The seed decides the result."""
    with torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        model = untrained(terms, observe_days, settings.members, variant)
        outcomes = torch.from_numpy(np.vstack([model.target.columns(t.outcomes) for t in terms]))
        stages = prepare(model, terms, outcomes)
        if not stages[-1].inputs.past_count.any():
            for name, weight in model.members.named_parameters():
                if ".trend." in name:  # It will get no gradient, and so stays silent.
                    nn.init.zeros_(weight)
        main = model.outline.stages.index(observe_days)
        # A user's samples share a fold, or the network could recognise them.
        _, user = np.unique(np.concatenate([term.keys for term in terms]), return_inverse=True)
        fold = torch.randperm(int(user.max()) + 1)[user] % max(settings.members, _FEWEST_FOLDS)
        for number, member in enumerate(model.members):
            epoch = _fit_member(
                member,
                [*stages, *[stages[main]] * (len(stages) - 2)],
                stages[main],
                outcomes,
                fold == number,
                settings.max_epochs,
                lambda share, done=number: progress((done + share) / settings.members),  # type: ignore[misc]
            )
            model.outline.epochs.append(epoch)
        folds = [torch.nonzero(fold == number)[:, 0] for number in range(settings.members)]
        for number, stage in enumerate(stages):
            left_out = torch.zeros_like(outcomes)
            if not variant.paper:
                rows = model.forest_rows(stage.inputs, model.summary(stage.inputs))
                trees = _TREES_AT_OBSERVE_DAYS if number == main else _TREES
                forest, votes = fit_forest(rows, outcomes.numpy(), user, trees, settings.seed)
                model.forests.append(forest)
                left_out = model.forest_output(votes)
            model.outline.calibrations.append(_calibrate(model, stage, left_out, outcomes, folds))
    return model.requires_grad_(False)


def untrained(
    terms: Sequence[Labelled], observe_days: int, members: int, variant: Variant
) -> Model:
    """Make a model with its scalers and its graph embedding fitted."""
    encoding = Encoding.fit(
        terms, min_max=variant.paper, social=variant.social, uses_context=variant.context
    )
    longest = max(n + 1 for t in terms for n, day in enumerate(t.record.days) if day.nnz or not n)
    lengths = {min(max(round(observe_days * ratio), 1), longest) for ratio in _STAGE_RATIOS}
    model = Model(Outline(encoding, variant, members, sorted(lengths | {observe_days})))
    if variant.social:
        latest = terms[-1].record
        model.sdne.fit(latest.friends(latest.last_day(observe_days)), latest.keys)
    return model


def samples(model: Model, terms: Sequence[Labelled], days: int) -> Inputs:
    each = (model.view(term.record, days).inputs(term.users) for term in terms)
    return Inputs(*map(torch.cat, zip(*each, strict=True)))


def prepare(model: Model, terms: Sequence[Labelled], outcomes: Tensor) -> list[Stage]:
    """Build each stage's samples, and fit its linear model."""
    stages: list[Stage] = []
    for number, days in reversed(list(enumerate(model.outline.stages))):
        inputs = samples(model, terms, days)
        if stages:  # Prefixes of the longest stage's days take no more memory.
            whole = stages[0].inputs
            inputs = inputs._replace(days=whole.days[:, :days], context=whole.context[:, :days])
        for name, usual in model.usual.items():
            part = getattr(inputs, name)
            usual[number] = part.flatten(0, -2).mean(0)
        model.usual["past"][number] = outcomes.mean(0)
        summary = model.summary(inputs)
        deviation = summary.std(0)
        # A column that never varied in training must not move the network when it does.
        model.moments[number] = torch.stack(
            [summary.mean(0), deviation.where(deviation > LEAST_SPREAD, 1e9)]
        )
        linear = torch.zeros_like(outcomes)
        if not model.outline.variant.paper:
            has_past = inputs.past_count.numpy() > 0
            weights, left_out = _fit_linears(model, summary.numpy(), outcomes.numpy(), has_past)
            model.linear[number], linear[:] = torch.from_numpy(weights), torch.from_numpy(left_out)
        stages.append(Stage(inputs, linear, model.hints(number, summary, linear)))
    return stages[::-1]


def loss(output: Tensor, outcomes: Tensor) -> Tensor:
    """The mean squared error of equation 21 or, for classes, the focal loss of equation 22."""
    if outcomes.shape[1] == 1:
        return nn.functional.mse_loss(output, outcomes)
    log_chance = (output.log_softmax(1) * outcomes).sum(1)
    return -((1 - log_chance.exp()).pow(_FOCUS) * log_chance).mean()


class Learner:
    """Trains a network, and keeps the running mean of its weights, which is steadier."""

    def __init__(self, network: nn.Module, outcomes: Tensor, batch_size: int) -> None:
        self._network, self._outcomes, self._batch_size = network, outcomes, batch_size
        self._optimizer = torch.optim.AdamW(
            network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True
        )
        decay = max(1 - batch_size / len(outcomes), 0)
        about_an_epoch = swa_utils.get_ema_multi_avg_fn(decay)  # type: ignore[no-untyped-call]
        self._mean = swa_utils.AveragedModel(network.eval(), multi_avg_fn=about_an_epoch)

    def epoch(self, stages: Sequence[Stage], rows: Tensor) -> nn.Module:
        """Take a step for each batch, at a stage drawn for it. Return the mean network."""
        network = self._network.train()
        batches = torch.split(rows[torch.randperm(len(rows))], self._batch_size)
        for batch, drawn in zip(batches, torch.randint(len(stages), (len(batches),)), strict=True):
            stage = stages[drawn]
            self._optimizer.zero_grad()
            output = _softened(stage.linear[batch]) + stage.corrections(network, batch)
            torch.autograd.backward(loss(output, self._outcomes[batch]))
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            self._optimizer.step()
            self._mean.update_parameters(network)
        network.eval()
        mean: nn.Module = self._mean.module
        return mean


def _softened(linear: Tensor) -> Tensor:
    """The focal loss is least at about half the calibrated logits, so training starts there."""
    return linear if linear.shape[1] == 1 else linear / 2


def _fit_linears(
    model: Model, summary: Array, outcomes: Array, has_past: Array
) -> tuple[Array, Array]:
    """Habits weigh less once past outcomes are known, so newcomers have a model of their own."""
    groups, columns = model.summary.groups, model.summary.without_past
    weights = np.zeros(model.linear.shape[1:])
    weights[:, np.append(columns, True)], left_out = fit_linear(
        summary[:, columns], outcomes, groups[columns]
    )
    if has_past.sum() >= _FEWEST_WITH_PAST:
        weights[1], left_out[has_past] = fit_linear(summary[has_past], outcomes[has_past], groups)
    else:
        # What a past outcome is worth cannot be learnt yet. Until it can, the last value counts
        # for half, and the last class gains one logit.
        width = outcomes.shape[1]
        weights[1, columns.sum() :][:width] = np.eye(width)
        weights[1] /= 2 if width == 1 else 1
    return weights, left_out


def _fit_member(
    network: nn.Module,
    stages: Sequence[Stage],
    main: Stage,
    outcomes: Tensor,
    held_out: Tensor,
    max_epochs: int,
    progress: Progress,
) -> int:
    """Train until the held-out loss stops falling, go back to the best epoch, and return it."""
    learning, checking = torch.nonzero(~held_out)[:, 0], torch.nonzero(held_out)[:, 0]
    learner = Learner(network, outcomes, min(BATCH_SIZE, max(len(learning) // 12, 16)))
    best_loss, best_epoch, best_weights = np.inf, 0, network.state_dict()
    for epoch in range(1, max_epochs + 1):
        mean = learner.epoch(stages, learning)
        output = _softened(main.linear[checking]) + _corrections(mean, main, checking)
        if (now := float(loss(output, outcomes[checking]))) < best_loss:
            best_loss, best_epoch = now, epoch
            best_weights = {name: weight.clone() for name, weight in mean.state_dict().items()}
        progress(epoch / (best_epoch + _PATIENCE))
        if epoch == best_epoch + _PATIENCE:
            break
    network.load_state_dict(best_weights)
    return best_epoch


@torch.no_grad()
def _corrections(network: nn.Module, stage: Stage, rows: Tensor) -> Tensor:
    return torch.cat([stage.corrections(network, part) for part in torch.split(rows, BATCH_SIZE)])


def _calibrate(
    model: Model, stage: Stage, forest: Tensor, outcomes: Tensor, folds: Sequence[Tensor]
) -> Calibration:
    pairs = zip(model.members, folds, strict=True)
    network = torch.cat([_corrections(member, stage, rows) for member, rows in pairs])
    rows = torch.cat(list(folds))
    is_new = stage.inputs.past_count[rows] == 0
    parts = (stage.linear[rows], network, forest[rows], outcomes[rows], is_new)
    return Calibration.fit(*(part.double().numpy() for part in parts))
