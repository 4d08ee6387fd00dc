"""Each event type's volume, against its usual level. It shows when one feed goes quiet."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from operators.base import Batch, Day, Operator, Outputs, World
from state.arrays import Array
from state.store import Changes
from state.tables import DayLog, Document
from state.tables.rows import Columns

_WEEKS = 4
_KEPT_DAYS = 7 * _WEEKS + 1
_HOURS = 24


class _Levels(msgspec.Struct):
    open_day: int = 0
    by_type: dict[str, dict[str, int | float]] = {}


class _Summary(Document[_Levels]):
    """Levels that are worked out for each commit, which comes far less often than a batch."""

    def __init__(self, levels: Callable[[], dict[str, dict[str, int | float]]]) -> None:
        super().__init__("volume.summary", _Levels())
        self._levels = levels

    def save(self, changes: Changes) -> Any:
        self.value.by_type = self._levels()
        return super().save(changes)


class Volume(Operator):
    """Counts events by day, type and hour.

    A day's usual level is the median of the same weekday in the four weeks before or, while there
    are not two of those, of the last seven days. Days with no events at all are left out.
    """

    name = "volume"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        columns: Columns = {"by_hour": (np.int64, _HOURS), "minutes": np.int64}
        self._counts = world.scope.add(DayLog("volume.counts", columns, hot_days=_KEPT_DAYS))
        self._summary = world.scope.add(_Summary(self._levels))

    def on_events(self, batch: Batch) -> Outputs:
        types, first_day = len(self.world.types), self._summary.value.open_day - _KEPT_DAYS
        cells = batch.type * _HOURS + batch.minute // 60
        for day in np.unique(batch.day[batch.day >= first_day]).tolist():
            rows, of_day = self._counts[day], batch.day == day
            rows.resize(types)
            counts = np.bincount(cells[of_day], minlength=types * _HOURS)
            rows["by_hour"][:] += counts.reshape(types, _HOURS)
            np.maximum.at(rows["minutes"], batch.type[of_day], batch.minute[of_day] + np.int64(1))
        return {}

    def on_day(self, day: Day, upstream: object) -> Outputs:
        self._summary.value.open_day = day.number + 1
        return {}

    def report(self) -> dict[str, Any]:
        """Give each type's levels as of the last commit.

        `today` is the open day, and `usual_by_now` its usual level at its newest event's time.
        `usual` is what `yesterday` is to be compared with. With no history, usual levels are 0.
        """
        by_type = self._summary.value.by_type
        return {"volume": by_type} if by_type else {}

    def _levels(self) -> dict[str, dict[str, int | float]]:
        counts = self._counts
        # Until a day closes, the busiest is the least likely to be a stray date.
        today = self._summary.value.open_day or max(
            counts.days(), key=lambda day: self._until(day).sum(), default=0
        )
        minutes = int(counts[today]["minutes"].max()) if today in counts else 0
        hour = min(minutes // 60, _HOURS - 1)
        before, after = self._usual(today)[:, hour : hour + 2].T
        figures = {
            "today": self._until(today)[:, -1].tolist(),
            "usual_by_now": (before + (after - before) * (minutes / 60 - hour)).round(1).tolist(),
            "yesterday": self._until(today - 1)[:, -1].tolist(),
            "usual": self._usual(today - 1)[:, -1].tolist(),
        }
        names = self.world.types.texts(np.arange(len(self.world.types)))
        rows = sorted(zip(names, *figures.values(), strict=True))
        return {name: dict(zip(figures, row, strict=True)) for name, *row in rows if any(row)}

    def _usual(self, day: int) -> Array:
        """Return what `_until` usually gives on such a day."""
        earlier = [d for d in self._counts.days() if day - 7 * _WEEKS <= d < day]
        alike = [d for d in earlier if (day - d) % 7 == 0]
        sample = [self._until(d) for d in (alike if len(alike) > 1 else earlier[-7:])]
        usual: Array = np.median(sample or [self._until(0)], axis=0)
        return usual

    def _until(self, day: int) -> Array:
        """Return each type's events on a day before each of the hours 0 to 24."""
        until = np.zeros((len(self.world.types), _HOURS + 1), np.int64)
        if day in self._counts:
            by_hour = self._counts[day]["by_hour"]
            until[: len(by_hour), 1:] = by_hour.cumsum(axis=1)
        return until
