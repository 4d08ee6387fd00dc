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
LEAST_COUNT = 2

_FIRST_LEVEL = int(np.searchsorted(LEVELS, EVIDENCE_UNIT, "right"))
"""The least threshold is more than any one meeting can give."""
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
        self._latest = scope.add(Rows("friendship.thresholds", {"evidence": np.int64}))

    def judge(self, counts: Counts) -> Verdict:
        """Where there is no threshold today nobody starts, and the latest one says who stays."""
        behaviors = counts.behaviors
        today = thresholds(
            counts.real.histogram(behaviors), counts.null.histogram(behaviors), counts.thinning
        )
        self._latest.resize(behaviors)
        latest = self._latest["evidence"]
        latest[today < _NEVER] = today[today < _NEVER]
        to_stay = np.where(latest > 0, KEPT_SHARE * latest, _NEVER).astype(np.int64)
        staying = counts.real.at_least(LEAST_COUNT, to_stay)
        starting = staying[staying["evidence"] >= today[behaviors_of(staying)]]
        return Verdict(pairs_of(starting), pairs_of(staying))


def thresholds(real: Array, null: Array, thinning: Array) -> Array:
    """Return each behaviour's threshold, from its histograms; `_NEVER` if none keeps to `FALSE_SHARE`.

    One null pair is added to those seen, as chance might have given one more. Beyond the strongest
    null pair that allowance fades, or fewer than twenty friendships could never be found: it is
    Hoeffding's bound on the chance that fair coins share out two pairs' meetings so unevenly.
    """
    chosen = np.full(len(thinning), _NEVER)
    behaviors = np.flatnonzero(real[:, _FIRST_LEVEL:].any(axis=1))
    real_pairs, null_pairs = _reaching(real[behaviors]), _reaching(null[behaviors])
    levels = LEVELS[_FIRST_LEVEL:]
    units = levels / EVIDENCE_UNIT
    strongest = units[np.count_nonzero(null_pairs[:, :-1], axis=1), None]
    unseen = np.exp(-(np.maximum(units - strongest, 0) ** 2) / (2 * (units + strongest)))
    by_chance = (null_pairs + unseen) * 2.0 ** thinning[behaviors, None]
    is_safe = (real_pairs > 0) & (by_chance <= FALSE_SHARE * real_pairs)
    chosen[behaviors] = np.where(is_safe, levels, _NEVER).min(axis=1)
    return chosen


def _reaching(histogram: Array) -> Array:
    """Count the pairs at or above each level that a threshold may have."""
    pairs: Array = histogram[:, _FIRST_LEVEL:][:, ::-1].cumsum(axis=1)[:, ::-1]
    return pairs
