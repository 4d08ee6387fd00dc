"""The pairs that one day's visits make: really, and in a null world that keeps habits alone.

A visit's *company* is the visits of other users to its place within the window, before or after.
Its company in the null world is the one that it would have had exactly a week earlier.

A meeting is worth one unit of *evidence*, unless the visit has more company than in the other
world. Then that company shares as many units as the other world has, and at least one. The two
worlds are thus equally crowded, and a day of mass arrivals is worth no more than a quiet one.
"""

from dataclasses import dataclass

import numpy as np

from operators.days import DAY_US
from operators.friendship.totals import ENTRY, EVIDENCE_UNIT, NO_ENTRIES, pair_code
from operators.friendship.visits import BEHAVIOR_BITS, NULL_SHIFT_DAYS, Stays, Visits
from state.arrays import Array, kernel, spans

MOST_COMPANY = 300
"""A visit with more company than this is in a crowd, and makes no pairs."""


@dataclass(frozen=True)
class _Company:
    """Each visit's company is `others[first:stop]`, less the user's own visits."""

    others: Stays
    first: Array
    stop: Array
    size: Array
    """0 in a crowd."""
    crowded_visits: int


class Meetings:
    """The meetings of a day that has visits, as `ENTRY`s. They depend on no later day."""

    def __init__(self, log: Visits, day: int, *, once_per_day: bool) -> None:
        self.visits = log.on(day)
        self._once_per_day = once_per_day
        then, reach = day - NULL_SHIFT_DAYS, log.reach_days
        self._real = self._company(log, 0, range(day - reach, day + 1))
        self._null = self._company(log, NULL_SHIFT_DAYS, range(then - reach, then + reach + 1))
        self.crowded_visits = self._real.crowded_visits
        # Evidence is weighed against the null, so a day for which there is no null gives none.
        has_null = np.zeros(len(log.behaviors), np.bool_)
        has_null[log.on(then)["behavior"]] = True
        self._has_null = has_null[self.visits["behavior"]]

    def real(self) -> Array:
        """Pair each visit with the company that came before it."""
        company = self._real
        own_rows = np.flatnonzero(company.others["start_us"] >= self.visits["start_us"].min())
        visit, partner = _pair_up(company, own_rows, company.size > 0)
        return self._entries(visit, partner, _worth(company, self._null))

    def null(self, user_keys: Array, thinning: Array) -> Array:
        """Pair the visits of one user in 2 ** `thinning[behavior]` with those of a week before."""
        company, keys = self._null, user_keys[self.visits["user"]]
        is_sampled = keys & ((1 << thinning) - 1)[self.visits["behavior"]] == 0
        visit, partner = _pair_up(company, company.stop, is_sampled & (company.size > 0))
        # Always the same one of a pair is moved. Comparing keys around a circle, rather than along
        # a line, gives every user half of the others, which steadies a sample of users.
        is_moved = (user_keys[partner] - keys[visit]).view(np.int64) > 0
        return self._entries(visit[is_moved], partner[is_moved], _worth(company, self._real))

    def _company(self, log: Visits, back_days: int, days: range) -> _Company:
        at_us = self.visits["start_us"] - back_days * DAY_US
        others = log.between(at_us.min() - log.window_us, at_us.max() + log.window_us, days)
        first, stop, size = _sweep(
            self.visits["user"],
            self.visits["place"],
            at_us,
            others["user"],
            others["place"],
            others["start_us"],
            log.window_us,
        )
        in_crowd = size > MOST_COMPANY
        return _Company(others, first, stop, size * ~in_crowd, int(np.count_nonzero(in_crowd)))

    def _entries(self, visit: Array, partner: Array, worth: Array) -> Array:
        """Sum the meetings of each `visit`, a row of `visits` and `worth`, with its `partner`."""
        if not len(visit):
            return NO_ENTRIES
        keys = pair_code(self.visits["user"][visit], partner) << BEHAVIOR_BITS
        keys |= self.visits["behavior"][visit]
        evidence = (worth * self._has_null)[visit]
        entries = np.empty(len(keys), ENTRY)
        return entries[: _fold(keys, evidence, np.argsort(keys), self._once_per_day, entries)]


def _pair_up(company: _Company, stop: Array, is_wanted: Array) -> tuple[Array, Array]:
    """Return the wanted visits, repeated, and the users of their company's rows before `stop`."""
    lengths = (stop - company.first) * is_wanted
    visit = np.repeat(np.arange(len(lengths)), lengths)
    return visit, company.others["user"][spans(company.first, lengths)]


def _worth(company: _Company, other_world: _Company) -> Array:
    """Return the evidence in each meeting of each visit."""
    shared = EVIDENCE_UNIT * np.maximum(other_world.size, 1) // np.maximum(company.size, 1)
    worth: Array = np.minimum(shared, EVIDENCE_UNIT)
    return worth


@kernel
def _sweep(
    user: Array,
    place: Array,
    at_us: Array,
    other_user: Array,
    other_place: Array,
    other_us: Array,
    window_us: int,
) -> tuple[Array, Array, Array]:
    """Return the `first`, `stop` and `size` of a `_Company`. Both sides are in order."""
    firsts, stops = np.empty(len(user), np.int64), np.empty(len(user), np.int64)
    sizes = np.empty(len(user), np.int64)
    first = stop = 0
    for row in range(len(user)):
        here, from_us, to_us = place[row], at_us[row] - window_us, at_us[row] + window_us
        while first < len(other_user) and (
            other_place[first] < here or (other_place[first] == here and other_us[first] < from_us)
        ):
            first += 1
        stop = max(stop, first)
        while stop < len(other_user) and other_place[stop] == here and other_us[stop] <= to_us:
            stop += 1
        size = stop - first
        if size <= MOST_COMPANY + 2:  # Two windows hold at most two visits of one user.
            for other in range(first, stop):
                size -= other_user[other] == user[row]
        firsts[row], stops[row], sizes[row] = first, stop, size
    return firsts, stops, sizes


@kernel
def _fold(keys: Array, evidence: Array, order: Array, once: bool, entries: Array) -> int:
    """Write one entry for each key, and return their number. `once` keeps its best meeting."""
    length = 0
    for row in order:
        if length == 0 or entries[length - 1]["key"] != keys[row]:
            entry = entries[length]
            entry["key"], entry["count"], entry["evidence"] = keys[row], 1, evidence[row]
            length += 1
        elif once:
            entries[length - 1]["evidence"] = max(entries[length - 1]["evidence"], evidence[row])
        else:
            entries[length - 1]["count"] += 1
            entries[length - 1]["evidence"] += evidence[row]
    return length
