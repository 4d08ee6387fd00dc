"""The Kneser-Ney counts that all users share.

They form a tree with one row for each (context, symbol) pair. That row is also the context made
of the two, and row 0 is the empty context. Each context keeps its pairs ranked by count, so that
its likeliest symbols can be read without visiting the rest.
"""

from typing import NamedTuple

import numpy as np

from operators.sequence.kneser_ney import ORDERS
from state.arrays import Array, inlined, kernel
from state.index import build_index, capacity_of, slot_of
from state.scope import Scope
from state.tables import Rows

MAX_PAIRS = 4_000_000
"""On reaching this many, the rarer half is forgotten."""
ROOT = 0

_PAIR = np.dtype(
    [
        ("key", np.uint64),  # The context's row, then the symbol, in 32 bits each.
        ("count", np.int64),
        ("shorter", np.int32),  # The row of this pair without the context's oldest symbol.
        ("rank", np.int32),  # Its place among the context's pairs. Stored, since it breaks ties.
    ]
)
_CONTEXT = np.dtype([("total", np.int64), ("kinds", np.int32), ("start", np.int32)])
_ROOT_KEY = np.iinfo(np.uint64).max


class Tree(NamedTuple):
    """The counts as kernels see them. All but `pairs` is a cache."""

    pairs: Array
    slots: Array
    contexts: Array
    """For each row as a context: A, t, and where its ranking starts."""
    rankings: Array
    """Rows, in one block for each context, whose size is t rounded up to a power of two."""
    used: Array
    """How much of `pairs` and of `rankings` is taken."""


class SharedCounts:
    """Holds the tree. Kernels may change it between `open` and `close`."""

    def __init__(self, scope: Scope, name: str) -> None:
        self._rows = scope.add(Rows(name, {"pair": _PAIR}))

    def restore(self) -> None:
        if not len(self._rows):
            self._rows.append(pair=np.array([(_ROOT_KEY, 0, ROOT, 0)], _PAIR))
        self._build_caches()

    def open(self, steps: int) -> Tree:
        """Return the tree, with room for at least one step and at most this many."""
        if len(self._rows) + ORDERS > MAX_PAIRS:
            self._forget_rarer_half()
            self._build_caches()
        elif len(self._rows) + ORDERS > len(self._tree.contexts):
            self._build_caches()
        self._rows.resize(min(len(self._rows) + ORDERS * steps, len(self._tree.contexts)))
        return self._tree._replace(pairs=self._rows["pair"])

    def close(self) -> None:
        self._rows.resize(int(self._tree.used[0]))

    def _build_caches(self) -> None:
        pairs = self._rows["pair"]
        slots = build_index(pairs, len(pairs) + ORDERS)
        capacity = min(capacity_of(slots), MAX_PAIRS)
        # A block is under twice its t, and all those that it outgrew add up to less again.
        contexts, rankings = np.zeros(capacity, _CONTEXT), np.zeros(4 * capacity, np.int32)
        used = np.array([len(pairs), _lay_out(pairs, contexts, rankings)])
        self._tree = Tree(pairs[:0].copy(), slots, contexts, rankings, used)

    def _forget_rarer_half(self) -> None:
        """Keep the most counted pairs with all that they rest on, and halve their counts."""
        pairs = self._rows["pair"]
        worth = np.zeros(len(pairs), np.int64)
        _appraise(pairs, worth)
        # A row's context and its shorter form come before it, so a stable sort keeps them first.
        kept = np.sort(np.argsort(-worth, kind="stable")[: MAX_PAIRS // 2])
        moved = np.zeros(len(pairs), np.uint64)
        moved[kept] = np.arange(len(kept))
        pairs = pairs[kept]
        rest = pairs[1:]
        contexts = moved[rest["key"] >> 32]
        rest["key"] = contexts << 32 | rest["key"] & 0xFFFFFFFF
        rest["shorter"] = moved[rest["shorter"]]
        rest["count"] -= rest["count"] // 2
        ranked = np.lexsort((rest["rank"], contexts))
        firsts = np.searchsorted(contexts[ranked], contexts[ranked])
        rest["rank"][ranked] = np.arange(len(rest)) - firsts
        self._rows.replace(pair=pairs)


@inlined
def pair_key(context: int, symbol: int) -> np.uint64:
    return np.uint64(context << 32 | symbol)


@inlined
def symbol_of_pair(pair: Array) -> int:
    return int(np.int64(pair["key"]) & 0xFFFFFFFF)


@inlined
def _context_of_pair(pair: Array) -> int:
    return int(np.int64(pair["key"]) >> 32)


@inlined
def find_pair(tree: Tree, context: int, symbol: int) -> int:
    """Return the row of a pair, or `ABSENT`."""
    return int(np.int64(tree.slots[slot_of(tree.slots, tree.pairs, pair_key(context, symbol))]))


@inlined
def ranked_pair(tree: Tree, context: int, rank: int) -> int:
    return int(np.int64(tree.rankings[tree.contexts[context]["start"] + rank]))


@inlined
def add_pair(tree: Tree, context: int, symbol: int, shorter: int) -> int:
    """Add a pair with a count of 1, and return its row."""
    row, key, head = int(tree.used[0]), pair_key(context, symbol), tree.contexts[context]
    tree.used[0] += 1
    kinds = head["kinds"]
    if kinds & kinds - 1 == 0:  # The block is full, so move to one of twice the size.
        for rank in range(kinds):
            tree.rankings[tree.used[1] + rank] = tree.rankings[head["start"] + rank]
        head["start"] = tree.used[1]
        tree.used[1] += max(2 * kinds, 1)
    tree.rankings[head["start"] + kinds] = row
    head["kinds"] += 1
    head["total"] += 1
    tree.slots[slot_of(tree.slots, tree.pairs, key)] = row
    pair = tree.pairs[row]
    pair["key"], pair["count"], pair["shorter"], pair["rank"] = key, 1, shorter, kinds
    return row


@inlined
def raise_pair(tree: Tree, context: int, row: int) -> None:
    """Add 1 to a pair's count. It changes places with the first of those that were its equals."""
    pair, start = tree.pairs[row], tree.contexts[context]["start"]
    low, high = 0, pair["rank"]
    while low < high:
        middle = (low + high) >> 1
        if tree.pairs[tree.rankings[start + middle]]["count"] > pair["count"]:
            low = middle + 1
        else:
            high = middle
    other = tree.rankings[start + low]
    tree.rankings[start + pair["rank"]], tree.pairs[other]["rank"] = other, pair["rank"]
    tree.rankings[start + low], pair["rank"] = row, low
    pair["count"] += 1
    tree.contexts[context]["total"] += 1


@kernel
def _lay_out(pairs: Array, contexts: Array, rankings: Array) -> int:
    """Fill the empty `contexts` and `rankings`, and return how much of the latter is taken."""
    for row in range(1, len(pairs)):
        head = contexts[_context_of_pair(pairs[row])]
        head["kinds"] += 1
        head["total"] += pairs[row]["count"]
    taken = 0
    for row in range(len(pairs)):
        contexts[row]["start"], size = taken, min(contexts[row]["kinds"], 1)
        while size < contexts[row]["kinds"]:
            size *= 2
        taken += size
    for row in range(1, len(pairs)):
        rankings[contexts[_context_of_pair(pairs[row])]["start"] + pairs[row]["rank"]] = row
    return taken


@kernel
def _appraise(pairs: Array, worth: Array) -> None:
    """Raise each row's `worth` to the largest count that rests on it. Order 0 is beyond price."""
    for row in range(len(pairs) - 1, 0, -1):
        context, shorter = _context_of_pair(pairs[row]), pairs[row]["shorter"]
        worth[row] = max(worth[row], pairs[row]["count"] if context != ROOT else 1 << 62)
        worth[context] = max(worth[context], worth[row])
        worth[shorter] = max(worth[shorter], worth[row])
