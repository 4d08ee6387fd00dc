"""Keeps each user's days as sparse cells, and publishes them as vectors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from operators.base import RECORD, Batch, Day, Operator, Outputs, World, records
from operators.days import day_text
from operators.features.layout import DAY_MINUTES, VECTORS, Layout
from operators.settings import Behavior
from state.arrays import Array
from state.tables import DayLog, Rows

SCHEMA = {**RECORD, "day": pl.String, "behaviors": VECTORS}
CELLS_TABLE = "features.cells"
CELL = {
    "user": np.int32,
    "type": np.int16,
    "minute": np.int16,
    "count": np.int32,
    "sum": np.float64,
}


class Features(Operator):
    """A cell holds the count and the sum of one user's events of one type in one part of a day.

    The parts begin at every quarter-hour and configured slot, so each feature is a sum of cells.
    A record's version is its number of events, which a late event raises.
    """

    name = "features"
    emits = {"features": SCHEMA}

    def __init__(self, world: World) -> None:
        super().__init__(world)
        settings = world.settings
        self._cells = world.scope.add(
            DayLog(
                CELLS_TABLE,
                CELL,
                hot_days=settings.late_horizon.days,
                keep_days=settings.history.days,
                user_columns=("user",),
                lookup=True,
            )
        )
        self.types = world.scope.add(Rows("features.types", {"first_day": np.int32}, lookup=True))
        """A row for each type code."""
        self._layout: tuple[object, Layout] | None = None

        slots = {minute for b in settings.behaviors.values() for minute in b.slot_minutes}
        starts = np.array(sorted(slots.union(range(0, DAY_MINUTES, 15))))
        self._part_start = starts[np.searchsorted(starts, np.arange(DAY_MINUTES), "right") - 1]
        world.scope.settings["behaviors.*.slots (those not on a quarter-hour)"] = [
            f"{minute // 60:02}:{minute % 60:02}" for minute in sorted(slots) if minute % 15
        ]

    def on_events(self, batch: Batch) -> Outputs:
        known = len(self.types)
        self.types.resize(len(self.world.types))
        self.types["first_day"][known:] = np.iinfo(np.int32).max
        np.minimum.at(self.types["first_day"], batch.type, batch.day)
        self._cells.append(
            batch.day,
            user=batch.user,
            type=batch.type,
            minute=self._part_start[batch.minute],
            count=np.ones(len(batch), np.int32),
            sum=batch.value,
        )
        corrections = [
            self._records(day, batch.user[batch.day == day])
            for day in np.unique(batch.day[batch.late]).tolist()
        ]
        return {"features": pl.concat(corrections)} if corrections else {}

    def on_day(self, day: Day, upstream: Mapping[str, Rows]) -> Outputs:
        if not len(day.events):
            return {}
        _merge_cells(self._cells[day.number])
        return {"features": self._records(day.number)}

    def describe(self, user: int) -> dict[str, Any]:
        active = [day for day in self._cells.days() if user in self._cells[day]["user"]]
        return {
            "features": [
                self._records(day, np.array([user])).select("day", "behaviors").row(0, named=True)
                for day in active
            ]
        }

    def _records(self, day: int, only_users: Array | None = None) -> pl.DataFrame:
        cells = self._cells[day].columns()
        if only_users is not None:
            wanted = np.isin(cells["user"], only_users)
            cells = {column: values[wanted] for column, values in cells.items()}
        keys, row = np.unique(self.world.users.keys[cells["user"]], return_inverse=True)
        users = np.empty(len(keys), np.int32)
        users[row] = cells["user"]
        layout = self._layout_of(day)
        return records(
            SCHEMA,
            id=pl.format("{}/{}", "day", "user"),
            version=np.bincount(row, cells["count"]),
            user=self.world.users.texts(users),
            day=day_text(day),
            behaviors=layout.vectors(layout.matrix(row, len(users), cells)),
        )

    def _layout_of(self, day: int) -> Layout:
        """With no behaviours configured, each type seen by `day` is one."""
        types = self.world.types
        seen = np.flatnonzero(self.types["first_day"] <= day)
        key = (len(types), seen.tobytes())
        if self._layout is None or self._layout[0] != key:
            by_type = dict.fromkeys(types.texts(seen).sort(), Behavior())
            self._layout = key, Layout(self.world.settings.behaviors or by_type, types)
        return self._layout[1]


def _merge_cells(cells: Rows) -> None:
    """Leave one row for each cell, where events were appended one by one."""
    user, kind, minute = (cells[column].astype(np.int64) for column in ("user", "type", "minute"))
    keys, cell = np.unique(user << 32 | kind << 16 | minute, return_inverse=True)
    totals = {column: np.bincount(cell, cells[column]) for column in ("count", "sum")}
    cells.replace(user=keys >> 32, type=keys >> 16 & 0xFFFF, minute=keys & 0xFFFF, **totals)
