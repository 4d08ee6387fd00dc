"""Discrete Bayesian belief networks: tables, exact inference, BIC and hill climbing."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import permutations
from typing import Any

import numpy as np
from scipy.special import xlogy

from state.arrays import Array

Parents = tuple[tuple[int, ...], ...]
"""A structure: the parents of each node, in rising order."""

UNKNOWN = -1
PSEUDO_COUNT = 0.1
_LEAST_GAIN = 1e-6  # Reversing an arc often leaves BIC as it is, up to rounding.


class Sample:
    """Cases as `states[case, node]`, each below `sizes[node]`, or `UNKNOWN`."""

    def __init__(self, states: Array, sizes: Sequence[int]) -> None:
        self.states, self.sizes = states, sizes

    def complete(self) -> "Sample":
        return Sample(self.states[(self.states != UNKNOWN).all(axis=1)], self.sizes)

    def counts(self, family: Sequence[int]) -> Array:
        """Cross-tabulate some nodes, over the cases in which all of them are known."""
        shape = [self.sizes[node] for node in family]
        states = self.states.T[list(family)]
        cells = np.ravel_multi_index(tuple(states[:, (states != UNKNOWN).all(axis=0)]), shape)
        return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)

    def family_bic(self, node: int, parents: Sequence[int]) -> float:
        counts = self.counts((*parents, node))
        totals = counts.sum(axis=-1)
        log_likelihood = xlogy(counts, counts).sum() - xlogy(totals, totals).sum()
        parameters = counts.size - totals.size
        return float(log_likelihood - parameters * math.log(len(self.states)) / 2)

    def bic(self, structure: Parents) -> float:
        """Score a structure on a complete sample, in nats. Higher is better."""
        return sum(self.family_bic(node, parents) for node, parents in enumerate(structure))


def climb(sample: Sample) -> Parents:
    """From no arcs, add, drop or reverse the arc that gains most BIC, until none gains."""
    score = cache(sample.family_bic)

    def bic(structure: Parents) -> float:
        return round(sum(score(*family) for family in enumerate(structure)) / _LEAST_GAIN)

    best: Parents = ((),) * len(sample.sizes)
    while True:
        better = (near for near in _neighbours(best) if bic(near) > bic(best) + 1)
        step = next(filter(_is_acyclic, sorted(better, key=bic, reverse=True)), None)
        if step is None:
            return best
        best = step


def _neighbours(structure: Parents) -> Iterator[Parents]:
    for parent, child in permutations(range(len(structure)), 2):
        toggled = _toggle(structure, parent, child)
        yield toggled
        if parent in structure[child]:
            yield _toggle(toggled, child, parent)


def _toggle(structure: Parents, parent: int, child: int) -> Parents:
    parents = tuple(sorted({*structure[child]} ^ {parent}))
    return (*structure[:child], parents, *structure[child + 1 :])


def _is_acyclic(structure: Parents) -> bool:
    try:
        TopologicalSorter(dict(enumerate(structure))).prepare()
    except CycleError:
        return False
    return True


class Network:
    """A structure with smoothed counts as its tables, indexed `[*parents, node]`."""

    def __init__(self, sample: Sample, structure: Parents) -> None:
        self.structure, self.sizes = structure, sample.sizes
        self._families = [(*parents, node) for node, parents in enumerate(structure)]
        smoothed = [sample.counts(family) + PSEUDO_COUNT for family in self._families]
        self.tables = [counts / counts.sum(axis=-1, keepdims=True) for counts in smoothed]

    def posterior(self, target: int, evidence: Array) -> Array:
        """Return P(target | row) for rows of states, in which the target is `UNKNOWN`."""
        result = np.empty((len(evidence), self.sizes[target]))
        patterns = (evidence != UNKNOWN) @ (1 << np.arange(len(self.sizes)))
        for pattern in np.unique(patterns):
            rows = patterns == pattern
            # Rows that say little are dear, as much is summed out, but few of them differ.
            cells = np.ravel_multi_index(tuple(evidence[rows].T), self.sizes, mode="clip")
            _, first, same = np.unique(cells, return_index=True, return_inverse=True)
            result[rows] = self._joint(target, evidence[rows][first])[same]
        result /= result.sum(axis=1, keepdims=True)
        return result

    def _joint(self, target: int, evidence: Array) -> Array:
        """Sum out the other unknown nodes, for rows that all know the same ones."""
        row_axis, known = len(self.sizes), evidence[0] != UNKNOWN
        factors: list[Any] = [np.ones(len(evidence)), [row_axis]]
        for family, table in zip(self._families, self.tables, strict=True):
            given = [node for node in family if known[node]]
            hidden = [node for node in family if not known[node]]
            arranged = table.transpose([family.index(node) for node in given + hidden])
            factors += [arranged[tuple(evidence.T[given])], [row_axis] * bool(given) + hidden]
        joint: Array = np.einsum(*factors, [row_axis, target], optimize=("greedy", 1 << 26))
        return joint
