"""A user's own counts, read off the list of their recent steps.

A step is one uint32: its symbol, then a bit for each order at which its (context, symbol) pair
was new, then a bit for each order at which it raised a count. The counts under a context are sums
over the steps whose own context matches, which a loop without branches finds several steps at a
time. Sums for the five orders travel together, as *packed* 12-bit fields of one integer.
"""

import numpy as np

from operators.sequence.kneser_ney import LONGEST_CONTEXT, ORDERS
from state.arrays import Array, inlined

MAX_STEPS = 2048
"""A history that reaches this length is cut to its newer half. Counts must fit in a field."""
RECENT_STEPS, RECENCY_DECAY = 60, 0.9

RECENCY = RECENCY_DECAY ** np.arange(RECENT_STEPS)
"""What a step is worth to the recency part, by its age."""
RECENCY_SUMS = np.concatenate([[0.0], np.cumsum(RECENCY)])

_FIELD_BITS = 12
_FLAG_BITS = 2 * ORDERS
_FAN_OUT = sum(1 << order * (_FIELD_BITS - 1) for order in range(ORDERS))
"""Multiplying a step's flags by this moves bit k to the foot of field k."""


@inlined
def symbol_of(step: int) -> int:
    return int(np.int64(step) >> _FLAG_BITS)


@inlined
def unpack(packed: int, order: int) -> int:
    return packed >> order * _FIELD_BITS & (1 << _FIELD_BITS) - 1


@inlined
def match(steps: Array, depth: int, padded: Array, raised: Array) -> tuple[int, int]:
    """Compare each step's context with the last `depth` symbols, and return A and t, packed.

    `raised` gets what each step adds to its own symbol's counts, packed. `padded` is scratch.
    """
    length = len(steps)
    for step in range(length):
        padded[step + LONGEST_CONTEXT] = symbol_of(steps[step])
    # A step has no flags for orders that reach back past the start of its sequence, so it does not
    # matter what comes before that.
    allowed = (1 << (depth + 1) * _FIELD_BITS) - 1
    totals = kinds = 0
    first, second = padded[length], padded[length + 1]
    third, fourth = padded[length + 2], padded[length + 3]
    for step in range(length):
        one = padded[step + 3] == fourth
        two = one & (padded[step + 2] == third)
        three = two & (padded[step + 1] == second)
        four = three & (padded[step] == first)
        matched = allowed & (
            1
            | one << _FIELD_BITS
            | two << 2 * _FIELD_BITS
            | three << 3 * _FIELD_BITS
            | four << 4 * _FIELD_BITS
        )
        flags = (np.int64(steps[step]) & (1 << _FLAG_BITS) - 1) * _FAN_OUT
        raised[step] = flags & matched
        totals += flags & matched
        kinds += flags >> ORDERS & matched
    return totals, kinds


@inlined
def counts_of(steps: Array, raised: Array, symbol: int) -> int:
    """Return a(symbol), packed, under the context of the last `match`."""
    counts = 0
    for step in range(len(steps)):
        counts += raised[step] * (symbol_of(steps[step]) == symbol)
    return counts


@inlined
def tally(steps: Array, raised: Array, tallies: Array, distinct: Array) -> int:
    """Put every symbol's `counts_of` in the empty `tallies`, and list the symbols in `distinct`.

    Return how many there are. Each symbol of the history is among them, through order 0.
    """
    # Most steps add nothing. Listing the rest first, without a branch, is cheaper than testing.
    counted = 0
    for step in range(len(steps)):
        distinct[np.uint64(counted)] = step
        counted += raised[step] != 0
    found = 0
    for step in distinct[:counted]:
        symbol = symbol_of(steps[step])
        distinct[np.uint64(found)] = symbol
        found += tallies[symbol] == 0
        tallies[symbol] += raised[step]
    return found


@inlined
def recency_of(steps: Array, symbol: int) -> float:
    """Return a symbol's worth to the recency part, before normalising."""
    worth = 0.0
    for age in range(min(len(steps), RECENT_STEPS)):
        worth += RECENCY[age] * (symbol_of(steps[len(steps) - 1 - age]) == symbol)
    return worth


@inlined
def make_step(symbol: int, depth: int, counts: int) -> int:
    """Encode a step that had `depth` symbols of context, under which it had these `counts`."""
    step = symbol << _FLAG_BITS
    for order in range(depth, -1, -1):
        step |= 1 << order
        if unpack(counts, order):
            break
        step |= 1 << ORDERS + order
    return step


@inlined
def keep_newest(steps: Array, kept: int, padded: Array, raised: Array) -> None:
    """Move the last `kept` steps to the front, and count them as if nothing had come before."""
    for place in range(kept):
        step = steps[len(steps) - kept + place]
        depth = LONGEST_CONTEXT
        while not step >> depth & 1:  # A step always raises the count of its longest context.
            depth -= 1
        depth = min(depth, place)
        match(steps[:place], depth, padded, raised)
        symbol = symbol_of(step)
        steps[place] = make_step(symbol, depth, counts_of(steps[:place], raised, symbol))
