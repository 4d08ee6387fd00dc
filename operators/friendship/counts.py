"""Each pair's meetings over the horizon: a cache that follows from the stored visits."""

import numpy as np

from operators.base import Events, World
from operators.friendship.meetings import Meetings
from operators.friendship.options import Options
from operators.friendship.totals import NO_ENTRIES, Totals, behaviors_of
from operators.friendship.visits import NULL_SHIFT_DAYS, Visits
from state.arrays import Array, grown
from state.tables import Rows

MOST_NULL_MEETINGS = 3_000_000
"""A behaviour on course for more meetings in a horizon has its null counted for a sample."""


class Counts:
    """`real` and `null` totals over the horizon that ends with `last_day`.

    They are always the sum of `Meetings` over those days. A day that expires, or that a late event
    is about to change, is found again and subtracted.
    """

    def __init__(self, world: World, options: Options, visits: Visits) -> None:
        self._visits = visits
        self._users = world.users
        self._once_per_day = options.once_per_day
        self._horizon_days = options.horizon.days
        self._wants_null = options.threshold == "auto"
        self._samples = world.scope.add(Rows("friendship.samples", {"thinning": np.uint64}))
        self.last_day = 0
        self.real, self.null = Totals(), Totals()
        self._meeting_counts: Array = np.zeros(0, np.int64)

    @property
    def behaviors(self) -> int:
        """A bound on the behaviour codes."""
        return len(self._visits.behaviors)

    @property
    def thinning(self) -> Array:
        """For each behaviour: `null` holds the pairs of one user in 2 to this power."""
        self._samples.resize(self.behaviors)
        return self._samples["thinning"]

    def rebuild(self, last_day: int) -> None:
        self.last_day = last_day
        self.real, self.null = Totals(), Totals()
        self._meeting_counts = np.zeros(0, np.int64)
        for day in self._days():
            self._update(gained=self._meetings(day))

    def correct(self, late: Events) -> None:
        """Take counted events of closed days, as if they had come in time."""
        reach = self._visits.reach_days
        late_days = np.unique(late.day)
        refiled = np.unique(np.add.outer(late_days, range(reach + 1)))
        shifted = np.add.outer(late_days + NULL_SHIFT_DAYS, range(-reach, reach + 1))
        changed = np.union1d(refiled, shifted)
        changed = changed[
            (changed > self.last_day - self._horizon_days) & (changed <= self.last_day)
        ]
        for day in changed.tolist():
            self._update(lost=self._meetings(day))
        for day in refiled.tolist():
            self._visits.file(day, late[late.day == day])
        for day in changed.tolist():
            self._update(gained=self._meetings(day))

    def advance(self, events: Events) -> int:
        """Take the counted events of the next day. Return how many visits were in a crowd."""
        self.last_day += 1
        self._visits.file(self.last_day, events)
        today = self._meetings(self.last_day)
        self._update(gained=today, lost=self._meetings(self.last_day - self._horizon_days))
        if self._wants_null:
            self._resample()
        return today.crowded_visits if today else 0

    def _days(self) -> list[int]:
        return [day for day in self._visits.days() if day > self.last_day - self._horizon_days]

    def _meetings(self, day: int) -> Meetings | None:
        if not len(self._visits.on(day)["user"]):
            return None
        return Meetings(self._visits, day, once_per_day=self._once_per_day)

    def _update(self, gained: Meetings | None = None, lost: Meetings | None = None) -> None:
        """Add one day and subtract another, in one pass over the totals."""
        gains, losses = (day.real() if day else NO_ENTRIES for day in (gained, lost))
        self.real.add(gains, losses)
        if self._wants_null:
            self.null.add(self._null_of(gained), self._null_of(lost))
            counts = grown(self._meeting_counts, self.behaviors)[: self.behaviors]
            for entries, sign in (gains, 1), (losses, -1):
                counts += sign * np.bincount(behaviors_of(entries), minlength=len(counts))
            self._meeting_counts = counts

    def _null_of(self, meetings: Meetings | None) -> Array:
        return meetings.null(self._users.keys, self.thinning) if meetings else NO_ENTRIES

    def _resample(self) -> None:
        """Fit the samples to the meetings.

        A change means counting the null again, so look ahead to a full horizon, and let a sample
        grow back only well below the limit.
        """
        meetings_a_day = self._meeting_counts / max(len(self._days()), 1)
        loads = meetings_a_day * self._horizon_days / MOST_NULL_MEETINGS
        least = np.ceil(np.log2(np.maximum(loads, 1))).astype(np.uint64)
        most = np.ceil(np.log2(np.maximum(2 * loads, 1))).astype(np.uint64)
        thinning = np.clip(self.thinning, least, most)
        if (thinning != self.thinning).any():
            self.thinning[:] = thinning
            self.null = Totals()
            for day in self._days():
                self.null.add(self._null_of(self._meetings(day)), NO_ENTRIES)
