"""The social field: a Gaussian over all latent states that pulls friends together.

Its density is Π N(s_i; m_i, v_i) · exp(−½ Σ J_ij (s_i − s_j)²) (equations 15, 19 and 20).
"""

import math

import numpy as np

from operators.activity.graph import Graph
from operators.activity.probit import slope_and_curvature
from state.arrays import Array, kernel
from state.prefetch import prefetch

_TOLERANCE = 1e-3
_MAX_SWEEPS = 50
_MAX_SCORE = 8.0
_ARCS_AHEAD = 48


class Field:
    """A field of any strength λ. Arrays of users hold the graph's nodes only."""

    def __init__(self, graph: Graph, ties: Array, variance: Array) -> None:
        """`ties` is Ω⁻ for each edge, and `variance` is v."""
        self._graph = graph
        self._precision = 1 / variance
        self._zeros = np.zeros(len(variance))
        # Dividing by both ends' total keeps a hub from outweighing its friends' own pasts.
        arc_ties = ties[graph.edge].astype(np.float64)
        scale = np.bincount(graph.target, arc_ties, len(variance))[graph.target] ** -0.5
        self._coupling = arc_ties * (scale * scale[graph.reverse])
        self._spreads: dict[float, Array] = {}

    def marginals(self, strength: float, mean: Array) -> tuple[Array, Array]:
        """Return μ and ν, given each user's own mean m."""
        return self._beliefs(strength, mean * self._precision, self._zeros, self._zeros)

    def now(self, strength: float, revealed: Array, scores: Array) -> Array:
        """Return z′: the scores, moved by the `revealed` outcomes (0 if unknown) of other users.

        `scores` should already include the day's shock.
        """
        if not strength:
            return scores
        if strength not in self._spreads:
            self._spreads[strength] = np.sqrt(1 + self.marginals(strength, self._zeros)[1])
        offset = scores * self._spreads[strength]
        shift, variance = self._beliefs(strength, self._zeros, revealed.astype(np.float64), offset)
        moved: Array = (offset + shift) / np.sqrt(1 + variance)
        return moved

    def _beliefs(
        self, strength: float, pull: Array, revealed: Array, offset: Array
    ) -> tuple[Array, Array]:
        mean, variance = np.zeros((2, len(pull)))
        arcs = self._graph.starts, self._graph.reverse, strength * self._coupling
        inbox = np.zeros((len(self._coupling), 2))
        _propagate(*arcs, inbox, self._precision, pull, revealed, offset, mean, variance)
        return mean, variance


@kernel
def _propagate(
    starts: Array,
    reverse: Array,
    coupling: Array,
    inbox: Array,
    own_precision: Array,
    own_pull: Array,
    revealed: Array,
    offset: Array,
    mean: Array,
    variance: Array,
) -> None:
    """Fill `mean` and `variance` by Gaussian belief propagation, sweeping the nodes in order.

    A belief is a precision and a *pull*, which is precision times mean. A revealed outcome has the
    likelihood Φ(x·(offset + s)). It shapes what its node tells others, but not that node's result.
    `inbox` holds, at each arc, the belief that came the other way.
    """
    for sweep in range(_MAX_SWEEPS):
        change = 0.0
        for node in range(len(mean)):
            precision, pull = own_precision[node], own_pull[node]
            for arc in range(starts[node], starts[node + 1]):
                precision += inbox[arc, 0]
                pull += inbox[arc, 1]
            u = 1 / precision
            e = pull * u
            change = max(change, max(abs(e - mean[node]), abs(u - variance[node])))
            mean[node], variance[node] = e, u

            if revealed[node]:
                shrink = 1 / math.sqrt(1 + u)
                score = min(max((offset[node] + e) * shrink, -_MAX_SCORE), _MAX_SCORE)
                g, w = slope_and_curvature(revealed[node], score)
                precision = 1 / (u - (u * shrink) ** 2 * w)
                pull = precision * (e + u * shrink * g)

            for arc in range(starts[node], starts[node + 1]):
                prefetch(inbox, reverse[min(arc + _ARCS_AHEAD, len(reverse) - 1)], 0)
                rest, rest_pull = precision - inbox[arc, 0], pull - inbox[arc, 1]
                passed = coupling[arc] / (coupling[arc] + rest)
                back = reverse[arc]
                inbox[back, 0], inbox[back, 1] = passed * rest, passed * rest_pull
        if sweep and change < _TOLERANCE:
            break
