"""Who was where and when.

A *stay* is a run of one user's events at one place on one day, with no gap longer than the window.
It is a *visit* unless it carries on a stay of an earlier day. Visits are kept for the horizon.
Stays are kept while their day can take a late event, which may join two of them.
"""

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from operators.base import Events, World
from operators.days import HOUR_US
from operators.friendship.options import Options
from state.arrays import Array, kernel, mix
from state.tables import DayLog, Names

logger = logging.getLogger(__name__)

NULL_SHIFT_DAYS = 7
MOST_STAYS_A_DAY = 1000
"""Of one user. It keeps a crawler from filling the log."""
BEHAVIOR_BITS = 13
"""Room for a behaviour for each event type that the engine accepts."""

Stays = dict[str, Array]
"""Columns, ordered by place, then by start, then by user key."""

_VISIT = {"user": np.int32, "behavior": np.int16, "place": np.uint64, "start_us": np.int64}
_STAY = {**_VISIT, "end_us": np.int64, "is_visit": np.bool_}
_NO_STAYS: Stays = {column: np.zeros(0, dtype) for column, dtype in _STAY.items()}
_NO_VISITS: Stays = {column: _NO_STAYS[column] for column in _VISIT}
_IGNORED = -1
_CLOCK_CHANGE_US = 2 * HOUR_US
_SHORTEST_DAY_US = 24 * HOUR_US - _CLOCK_CHANGE_US


def _take(stays: Stays, rows: Array) -> Stays:
    return {column: values[rows] for column, values in stays.items()}


class Visits:
    """The visits and stays of each closed day."""

    def __init__(self, world: World, options: Options) -> None:
        self._world = world
        self._types = options.types
        self.window_us = options.window.us
        self.reach_days = -(-(2 * self.window_us + _CLOCK_CHANGE_US) // _SHORTEST_DAY_US)
        """How many days away an event can still change who meets whom."""
        self.behaviors = world.scope.add(Names("friendship.behaviors"))
        late_days = world.settings.late_horizon.days + self.reach_days + 1
        counted_days = options.horizon.days + NULL_SHIFT_DAYS + self.reach_days + 1
        self._stays = world.scope.add(
            DayLog("friendship.stays", _STAY, hot_days=late_days, user_columns=["user"])
        )
        self._visits = world.scope.add(
            DayLog("friendship.visits", _VISIT, hot_days=counted_days, user_columns=["user"])
        )
        self._behavior_of_type: Array = np.zeros(0, np.int16)
        self._known_lengths: dict[int, int] = {}

    def restore(self) -> bool:
        """Tell whether any visits have been loaded or removed since they were last known."""
        self._behavior_of_type = np.zeros(0, np.int16)
        known = self._known_lengths
        self._known_lengths = {day: len(self._visits[day]) for day in self.days()}
        return not self._known_lengths.items() <= known.items()

    def days(self) -> list[int]:
        """List the days that have been filed, oldest first."""
        return self._visits.days()

    def on(self, day: int) -> Stays:
        """Return a day's visits."""
        return self._visits[day].columns() if day in self._visits else _NO_VISITS

    def between(self, first_us: int, last_us: int, days: Iterable[int]) -> Stays:
        """Return the visits of `days`, given oldest first, from one instant up to another."""
        visits = _joined([self.on(day) for day in days])
        rows = np.flatnonzero((visits["start_us"] >= first_us) & (visits["start_us"] <= last_us))
        return _take(visits, rows[visits["place"][rows].argsort(kind="stable")])

    def counted(self, events: Events) -> Events:
        """Return the events that put a user at a place."""
        self._learn_types()
        counts = self._behavior_of_type[events.type] != _IGNORED
        return events[counts & (events.object_key != 0) if self._types is None else counts]

    def file(self, day: int, events: Events) -> None:
        """Add a day's `counted` events, and decide anew which of its stays are visits."""
        own = _joined([self._stays_on(day), self._as_stays(events)])
        if not len(own["user"]):
            return
        first_us = own["start_us"].min()
        earlier = [
            _take(stays, stays["end_us"] >= first_us - self.window_us)
            for stays in map(self._stays_on, range(day - self.reach_days, day))
        ]
        rows = _joined([*earlier, own])
        is_own = np.arange(len(rows["user"])) >= len(rows["user"]) - len(own["user"])
        # Events come with their ties in order. Only joining them to filed stays upsets that.
        ties = [self._world.users.keys[rows["user"]]] if day in self._stays else []
        order = np.lexsort((*ties, rows["start_us"], rows["place"]))
        rows = _take(rows, order)
        opens_stay = np.zeros(len(order), np.bool_)
        _chain(
            rows["user"],
            rows["place"],
            rows["start_us"],
            rows["end_us"],
            rows["is_visit"],
            is_own[order],
            self.window_us,
            np.full(len(self._world.users), -1, np.int32),
            opens_stay,
        )
        stays = _within_limit(_take(rows, opens_stay))
        self._stays[day].replace(**stays)
        self._visits[day].replace(**{name: stays[name][stays["is_visit"]] for name in _VISIT})
        self._known_lengths[day] = len(self._visits[day])

    def erase_object(self, key: int) -> None:
        """Drop the stays at the object with this hash, in every behaviour."""
        places = mix(self.behaviors.keys, np.uint64(key))
        for log in self._stays, self._visits:
            for day in log.days():
                log[day].keep(~np.isin(log[day]["place"], places))

    def _stays_on(self, day: int) -> Stays:
        return self._stays[day].columns() if day in self._stays else _NO_STAYS

    def _as_stays(self, events: Events) -> Stays:
        behavior = self._behavior_of_type[events.type]
        # The complement keeps a type's own place apart from an object of the same name.
        spot = np.where(events.object_key, events.object_key, ~self._world.types.keys[events.type])
        return {
            "user": events.user,
            "behavior": behavior,
            "place": mix(self.behaviors.keys[behavior], spot),
            "start_us": events.ts_us,
            "end_us": events.ts_us,
            "is_visit": np.ones(len(events), np.bool_),
        }

    def _learn_types(self) -> None:
        """Find the behaviour of each type that is new."""
        known, types = len(self._behavior_of_type), self._world.types
        if known == len(types):
            return
        configured = self._world.settings.behavior_types()
        named = {kind: name for name, kinds in reversed(configured.items()) for kind in kinds}
        codes = [
            self.behaviors.intern([named.get(kind, kind)])[0]
            if kind is not None and (self._types is None or kind in self._types)
            else _IGNORED
            for kind in types.texts(np.arange(known, len(types)))
        ]
        self._behavior_of_type = np.append(self._behavior_of_type, np.array(codes, np.int16))
        assert len(self.behaviors) <= 1 << BEHAVIOR_BITS, "too many behaviours for a pair's key"


def _joined(parts: Sequence[Stays]) -> Stays:
    return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}


def _within_limit(stays: Stays) -> Stays:
    """Keep each user's first `MOST_STAYS_A_DAY` stays."""
    if np.bincount(stays["user"]).max() <= MOST_STAYS_A_DAY:
        return stays
    order = np.lexsort((stays["start_us"], stays["user"]))
    users = stays["user"][order]
    is_kept = np.arange(len(users)) - np.searchsorted(users, users) < MOST_STAYS_A_DAY
    logger.warning(
        "friendship ignores %d visits beyond a user's first %d of the day",
        np.count_nonzero(~is_kept),
        MOST_STAYS_A_DAY,
    )
    return _take(stays, np.sort(order[is_kept]))


@kernel
def _chain(
    user: Array,
    place: Array,
    start_us: Array,
    end_us: Array,
    is_visit: Array,
    is_own: Array,
    window_us: int,
    latest_row: Array,
    opens_stay: Array,
) -> None:
    """Mark the rows that open a stay of their own day, and set their `end_us` and `is_visit`.

    Rows that are not `is_own` belong to earlier days. `latest_row` is -1 for every user.
    """
    for row in range(len(user)):
        last = latest_row[user[row]]
        carries_on = (
            last >= 0 and place[last] == place[row] and start_us[row] <= end_us[last] + window_us
        )
        if carries_on and is_own[last]:
            end_us[last] = max(end_us[last], end_us[row])
        else:
            latest_row[user[row]] = row
            opens_stay[row] = is_own[row]
            is_visit[row] = not carries_on
