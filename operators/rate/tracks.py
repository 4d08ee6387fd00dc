"""The recent gaps of each user in each behaviour.

A pair of user and behaviour gets a *track* with its third episode. Until then its one or two
episodes wait in 16 bytes each, since in many logs most users never come back.
"""

from typing import NamedTuple

import numpy as np

from operators.days import DAY_US, SECOND_US
from operators.rate.cases import GAPS, MIN_EPISODES
from operators.rate.model import CLASSES
from operators.rate.returns import BINS, BOUNDS, NEXT_EDGES
from state.arrays import Array, inlined, kernel
from state.scope import Scope
from state.tables import Rows
from state.tables.rows import Columns

NONE = -1
_STRIDE = 0x9E3779B1
_NEVER_US = -(1 << 62)
_LONGEST_SILENCE_US = NEXT_EDGES[-1] * DAY_US
_BOUNDS_US = np.rint(BOUNDS * DAY_US).astype(np.int64)
_T12, _T23, _T_MIN, _T_MAX, _T_NEXT = range(len(GAPS))

_PAIR: Columns = {"user": np.int32, "behavior": np.int32, "last_us": np.int64}
_TRACK: Columns = {
    **_PAIR,
    "n": np.int32,  # Episodes in this period.
    "gaps": (np.float32, len(GAPS)),  # `t_next` is the last period's.
    "rate": np.float32,
    "rate_p": (np.uint16, CLASSES),
    "learned": np.bool_,
    "rate_class": np.int8,
    "gap_class": np.int8,  # The class under which the running gap is predicted.
    "overdue": np.bool_,
}


class Episodes(NamedTuple):
    """Each pair's episodes are in time order."""

    user: Array
    behavior: Array
    at_us: Array


class Tracks:
    """The tracks, as `rows`, and the episodes that wait for one."""

    def __init__(self, scope: Scope) -> None:
        self.rows = scope.add(Rows("rate.tracks", _TRACK, user_columns=("user",), lookup=True))
        self._waiting = scope.add(Rows("rate.waiting", _PAIR, user_columns=("user",)))

    def find(self, user: Array, behavior: Array) -> Array:
        """Return each pair's row, or `NONE`."""
        return _find(self.rows["user"], self.rows["behavior"], user, behavior)

    def prune(self, is_live: Array, in_use: Array, now_us: int) -> None:
        """Drop retired users, behaviours no longer configured, and pairs silent for a year."""
        for table in (self.rows, self._waiting):
            kept = is_live[table["user"]] & in_use[table["behavior"]]
            kept &= table["last_us"] > now_us - _LONGEST_SILENCE_US
            if not kept.all():
                table.keep(kept)

    def touch(self, episodes: Episodes, now_us: int) -> None:
        """End the silences of those who were seen while the clock stood still."""
        found = self.find(episodes.user, episodes.behavior)
        rows = found[found != NONE]
        self.rows["last_us"][rows], self.rows["overdue"][rows] = now_us, False

    def advance(
        self, episodes: Episodes, day_us: int, period_us: int, behaviors: int
    ) -> tuple[Array, Array]:
        """Take the day that starts at `day_us`. Return its returns and days waited, as tables."""
        found = self.find(episodes.user, episodes.behavior)
        known = found != NONE
        new_rows, new_at_us = self._admit(Episodes(*(column[~known] for column in episodes)))
        # Whole numbers add up the same in any order of the rows.
        returns, waited_s = np.zeros((2, behaviors, CLASSES, BINS), np.int64)
        columns = ("behavior", "last_us", "n", "gaps", "rate_class", "gap_class", "overdue")
        _advance(
            np.concatenate((found[known], new_rows)),
            np.concatenate((episodes.at_us[known], new_at_us)),
            day_us,
            period_us,
            returns,
            waited_s,
            *(self.rows[column] for column in columns),
        )
        return returns, waited_s / (DAY_US / SECOND_US)

    def begin_period(self) -> None:
        self.rows["n"][:] = 0
        self.rows["gaps"][:, _T_MIN:] = np.nan

    def _admit(self, untracked: Episodes) -> tuple[Array, Array]:
        """Start tracks for the pairs that now have three episodes, and return those episodes."""
        if not len(untracked.user):
            return np.zeros(0, np.int64), untracked.at_us
        waiting = self._waiting
        found = _find(untracked.user, untracked.behavior, waiting["user"], waiting["behavior"])
        again = found != NONE
        user, behavior, at_us = (
            np.concatenate((waiting[column][again], today))
            for column, today in zip(_PAIR, untracked, strict=True)
        )
        pair = user.astype(np.int64) << 32 | behavior
        order = np.lexsort((at_us, pair))
        differs = np.diff(pair[order], prepend=NONE) | np.diff(at_us[order], prepend=0)
        order = order[differs != 0]
        _, first, counts = np.unique(pair[order], return_index=True, return_counts=True)
        enough = counts >= MIN_EPISODES
        admitted, stay = order[enough.repeat(counts)], order[~enough.repeat(counts)]

        if again.any():
            waiting.keep(~again)
        waiting.append(user=user[stay], behavior=behavior[stay], last_us=at_us[stay])
        start, heads = len(self.rows), order[first[enough]]
        self.rows.append(
            user=user[heads],
            behavior=behavior[heads],
            last_us=_NEVER_US,
            gaps=np.nan,
            rate_class=NONE,
            gap_class=NONE,
        )
        return np.arange(start, len(self.rows)).repeat(counts[enough]), at_us[admitted]


@kernel
def _find(known_user: Array, known_behavior: Array, user: Array, behavior: Array) -> Array:
    """Return a row of each pair among the known ones, or `NONE`.

    The rows are chained by a hash of their pair. One pass does that, so no index is kept.
    """
    buckets = 2
    while buckets < 2 * len(known_user):
        buckets *= 2
    first, following = np.empty(buckets, np.int32), np.empty(len(known_user), np.int32)
    first[:] = NONE
    for row in range(len(known_user)):
        bucket = (known_user[row] + known_behavior[row] * _STRIDE) & (buckets - 1)
        following[row], first[bucket] = first[bucket], row
    found = np.empty(len(user), np.int64)
    for index in range(len(user)):
        row = first[(user[index] + behavior[index] * _STRIDE) & (buckets - 1)]
        while row != NONE and (
            known_user[row] != user[index] or known_behavior[row] != behavior[index]
        ):
            row = following[row]
        found[index] = row
    return found


@inlined
def _wait(waited_s: Array, behavior: int, gap_class: int, from_us: int, to_us: int) -> int:
    """Spread a stretch of a silence over the bins, and return the bin in which it ends."""
    for bin in range(BINS):
        overlap_us = min(to_us, _BOUNDS_US[bin + 1]) - max(from_us, _BOUNDS_US[bin])
        if overlap_us > 0:
            waited_s[behavior, gap_class, bin] += overlap_us // SECOND_US
        if to_us < _BOUNDS_US[bin + 1]:
            return bin
    return BINS - 1


@kernel
def _advance(
    rows: Array,
    at_us: Array,
    day_us: int,
    period_us: int,
    returns: Array,
    waited_s: Array,
    behavior: Array,
    last_us: Array,
    n: Array,
    gaps: Array,
    rate_class: Array,
    gap_class: Array,
    overdue: Array,
) -> None:
    for index in range(len(rows)):
        row = rows[index]
        gap_us = at_us[index] - last_us[row]
        if gap_us <= 0:
            continue
        if gap_class[row] != NONE:
            bin = _wait(waited_s, behavior[row], gap_class[row], day_us - last_us[row], gap_us)
            returns[behavior[row], gap_class[row], bin] += 1
        gap = gap_us / DAY_US
        gaps[row, _T23], gaps[row, _T12] = gaps[row, _T12], gap
        if n[row] == 0:
            gaps[row, _T_NEXT] = gap
        else:
            gaps[row, _T_MIN] = gap if n[row] == 1 else min(gap, gaps[row, _T_MIN])
            gaps[row, _T_MAX] = gap if n[row] == 1 else max(gap, gaps[row, _T_MAX])
        n[row] += at_us[index] >= period_us
        last_us[row], gap_class[row], overdue[row] = at_us[index], rate_class[row], False
    for row in range(len(n)):
        if gap_class[row] != NONE:
            silence_us = day_us - last_us[row]
            _wait(waited_s, behavior[row], gap_class[row], silence_us, silence_us + DAY_US)
