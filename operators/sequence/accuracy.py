"""Live accuracy: how often the best guess was the next step, beside a naive guess."""

from typing import Any

import msgspec

from operators.sequence.history import symbol_of
from operators.sequence.inlining import inlined
from state.arrays import Array

DECAY = 1 - 1 / 10_000
"""The figures reflect about the last 10,000 steps."""


class Accuracy(msgspec.Struct):
    """Decayed sums over the steps that followed another, and their plain number."""

    hits: float = 0.0
    naive_hits: float = 0.0
    weight: float = 0.0
    scored: float = 0.0

    def report(self, merge_repeats: bool) -> dict[str, Any]:
        if not self.scored:
            return {}
        figures = {
            "metric": "top-1",
            "higher_is_better": True,
            "model": self.hits / self.weight,
            "baseline": self.naive_hits / self.weight,
            "baseline_name": "back to the action before" if merge_repeats else "the same again",
            "scored": int(self.scored),
        }
        return {"accuracy": {"next-action": figures}}


@inlined
def score(tally: Array, truth: int, guess: int, steps: Array, merge_repeats: bool) -> None:
    """Add a step to the fields of `Accuracy`. The naive guess is the latest step that may recur."""
    back = 2 if merge_repeats else 1
    naive_hit = len(steps) >= back and symbol_of(steps[len(steps) - back]) == truth
    tally[0] = DECAY * tally[0] + (guess == truth)
    tally[1] = DECAY * tally[1] + naive_hit
    tally[2] = DECAY * tally[2] + 1
    tally[3] += 1
