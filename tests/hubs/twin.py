"""The paper's equations as loops over behaviours, days and facets, with a network's weights."""

from itertools import accumulate, pairwise

import torch
from torch import nn


def spans(sizes):
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


class LoopedLstms(nn.Module):
    """Equations 2 to 6. Only the weights that they name are copied from the fused LSTM."""

    def __init__(self, fused, widths):
        super().__init__()
        self.columns, self.sizes = spans(widths), fused.sizes
        self.weights = nn.ModuleList()
        lstm, size = fused.lstm, sum(fused.sizes)
        for units, columns in zip(spans(fused.sizes), self.columns, strict=True):
            weights = {}
            for number, gate in enumerate("ifgo"):
                rows = slice(number * size + units.start, number * size + units.stop)
                weights[f"{gate}B"] = lstm.weight_ih_l0[rows, columns]
                weights[f"{gate}h"] = lstm.weight_hh_l0[rows, units]
                weights[f"{gate}b"] = lstm.bias_ih_l0[rows] + lstm.bias_hh_l0[rows]
                if gate != "g":
                    weights[f"{gate}c"] = lstm.weight_ih_l0[rows, sum(widths) :]
            self.weights.append(
                nn.ParameterDict({k: w.detach().clone() for k, w in weights.items()})
            )

    def forward(self, behaviors, context):
        each = []
        for parameters, columns, size in zip(self.weights, self.columns, self.sizes, strict=True):
            w = dict(parameters.items())
            h = cell = torch.zeros(len(behaviors), size)
            states = []
            for b, c in zip(behaviors[..., columns].unbind(1), context.unbind(1), strict=True):
                i = torch.sigmoid(b @ w["iB"].T + h @ w["ih"].T + c @ w["ic"].T + w["ib"])
                f = torch.sigmoid(b @ w["fB"].T + h @ w["fh"].T + c @ w["fc"].T + w["fb"])
                o = torch.sigmoid(b @ w["oB"].T + h @ w["oh"].T + c @ w["oc"].T + w["ob"])
                cell = f * cell + i * torch.tanh(b @ w["gB"].T + h @ w["gh"].T + w["gb"])
                h = o * torch.tanh(cell)
                states.append(h)
            each.append(torch.stack(states, 1))
        return torch.cat(each, 2)


class LoopedAttention(nn.Module):
    """Equations 7 to 12."""

    def __init__(self, fused, sizes):
        super().__init__()
        self.fused, self.units = fused, spans(sizes)

    def forward(self, hidden, profile):
        w, habits = self.fused, []
        for facet, rows in enumerate(spans([w.a0.shape[1]] * len(w.a0))):
            added = sum(hidden[..., m] @ w.project.weight[rows, m].T for m in self.units)
            query = profile @ w.a1.weight[rows].T + w.bias
            scores = torch.stack(
                [torch.tanh(query + h @ w.a2[facet].T) @ w.a0[facet] for h in added.unbind(1)], 1
            )
            alpha = scores.exp() / scores.exp().sum(1, keepdim=True)
            habits.append((alpha[..., None] * added).sum(1))
        return torch.cat(habits, 1) @ w.a3.weight.T


def looped(network, widths):
    """Put the loops in the place of a network's fused layers."""
    sizes = network.lstms.sizes
    network.lstms = LoopedLstms(network.lstms, widths)
    network.attention = LoopedAttention(network.attention, sizes)
    return network
