"""The friendship graph, laid out for sweeps."""

from typing import NamedTuple

import numpy as np

from state.arrays import Array, kernel


class Graph(NamedTuple):
    """Adjacency lists. Only users who have a friend are nodes, and each edge is two *arcs*."""

    places: Array
    """Each node's place in the roster, rising."""
    starts: Array
    """The arcs that leave node i are `starts[i]` up to `starts[i + 1]`."""
    target: Array
    """The node that each arc leads to."""
    edge: Array
    """The edge that each arc belongs to."""
    reverse: Array
    """The other arc of that edge."""


def link(first: Array, second: Array, user_count: int) -> Graph:
    """Make the graph whose edges join the roster places in `first` to those in `second`."""
    degree = np.bincount(first, minlength=user_count) + np.bincount(second, minlength=user_count)
    places = np.flatnonzero(degree)
    node = np.cumsum(degree > 0) - 1
    # Unsigned indices spare the kernels a test for negative ones at every look-up.
    starts = np.zeros(len(places) + 1, np.uint32)
    starts[1:] = np.cumsum(degree[places])
    target, edge, reverse = np.empty((3, 2 * len(first)), np.uint32)
    _fill_arcs(node[first], node[second], starts.copy(), target, edge, reverse)
    return Graph(places, starts, target, edge, reverse)


@kernel
def _fill_arcs(
    first: Array, second: Array, free: Array, target: Array, edge: Array, reverse: Array
) -> None:
    for index in range(len(first)):
        one, other = first[index], second[index]
        out, back = free[one], free[other]
        target[out], target[back] = other, one
        edge[out] = edge[back] = index
        reverse[out], reverse[back] = back, out
        free[one] += 1
        free[other] += 1
