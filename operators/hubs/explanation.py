"""What moved a score away from that of a user who is average in everything.

Where there are peer groups, that user behaves like the average peer.

These are integrated gradients (Sundararajan, Taly and Yan, 2017) with one step, at the midpoint.
A forest has no gradient, so each summary column gets the slope that yields its path credits.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from operators.hubs.encoding import Inputs
from operators.hubs.model import Model
from state.arrays import Array

BRANCHES = {
    "habits": ("days",),
    "context": ("reactions",),
    "profile": ("profile",),
    "trend": ("past",),
    "social": ("embedding", "company"),
}


@dataclass(frozen=True)
class Effects:
    """In the outcome's units, or in log-odds. Behaviours, like days, add up to `habits`."""

    branches: Array
    behaviors: Array
    days: Array


def explain(model: Model, inputs: Inputs, classes: Array | None) -> Effects:
    """Explain each user's value or, given a class for each, the odds of that class."""
    stage = model.stage(inputs.length)
    exists = {
        "days": inputs.context[..., :1],
        "past": (torch.arange(inputs.past.shape[1]) < inputs.past_count[:, None])[..., None],
    }
    usual = {name: means[stage] for name, means in model.usual.items()}
    if model.outline.encoding.peers:
        usual["days"] = inputs.peers[:, None, : inputs.days.shape[2]]
    changes = {name: (getattr(inputs, name) - usual[name]) * exists.get(name, 1) for name in usual}
    halfway = {
        name: (getattr(inputs, name) - change / 2).requires_grad_()
        for name, change in changes.items()
    }
    midpoint = inputs._replace(**halfway)
    if model.outline.calibrations[stage].forest_share:
        average = inputs._replace(**{n: getattr(inputs, n) - c for n, c in changes.items()})
        explained = _with_forest(model, inputs, midpoint, average, classes)
    else:
        explained = _total(model, model(midpoint), classes)
    slopes = torch.autograd.grad(explained, list(halfway.values()), materialize_grads=True)
    effects = {name: changes[name] * slope for name, slope in zip(halfway, slopes, strict=True)}
    branches = [
        torch.cat([effects[name].flatten(1) for name in names], 1).sum(1)
        for names in BRANCHES.values()
    ]
    days = effects["days"].numpy()
    behaviors = days.sum(1) @ model.outline.encoding.owners
    return Effects(torch.stack(branches, 1).numpy(), behaviors, days.sum(2))


def _total(model: Model, output: Tensor, classes: Array | None) -> Tensor:
    """Add up what is explained over the users, whose slopes are independent."""
    if classes is None:
        return output.sum() * model.target.spread
    chosen = torch.eye(output.shape[1], dtype=torch.bool)[classes]
    return (output[chosen] - output.masked_fill(chosen, -torch.inf).logsumexp(1)).sum()


def _with_forest(
    model: Model, inputs: Inputs, midpoint: Inputs, average: Inputs, classes: Array | None
) -> Tensor:
    """Return a total whose slopes at the midpoint include the forest's."""
    forest = model.forests[model.stage(inputs.length)]
    summary, usual = model.summary(inputs), model.summary(average)
    rows, references = model.forest_rows(inputs, summary), model.forest_rows(average, usual)
    votes, usual_votes = forest.predict(rows), forest.predict(references)
    end, start = model.forest_output(votes), model.forest_output(usual_votes)
    trees = ((start + end) / 2).requires_grad_()
    total = _total(model, model(midpoint, trees), classes)
    per_vote = _slopes(end - start, torch.from_numpy(votes - usual_votes))
    weights = (per_vote * torch.autograd.grad(total, trees, retain_graph=True)[0]).numpy()
    # Whether a user is new, the last column, is the same for their reference.
    shares = torch.from_numpy(forest.credits(rows, references, weights)[:, :-1])
    return total + (_slopes(shares, summary - usual) * model.summary(midpoint)).sum()


def _slopes(rises: Tensor, runs: Tensor) -> Tensor:
    return (rises / runs).where(runs != 0, 0)
