"""What moved a score away from that of a user who is average in everything.

These are integrated gradients (Sundararajan, Taly and Yan, 2017) with one step, at the midpoint.
"""

from dataclasses import dataclass

import torch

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
    stage = model.stage(inputs)
    exists = {
        "days": inputs.context[..., :1],
        "past": (torch.arange(inputs.past.shape[1]) < inputs.past_count[:, None])[..., None],
    }
    changes = {
        name: (getattr(inputs, name) - usual[stage]) * exists.get(name, 1)
        for name, usual in model.usual.items()
    }
    halfway = {
        name: (getattr(inputs, name) - change / 2).requires_grad_()
        for name, change in changes.items()
    }
    output = model(inputs._replace(**halfway))
    if classes is None:
        explained = output * model.target.spread
    else:
        chosen = torch.eye(output.shape[1], dtype=torch.bool)[classes]
        explained = output[chosen] - output.masked_fill(chosen, -torch.inf).logsumexp(1)
    slopes = torch.autograd.grad(explained.sum(), list(halfway.values()), materialize_grads=True)
    effects = {name: changes[name] * slope for name, slope in zip(halfway, slopes, strict=True)}
    branches = [
        torch.cat([effects[name].flatten(1) for name in names], 1).sum(1)
        for names in BRANCHES.values()
    ]
    days = effects["days"].numpy()
    behaviors = days.sum(1) @ model.outline.encoding.owners
    return Effects(torch.stack(branches, 1).numpy(), behaviors, days.sum(2))
