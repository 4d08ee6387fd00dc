"""Reading stored cells a day at a time, so that neither memory nor the store is taken up."""

from collections.abc import Mapping
from typing import Any

from operators.features.operator import CELL, CELLS_TABLE
from state.arrays import Array
from state.scope import Scope
from state.store import Store, Wanted
from state.tables import DayLog, Reach


class _OneDay(DayLog):
    def __init__(self, day: int) -> None:
        super().__init__(CELLS_TABLE, CELL, hot_days=0)
        self._day = day

    def wanted(self, outline: Any, reach: Reach) -> Wanted:
        return {self._bucket(self._day): None}


def stored_cells(store: Store, day: int) -> Mapping[str, Array]:
    """Return the columns of a day's cells as last committed. They are empty if it has none."""
    scope = Scope("daily")
    cells = scope.add(_OneDay(day))
    scope.load(store)
    return cells[day].columns()
