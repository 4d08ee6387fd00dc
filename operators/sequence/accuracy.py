"""Live accuracy: how often the best guess was the next step, beside a naive guess."""

from operators.accuracy import Measure
from operators.sequence.history import symbol_of
from state.arrays import Array, inlined

DECAY = 1 - 1 / 10_000
"""The figures reflect about the last 10,000 steps."""


def measure(merge_repeats: bool) -> Measure:
    naive = "back to the action before" if merge_repeats else "the same again"
    return Measure("top-1", naive, DECAY)


@inlined
def score(tally: Array, truth: int, guess: int, steps: Array, merge_repeats: bool) -> None:
    """Add a step to the fields of `Sums`. The naive guess is the latest step that may recur."""
    back = 2 if merge_repeats else 1
    naive_hit = len(steps) >= back and symbol_of(steps[len(steps) - back]) == truth
    tally[0] = DECAY * tally[0] + (guess == truth)
    tally[1] = DECAY * tally[1] + naive_hit
    tally[2] = DECAY * tally[2] + 1
    tally[3] += 1
