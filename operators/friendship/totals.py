"""Sums by pair of users and behaviour, laid out for hundreds of millions of entries.

A day changes about one entry in thirty, scattered evenly. Merging sorted changes into sorted blocks
reads memory in order and wastes none, where a hash table would miss the cache on every change.
"""

import math
from itertools import pairwise

import numpy as np

from operators.friendship.visits import BEHAVIOR_BITS
from state.arrays import Array, grown, inlined, kernel

ENTRY = np.dtype([("key", np.int64), ("count", np.int32), ("evidence", np.int32)], align=True)
"""`key` is a `pair_code` followed by `BEHAVIOR_BITS` bits. `count` is O_uv of Eq. 14."""
NO_ENTRIES: Array = np.zeros(0, ENTRY)

EVIDENCE_UNIT = 1 << 10
"""Evidence is an integer, so that subtracting a day undoes adding it exactly."""
_LEVEL_COUNT = 512
LEVELS: Array = (2 * np.arange(_LEVEL_COUNT)) ** 2
"""The least evidence in each bin of a histogram. Bins widen as the noise of a count does."""

BLOCK_ENTRIES = 1 << 15
"""A longer block is split, so that a merge stays within the processor's cache."""

_USER_BITS = 25
_BEHAVIOR_MASK = (1 << BEHAVIOR_BITS) - 1


def pair_code(first: Array, second: Array) -> Array:
    """Number the unordered pairs of user codes."""
    code: Array = np.minimum(first, second).astype(np.int64) << _USER_BITS
    code |= np.maximum(first, second)
    return code


def users_of(pairs: Array) -> tuple[Array, Array]:
    """Undo `pair_code`."""
    return (pairs >> _USER_BITS).astype(np.int32), (pairs % (1 << _USER_BITS)).astype(np.int32)


def pairs_of(entries: Array) -> Array:
    pairs: Array = entries["key"] >> BEHAVIOR_BITS
    return pairs


def behaviors_of(entries: Array) -> Array:
    behaviors: Array = entries["key"] & _BEHAVIOR_MASK
    return behaviors


class Totals:
    """The `ENTRY`s with a count above zero, ordered by key. No pair straddles two blocks."""

    def __init__(self) -> None:
        self._blocks: list[Array] = [NO_ENTRIES]
        self._histogram: Array = np.zeros((0, _LEVEL_COUNT), np.int64)

    def histogram(self, behaviors: int) -> Array:
        """Count the entries of each behaviour, in a row, at each of `LEVELS`."""
        self._histogram = grown(self._histogram, behaviors)
        return self._histogram[:behaviors]

    def add(self, gained: Array, lost: Array) -> None:
        """Add one array of entries and subtract another. Each has distinct keys in order."""
        if not len(gained) and not len(lost):
            return
        self._histogram = grown(self._histogram, behaviors_of(gained).max(initial=0) + 1)
        blocks = []
        shares = zip(self._shares(pairs_of(gained)), self._shares(pairs_of(lost)), strict=True)
        # Letting go of each block in turn means that the table never exists twice.
        self._blocks.reverse()
        for gains, losses in shares:
            block = self._blocks.pop()
            for changes, sign in (gained[gains], 1), (lost[losses], -1):
                if len(changes):
                    merged = np.empty(len(block) + len(changes), ENTRY)
                    block = merged[: _merge(block, changes, sign, merged, self._histogram)]
            blocks += _split(block)
        self._blocks = blocks or [NO_ENTRIES]

    def at_least(self, count: int, evidence: Array) -> Array:
        """Return the entries, in order, that reach `count` and their behaviour's `evidence`."""
        found = np.empty(max(map(len, self._blocks)), ENTRY)
        parts = [found[: _select(block, count, evidence, found)].copy() for block in self._blocks]
        return np.concatenate(parts, dtype=ENTRY)

    def largest_counts(self, pairs: Array) -> Array:
        """Return each pair's count in the behaviour where it is largest."""
        order = np.argsort(pairs)
        pairs, counts = pairs[order], np.zeros(len(pairs), np.int32)
        for block, share in zip(self._blocks, self._shares(pairs), strict=True):
            _find_largest(block, pairs[share], order[share], counts)
        return counts

    def _shares(self, pairs: Array) -> list[slice]:
        """Say which of these ordered pairs belong to each block."""
        first_pairs = [pairs_of(block[0]) for block in self._blocks[1:]]
        cuts = [0, *np.searchsorted(pairs, np.array(first_pairs, np.int64)).tolist(), len(pairs)]
        return [slice(start, stop) for start, stop in pairwise(cuts)]


def _split(block: Array) -> list[Array]:
    """Return the entries as blocks that are neither empty nor too long."""
    if len(block) <= BLOCK_ENTRIES:
        return [block] if len(block) else []
    pairs = pairs_of(block)
    pieces = len(block) // BLOCK_ENTRIES + 1
    cuts = np.searchsorted(pairs, pairs[:: len(block) // pieces + 1])
    return [piece.copy() for piece in np.split(block, cuts) if len(piece)]


@kernel
def _merge(block: Array, changes: Array, sign: int, merged: Array, histogram: Array) -> int:
    """Write `block` + `sign` × `changes` to `merged`, and return its length."""
    # Unsigned indices spare the loop numba's handling of negative ones.
    one, size = np.uint64(1), np.uint64(len(block))
    read = written = np.uint64(0)
    for change in changes:
        key, count, evidence = change["key"], sign * change["count"], sign * change["evidence"]
        while read < size and block[read]["key"] < key:
            merged[written] = block[read]
            read, written = read + one, written + one
        if read < size and block[read]["key"] == key:
            count += block[read]["count"]
            evidence += block[read]["evidence"]
            histogram[key & _BEHAVIOR_MASK, _level(block[read]["evidence"])] -= 1
            read += one
        if count:
            histogram[key & _BEHAVIOR_MASK, _level(evidence)] += 1
            entry = merged[written]
            entry["key"], entry["count"], entry["evidence"] = key, count, evidence
            written += one
    while read < size:
        merged[written] = block[read]
        read, written = read + one, written + one
    return int(np.int64(written))


@inlined
def _level(evidence: int) -> int:
    return min(int(math.sqrt(max(evidence, 0))) // 2, _LEVEL_COUNT - 1)


@kernel
def _select(block: Array, count: int, evidence: Array, found: Array) -> int:
    length = 0
    for entry in block:
        if entry["evidence"] >= evidence[entry["key"] & _BEHAVIOR_MASK] and entry["count"] >= count:
            found[length] = entry
            length += 1
    return length


@kernel
def _find_largest(block: Array, pairs: Array, places: Array, counts: Array) -> None:
    """Raise `counts` at each pair's place to its largest count in the block."""
    for index in range(len(pairs)):
        pair, place = pairs[index], places[index]
        low, high = 0, len(block)
        while low < high:
            middle = (low + high) // 2
            if block[middle]["key"] >> BEHAVIOR_BITS < pair:
                low = middle + 1
            else:
                high = middle
        while low < len(block) and block[low]["key"] >> BEHAVIOR_BITS == pair:
            counts[place] = max(counts[place], block[low]["count"])
            low += 1
