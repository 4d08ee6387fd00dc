"""Which pairs have met enough to become friends, and which enough to stay so."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from operators.friendship.counts import Counts
from operators.friendship.totals import EVIDENCE_UNIT, LEVELS, behaviors_of, pairs_of
from state.arrays import Array
from state.scope import Scope
from state.tables import Rows

FALSE_SHARE = 0.05
"""The share of the pairs above the threshold that the null may explain."""
KEPT_SHARE = 0.8
"""A friendship lasts while it has this share of the threshold."""
DAILY_FACTOR = 1.1
"""The most by which the threshold in force moves in a day. A day's own estimate can leap."""
LEAST_COUNT = 2

_FIRST_LEVEL = int(np.searchsorted(LEVELS, EVIDENCE_UNIT, "right"))
THRESHOLDS = LEVELS[_FIRST_LEVEL:]
"""The levels that an estimate may have. The least is more than any one meeting can give."""
_NEVER = int(np.iinfo(np.int32).max)


@dataclass(frozen=True)
class Verdict:
    """Pair codes in order, repeated for each behaviour that qualifies: any one is enough."""

    may_start: Array
    may_stay: Array


def by_count(counts: Counts, threshold: float, share_seen: Fraction) -> Verdict:
    """Apply Eq. 14: friends are those whose count reaches τ = `threshold` × `share_seen`."""
    least_count = min(math.ceil(Fraction(str(threshold)) * share_seen), _NEVER)
    pairs = pairs_of(counts.real.at_least(least_count, np.zeros(counts.behaviors, np.int64)))
    return Verdict(pairs, pairs)


class AutomaticThreshold:
    """For each behaviour, the least evidence that strangers with the same habits seldom reach."""

    def __init__(self, scope: Scope) -> None:
        self.in_force = scope.add(Rows("friendship.thresholds", {"evidence": np.float64}))

    def judge(self, counts: Counts) -> Verdict:
        """Move the thresholds in force towards today's estimates, and apply them.

        To start, a pair must reach both. With no estimate nobody starts, and nothing moves.
        """
        behaviors = counts.behaviors
        today = estimates(
            counts.real.histogram(behaviors), counts.null.histogram(behaviors), counts.thinning
        )
        self.in_force.resize(behaviors)
        in_force = self.in_force["evidence"]  # 0 until the first estimate.
        moved = np.clip(today, in_force / DAILY_FACTOR, in_force * DAILY_FACTOR)
        np.copyto(in_force, np.where(in_force, moved, today), where=today < _NEVER)

        to_stay = np.where(in_force, KEPT_SHARE * in_force, _NEVER).astype(np.int64)
        staying = counts.real.at_least(LEAST_COUNT, to_stay)
        to_start = np.maximum(today, in_force)[behaviors_of(staying)]
        return Verdict(pairs_of(staying[staying["evidence"] >= to_start]), pairs_of(staying))


def estimates(real: Array, null: Array, thinning: Array) -> Array:
    """Return the least level of each behaviour that keeps to `FALSE_SHARE`, or else `_NEVER`.

    One null pair is added to those seen, as chance might have given one more. Beyond the strongest
    null pair that allowance fades, or fewer than twenty friendships could never be found: it is
    Hoeffding's bound on the chance that fair coins share out two pairs' meetings so unevenly.
    """
    chosen = np.full(len(thinning), _NEVER)
    behaviors = np.flatnonzero(real[:, _FIRST_LEVEL:].any(axis=1))
    real_pairs, null_pairs = reaching(real[behaviors]), reaching(null[behaviors])
    units = THRESHOLDS / EVIDENCE_UNIT
    strongest = units[np.count_nonzero(null_pairs[:, :-1], axis=1), None]
    unseen = np.exp(-(np.maximum(units - strongest, 0) ** 2) / (2 * (units + strongest)))
    by_chance = (null_pairs + unseen) * 2.0 ** thinning[behaviors, None]
    is_safe = (real_pairs > 0) & (by_chance <= FALSE_SHARE * real_pairs)
    chosen[behaviors] = np.where(is_safe, THRESHOLDS, _NEVER).min(axis=1)
    return chosen


def reaching(histogram: Array) -> Array:
    """Count the pairs at or above each of `THRESHOLDS`."""
    pairs: Array = histogram[:, _FIRST_LEVEL:][:, ::-1].cumsum(axis=1)[:, ::-1]
    return pairs
