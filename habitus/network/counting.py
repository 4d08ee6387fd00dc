"""The counts c(s, y) that reach the minimum support, order by order.

A pair cannot outnumber the pair without its oldest symbol. So each order only splits the
occurrences of the last order's surviving pairs by the symbol one further back.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from habitus.network.sequences import BREAK, Steps
from state.arrays import Array, kernel

NONE = -1


@dataclass(frozen=True)
class Level:
    """The contexts and the surviving (context, target) pairs of one order.

    Order 0 has the empty context alone. In order 1, a context's number is its symbol.
    """

    symbols: int
    """The size of the alphabet."""
    keys: Array
    """By context, rising: its parent times `symbols`, plus its oldest symbol."""
    context: Array
    target: Array
    count: Array
    shorter: Array
    """By pair, like the three above: the pair of the order below that lacks its oldest symbol."""

    @property
    def parent(self) -> Array:
        """By context: the one of the order below that lacks its oldest symbol."""
        return self.keys // self.symbols

    @property
    def oldest(self) -> Array:
        return self.keys % self.symbols

    def find(self, parent: Array, oldest: Array) -> Array:
        """Return the contexts that extend `parent` by `oldest`, or `NONE`. Either may be that."""
        keys = np.where((parent < 0) | (oldest < 0), NONE, parent * self.symbols + oldest)
        return find_sorted(self.keys, keys)


def find_sorted(ordered: Array, values: Array) -> Array:
    """Return where each value stands among the distinct `ordered`, or `NONE`."""
    places = np.searchsorted(ordered, values)
    found = np.append(ordered, np.iinfo(np.int64).max)[places] == values
    return np.where(found, places, NONE)


class _Occurrences(NamedTuple):
    """Steps grouped by pair: those of pair i lie before `ends[i]`."""

    places: Array
    weights: Array
    ends: Array


def count_levels(steps: Steps, max_order: int, min_support: int) -> list[Level]:
    """Count from order 0 to `max_order`, or to the last order that has a pair."""
    symbols, root = max(len(steps.alphabet), 1), np.zeros(1, np.int64)
    occurrences = _Occurrences(steps.places, steps.weights, np.array([len(steps.places)]))
    levels: list[Level] = []
    for order in range(max_order + 1):
        occurrences, shorter, oldest, count = _split(
            steps.tape, occurrences, order, symbols, min_support
        )
        if order == 0:
            keys, context, target = root, np.zeros_like(oldest), oldest
        elif order == 1:
            keys, context, target = np.arange(symbols), oldest, levels[0].target[shorter]
        elif len(count):
            below = levels[-1]
            keys, context = np.unique(
                below.context[shorter] * symbols + oldest, return_inverse=True
            )
            target = below.target[shorter]
        else:
            break
        levels.append(Level(symbols, keys, context, target, count, shorter))
    return levels


@kernel
def _split(
    tape: Array, given: _Occurrences, back: int, symbols: int, min_support: int
) -> tuple[_Occurrences, Array, Array, Array]:
    """Split each group by the symbol `back` places earlier, and drop the parts that are too rare.

    Return the parts, and for each its group, its symbol and its count.
    """
    size = len(given.places)
    places, weights = np.empty_like(given.places), np.empty_like(given.weights)
    parts = np.empty((size, 4), np.int64)  # Only the pages that are written take memory.
    older = np.empty(size, np.uint32)
    # These are by symbol plus 1, which puts `BREAK` at 0.
    counts, cursors = np.zeros(symbols + 1, np.int64), np.zeros(symbols + 1, np.int64)
    seen = np.empty(symbols + 1, np.uint32)
    for step in range(size):
        older[step] = tape[given.places[step] - back] - BREAK
    start = taken = found = 0
    for group in range(len(given.ends)):
        end, kinds = given.ends[group], 0
        for step in range(start, end):
            symbol = older[step]
            if cursors[symbol] == 0:
                seen[kinds] = symbol
                kinds += 1
            counts[symbol] += given.weights[step]
            cursors[symbol] += 1
        for symbol in seen[:kinds]:
            length = cursors[symbol]
            cursors[symbol] = NONE
            if symbol and counts[symbol] >= min_support:
                cursors[symbol] = taken
                taken += length
                parts[found, 0], parts[found, 1] = taken, group
                parts[found, 2], parts[found, 3] = symbol + BREAK, counts[symbol]
                found += 1
        for step in range(start, end):
            cursor = cursors[older[step]]
            if cursor != NONE:
                places[cursor], weights[cursor] = given.places[step], given.weights[step]
                cursors[older[step]] = cursor + 1
        for symbol in seen[:kinds]:
            counts[symbol] = cursors[symbol] = 0
        start = end
    columns = parts[:found].T.copy()
    split = _Occurrences(places[:taken], weights[:taken], columns[0])
    return split, columns[1], columns[2], columns[3]
