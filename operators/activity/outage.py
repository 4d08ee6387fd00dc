"""Tells a feed that fell silent from users who stayed away."""

import numpy as np

from operators.activity.observation import Roster
from operators.base import Events
from operators.days import weekday
from state.arrays import Array
from state.scope import Scope
from state.tables import Rows

_HOURS = 24
_ANY_DAY = 7  # The profile after the seven weekdays'.
_DECAY = 0.7

_MIN_SHARE = 0.2
"""The part of a usual day's traffic that a silence must cover."""
_MAX_VOLUME = 0.9
"""The day must be short of traffic too, or its events have merely moved to other hours."""
_MIN_MISSED, _MAX_MISSED_PER_HOUR = 20.0, 7.0
"""The visitors that the silence must have missed. The cap makes it span three busy hours."""


class OutageWatch:
    """Decayed profiles of the visitors in each hour: one for each weekday, and one for any day.

    A silence must be unusual by both. The weekday's profile knows that the library shuts early on
    Sundays; the other learns within days that it now does so all week. For that reason, outages
    are learnt from like any other day. Visitors are distinct users, so one bot counts for little.
    """

    def __init__(self, scope: Scope) -> None:
        self.profiles = scope.add(
            Rows("activity.hours", {"visitors": (np.float64, _HOURS), "days": np.float64})
        )
        self.profiles.resize(_ANY_DAY + 1)

    def observe(self, day: int, roster: Roster, events: Events) -> bool:
        """Learn from a day, and tell whether its feed was down for all or much of it."""
        if not len(events):
            return True
        present = np.zeros((_HOURS, len(roster)), np.bool_)
        present[events.minute // 60, roster.place[events.user]] = True
        today = present.sum(axis=1)

        rows = [weekday(day), _ANY_DAY]
        visitors, days = self.profiles["visitors"][rows], self.profiles["days"][rows]
        self.profiles["visitors"][rows] = _DECAY * visitors + today
        self.profiles["days"][rows] = _DECAY * days + 1
        if not days.all():
            return False
        on_weekday, lately = visitors / days[:, None]
        if today.sum() > _MAX_VOLUME * on_weekday.sum():
            return False
        silence = _worst_silence(today, on_weekday)
        return all(_is_unusual(silence, today, usual) for usual in (on_weekday, lately))


def _worst_silence(today: Array, usual: Array) -> Array:
    """Mark the unbroken run of empty hours that usually has the most visitors."""
    empty = today == 0
    run = np.cumsum(~empty)
    silence: Array = empty & (run == np.bincount(run, usual * empty).argmax())
    return silence


def _is_unusual(silence: Array, today: Array, usual: Array) -> bool:
    # If the other hours were slow as well, fewer visitors were to be expected in these.
    pace = today.sum() / max(usual[~silence].sum(), today.sum())
    missed = np.minimum(pace * usual[silence], _MAX_MISSED_PER_HOUR).sum()
    return bool(missed >= _MIN_MISSED and usual[silence].sum() >= _MIN_SHARE * usual.sum())
