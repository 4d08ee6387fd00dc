"""Holding events until their day is sealed."""

import numpy as np

from operators.base import Batch, Events, World
from state.tables import DayLog, Rows

_COLUMNS = {
    "user": np.int32,
    "type": np.int32,
    "ts_us": np.int64,
    "day": np.int32,
    "minute": np.int16,
    "object_key": np.uint64,
    "session_key": np.uint64,
    "value": np.float64,
}


class OpenDays:
    """Hands back each day's events in an order that does not depend on their arrival."""

    def __init__(self, world: World) -> None:
        self._users = world.users
        self._days = world.scope.add(
            DayLog("open.events", _COLUMNS, hot_days=0, user_columns=("user",))
        )
        self._late = world.scope.add(Rows("open.late", _COLUMNS, user_columns=("user",)))

    def add(self, batch: Batch) -> None:
        columns = {column: getattr(batch, column) for column in _COLUMNS}
        if batch.late.any():
            self._late.append(**{name: values[batch.late] for name, values in columns.items()})
            columns = {name: values[~batch.late] for name, values in columns.items()}
        self._days.append(columns["day"], **columns)

    def next_busy_day(self, first_day: int, default: int) -> int:
        """Return the first day from `first_day` on whose close has events to hand out."""
        if len(self._late):
            return first_day
        return min([day for day in self._days.days() if day >= first_day], default=default)

    def erase_object(self, key: int) -> None:
        for rows in (self._late, *(self._days[day] for day in self._days.days())):
            rows["object_key"][rows["object_key"] == key] = 0

    def before(self, day: int, hour: int) -> Events:
        """Return the events of an open day that came before an hour."""
        return self._in_order(self._days[day], hour)

    def seal(self, day: int) -> tuple[Events, Events]:
        """Return the day's events, and the late ones that came since the last close."""
        sealed = self._in_order(self._days[day]), self._in_order(self._late)
        self._late.resize(0)
        return sealed

    def _in_order(self, rows: Rows, before_hour: int = 24) -> Events:
        events, wanted = Events(**rows.columns()), np.flatnonzero(rows["minute"] < before_hour * 60)
        keys, ts_us = self._users.keys[events.user[wanted]], events.ts_us[wanted]
        # One sort of nearly ordered numbers costs far less than a sort by key and then by time.
        user_rank, time_rank = (np.unique(a, return_inverse=True)[1] for a in (keys, ts_us))
        return events[wanted[np.argsort(time_rank << 32 | user_rank, kind="stable")]]
