"""Tells a feed that fell silent from users who stayed away."""

import numpy as np

from operators.base import Events
from operators.days import weekday
from state.arrays import Array, distinct
from state.scope import Scope
from state.tables import Rows

_HOURS = 24
_ANY_DAY = 7  # The profile after the seven weekdays'.
_DECAY = 0.7

_MIN_SHARE = 0.2
"""The part of a usual day's traffic that a silence must cover."""
_MIN_SURPRISE = 8.0
"""Minus the log of the chance of the silence: about one in 3,000."""
_MAX_SURPRISE_PER_HOUR = 3.0
"""A silence must span three busy hours, since one lump of events may merely have moved."""
_PACE_CAUTION = 5.0
"""Visitors added to those expected, so that a chance cluster of a few is no brisk pace."""


class OutageWatch:
    """Decayed profiles of the visitors in each hour: one for each weekday, and one for any day.

    A silence must be unusual by both. The weekday's profile knows that the library shuts early on
    Sundays; the other learns within days that it now does so all week. For that reason, outages
    are learnt from like any other day. Visitors are distinct users, so one bot counts for little.
    """

    def __init__(self, scope: Scope, owner: str) -> None:
        self.profiles = scope.add(
            Rows(f"{owner}.hours", {"visitors": (np.float64, _HOURS), "days": np.float64})
        )
        self.profiles.resize(_ANY_DAY + 1)

    def is_down(self, day: int, events: Events, hour: int) -> bool:
        """Tell whether the feed was down for all or much of the time before `hour`."""
        return self._is_outage(day, _visitors(events)[:hour])

    def observe(self, day: int, events: Events) -> bool:
        """Learn from a day, and tell whether its feed was down for all or much of it."""
        today, rows = _visitors(events), [weekday(day), _ANY_DAY]
        outage = self._is_outage(day, today)
        if today.any():
            self.profiles["visitors"][rows] = _DECAY * self.profiles["visitors"][rows] + today
            self.profiles["days"][rows] = _DECAY * self.profiles["days"][rows] + 1
        return outage

    def _is_outage(self, day: int, today: Array) -> bool:
        if not today.any():
            return True
        rows = [weekday(day), _ANY_DAY]
        days = self.profiles["days"][rows]
        if today.all() or not days.all():
            return False
        profiles = self.profiles["visitors"][rows, : len(today)] / days[:, None]
        silence = _worst_silence(today, profiles.sum(axis=0))
        return all(_is_unusual(silence, today, usual) for usual in profiles)


def _visitors(events: Events) -> Array:
    """Count the distinct users of each hour."""
    visits = distinct(events.user.astype(np.int64) * _HOURS + events.minute // 60)
    return np.bincount(visits % _HOURS, minlength=_HOURS)


def _worst_silence(today: Array, usual: Array) -> Array:
    """Mark the unbroken run of empty hours that usually has the most visitors."""
    empty = today == 0
    run = np.cumsum(~empty)
    silence: Array = empty & (run == np.bincount(run, usual * empty).argmax())
    return silence


def _is_unusual(silence: Array, today: Array, usual: Array) -> bool:
    """Judge a silence at the pace of the other hours, which may be slow or brisk.

    Visitors come in bursts, so an hour's count is taken as geometric and not Poisson: with a mean
    of m, the hour is empty with a chance of 1 / (1 + m).
    """
    pace = today.sum() / (usual[~silence].sum() + _PACE_CAUTION)
    surprise = np.log1p(pace * usual[silence]).clip(max=_MAX_SURPRISE_PER_HOUR).sum()
    return bool(surprise >= _MIN_SURPRISE and usual[silence].sum() >= _MIN_SHARE * usual.sum())
