"""BuildHON+: which contexts become nodes, and where each rule's edge leads.

The search from each first-order context runs for all contexts of one order at once. Lists here
have an entry for each `Level`.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from habitus.network.counting import NONE, Level
from state.arrays import Array


def search(levels: Sequence[Level], multiplier: float) -> list[Array]:
    """Mark the contexts that are the base where some branch of the search ends."""
    starts = np.cumsum([0, *(len(level.keys) for level in levels)])
    kept = np.zeros(starts[-1], np.bool_)  # Contexts of all orders, numbered on from `starts`.
    base, descends = np.zeros(1, np.int64), np.ones(1, np.bool_)
    base_p = np.ones(len(levels[0].count))  # By pair: P(y|b).
    for order, level in enumerate(levels[1:], 1):
        size, parent = len(level.keys), level.parent
        total = np.bincount(level.context, level.count, size)
        p, base_p = level.count / total[level.context], base_p[level.shorter]
        divergence = np.bincount(level.context, p * np.log2(p / base_p), size)
        bits = np.log2(1 + np.maximum(total, 1))
        accepted = (divergence > multiplier * order / bits) | (order == 1)
        base = np.where(accepted, starts[order] + np.arange(size), base[parent])
        base_p = np.where(accepted[level.context], p, base_p)

        visited = descends[parent] & (total > 0)
        descends = np.zeros(size, np.bool_)
        if order + 1 < len(levels):
            descends[levels[order + 1].parent] = True
            rarest = _rarest_pairs(level)
            context = level.context[rarest]
            reach = -np.log2(base_p[rarest])
            descends[context] &= reach >= multiplier * (order + 1) / bits[context]
            descends &= visited
        kept[base[visited & ~descends]] = True
    return np.split(kept, starts[1:-1])


def _rarest_pairs(level: Level) -> Array:
    """Return each context's pair with the least count. Of equals, the first in the alphabet."""
    ranks = level.count * level.symbols + level.target
    least = np.full(len(level.keys), np.iinfo(np.int64).max)
    np.minimum.at(least, level.context, ranks)
    return np.flatnonzero(ranks == least[level.context])


def continuations(levels: Sequence[Level]) -> list[Array]:
    """Give each pair (s, y) the context of the next order that is s followed by y, or `NONE`."""
    continued = [levels[0].target]
    for level, above in pairwise(levels[1:]):
        continued.append(above.find(continued[-1][level.shorter], level.oldest[level.context]))
    return [*continued, np.full(len(levels[-1].count), NONE)]


def add_prefixes(levels: Sequence[Level], continued: Sequence[Array], kept: list[Array]) -> None:
    """Also keep all prefixes of what is kept, and every symbol of a first-order pair."""
    for order in range(len(levels) - 2, 1, -1):
        leads_to_kept = np.append(kept[order + 1], False)[continued[order]]
        kept[order][levels[order].context[leads_to_kept]] = True
    kept[1][levels[1].context] = kept[1][levels[1].target] = True


def destinations(
    levels: Sequence[Level], continued: Sequence[Array], nodes: Sequence[Array]
) -> list[Array]:
    """Give each pair (s, y) the node of the longest kept suffix of s followed by y.

    `nodes` has each context's node, or `NONE`, and one more `NONE` at its end.
    """
    reached = [nodes[1][continued[0]]]
    for order, level in enumerate(levels[1:], 1):
        longest = nodes[min(order + 1, len(levels) - 1)][continued[order]]
        reached.append(np.where(longest != NONE, longest, reached[-1][level.shorter]))
    return reached
