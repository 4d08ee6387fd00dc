"""Ω: how closely two friends' activity goes together, and what foretells tomorrow's."""

import math

import numpy as np

from operators.activity.graph import Graph
from operators.activity.observation import FEATURES
from operators.activity.personal import WINDOW_DAYS
from state.arrays import Array, kernel
from state.prefetch import prefetch

TERMS = 4
"""The length of U: a constant, the tie itself, its flock and its clustering."""
_EDGES_AHEAD = 4


@kernel
def measure_ties(
    first: Array, second: Array, outcomes: Array, features: Array, multi_feature: bool
) -> Array:
    """Return Ω for pairs of user codes, from their windows: equation 27, or else 26."""
    ties = np.empty(len(first))
    for edge in range(len(first)):
        coming = min(edge + _EDGES_AHEAD, len(first) - 1)
        for user in (first[coming], second[coming]):
            prefetch(outcomes, user, 0)
            for offset_bytes in range(0, features.strides[0], 64):
                prefetch(features, user, offset_bytes)
        one, other = first[edge], second[edge]
        shared_days = agreement = 0
        for slot in range(WINDOW_DAYS):
            product = outcomes[one, slot] * outcomes[other, slot]
            shared_days += product * product
            agreement += product
        distance = (4 + 2 * (shared_days - agreement)) / (shared_days + 2)
        ties[edge] = 0.5 / (0.5 + distance)
        if not multi_feature:
            continue

        cosines = 0.0
        for feature in range(FEATURES):
            dot = one_square = other_square = 0.0
            for slot in range(WINDOW_DAYS):
                mine, theirs = features[one, slot, feature], features[other, slot, feature]
                dot += mine * theirs
                one_square += mine * mine
                other_square += theirs * theirs
            if dot > 0:
                cosines += dot / math.sqrt(one_square * other_square)
        ties[edge] = ties[edge] * (0.02 + cosines / FEATURES) / 1.02
    return ties


def tie_terms(graph: Graph, ties: Array) -> Array:
    """Return U for each edge (equations 10 to 12)."""
    arc_ties = ties[graph.edge]
    mean_ties = np.bincount(graph.target, arc_ties, len(graph.places)) / np.diff(graph.starts)
    terms = np.empty((len(ties), TERMS), np.float32)
    _fill_terms(graph.starts, graph.target, graph.edge, arc_ties, mean_ties, terms)
    return terms


@kernel
def _fill_terms(
    starts: Array, target: Array, edge: Array, arc_ties: Array, mean_ties: Array, terms: Array
) -> None:
    """Common friends are sought among those of the end that has fewer, so hubs cost little."""
    tie_to = np.zeros(len(mean_ties))  # From the node in hand. Every real tie is above 0.
    for node in range(len(mean_ties)):
        begin, end = starts[node], starts[node + 1]
        for arc in range(begin, end):
            tie_to[target[arc]] = arc_ties[arc]
        for arc in range(begin, end):
            friend = target[arc]
            friend_begin, friend_end = starts[friend], starts[friend + 1]
            degree, friend_degree = end - begin, friend_end - friend_begin
            if friend_degree > degree or (friend_degree == degree and friend > node):
                continue
            common, total = 0, 0.0
            for onward in range(friend_begin, friend_end):
                own_tie = tie_to[target[onward]]
                common += own_tie > 0
                total += (own_tie > 0) * (own_tie + arc_ties[onward])
            row = edge[arc]
            terms[row, 0] = 1.0
            terms[row, 1] = arc_ties[arc]
            terms[row, 2] = (mean_ties[node] + mean_ties[friend]) / 2
            terms[row, 3] = total / 2 / (1 + common)
        for arc in range(begin, end):
            tie_to[target[arc]] = 0.0
