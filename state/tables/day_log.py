"""Rows filed by day, and bounded by age."""

from collections.abc import Mapping, Sequence
from typing import Any

from state.arrays import Array, distinct
from state.store import Changes, Entries, Wanted
from state.tables.base import Reach, Read, Table
from state.tables.rows import Columns, Rows, by_user


class DayLog(Table):
    """`Rows` for each day, as `log[day]`. Take them from the log each time you write to them.

    Open days and the last `hot_days` closed ones are in memory; while day d closes, that reaches
    back to d - `hot_days`. Older days stay in the store alone, up to an age of `keep_days`.
    """

    def __init__(
        self,
        name: str,
        columns: Columns,
        *,
        hot_days: int,
        keep_days: int = 0,
        user_columns: Sequence[str] = (),
        lookup: bool = False,
    ) -> None:
        super().__init__(name)
        self._columns = columns
        self._user_columns = user_columns
        self._lookup = lookup
        self._hot_days = hot_days
        self._keep_days = max(keep_days, hot_days)
        self._rows: dict[int, Rows] = {}
        self._stored: dict[int, int] = {}  # The length of each day in the store.
        self._touched: set[int] = set()
        self._dropped: set[int] = set()
        self._first_hot_day = 0

    def __contains__(self, day: int) -> bool:
        return day in self._rows

    def __getitem__(self, day: int) -> Rows:
        """Return the rows of an open or hot day, making them if there are none yet."""
        if day not in self._rows:
            assert day not in self._stored, f"day {day} of {self.name} is not in memory"
            self._rows[day] = self._new_rows(day)
        self._touched.add(day)
        return self._rows[day]

    def append(self, days: Array, **values: Array) -> None:
        """File each row under its day."""
        found = distinct(days).tolist()
        for day in found:
            rows = days == day if len(found) > 1 else slice(None)
            self[day].append(**{column: value[rows] for column, value in values.items()})

    def days(self) -> list[int]:
        """List the days in memory, oldest first."""
        return sorted(self._rows)

    def age(self, open_day: int, *, stored: bool) -> None:
        self._first_hot_day = open_day - self._hot_days
        first_kept = open_day - self._keep_days if stored else self._first_hot_day
        for day in [day for day in self._rows.keys() | self._stored if day < first_kept]:
            self._rows.pop(day, None)
            self._touched.discard(day)
            if self._stored.pop(day, None) is not None:
                self._dropped.add(day)

    def forget(self, users: Array) -> None:
        for day in self._rows:
            self[day].forget(users)

    def wanted(self, outline: Any, reach: Reach) -> Wanted:
        return {
            bucket: keys
            for day, length in outline["days"]
            if reach.history or day >= outline["first_hot_day"]
            for bucket, keys in self._new_rows(day).wanted(length, reach).items()
        }

    def load(self, outline: Any, found: Mapping[str, Entries]) -> None:
        self._first_hot_day = outline["first_hot_day"]
        self._stored = dict(outline["days"])
        self._load_days(found)

    def recall(self, read: Read) -> None:
        self._load_days(read({self._bucket(day): None for day in self._stored.keys() - self._rows}))

    def save(self, changes: Changes) -> Any:
        cooled = {day for day in self._rows if day < self._first_hot_day}
        for day in cooled:
            self._rows[day].lookup = False
        changes.drops += [self._bucket(day) for day in self._dropped]
        if self._lookup:
            changes.drops += [by_user(self._bucket(day)) for day in self._dropped | cooled]
        self._stored |= {day: self._rows[day].save(changes) for day in self._touched}
        self._dropped, self._touched = set(), set()
        self._rows = {day: rows for day, rows in self._rows.items() if day not in cooled}
        return {"first_hot_day": self._first_hot_day, "days": sorted(self._stored.items())}

    def _load_days(self, found: Mapping[str, Entries]) -> None:
        for day, length in self._stored.items():
            if self._bucket(day) in found or by_user(self._bucket(day)) in found:
                self._rows[day] = self._new_rows(day)
                self._rows[day].load(length, found)

    def _new_rows(self, day: int) -> Rows:
        return Rows(
            self._bucket(day), self._columns, user_columns=self._user_columns, lookup=self._lookup
        )

    def _bucket(self, day: int) -> str:
        return f"{self.name}:{day}"
