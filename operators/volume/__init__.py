"""Each event type's volume, against its usual level. It shows when one feed goes quiet."""

from typing import Any

import msgspec
import numpy as np

from operators.base import Batch, Day, Operator, Outputs, World
from state.arrays import Array
from state.tables import DayLog, Document
from state.tables.rows import Columns

_WEEKS = 4
_KEPT_DAYS = 7 * _WEEKS + 1
_HOURS = 24


class _Levels(msgspec.Struct):
    """What `report` says. Each list has an item for each type code."""

    open_day: int = 0
    types: list[str] = []
    figures: dict[str, list[int | float]] = {}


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
        self._levels = world.scope.add(Document("volume.levels", _Levels()))
        self._usual_by_day: dict[int, Array] = {}

    def restore(self) -> None:
        self._usual_by_day.clear()

    def on_events(self, batch: Batch) -> Outputs:
        levels, types = self._levels.value, len(self.world.types)
        if len(levels.types) < types:
            levels.types = self.world.types.texts(np.arange(types)).to_list()
            self.restore()
        elif batch.late.any():
            self.restore()
        cells = batch.type * _HOURS + batch.minute // 60
        for day in np.unique(batch.day[batch.day >= levels.open_day - _KEPT_DAYS]).tolist():
            rows, of_day = self._counts[day], batch.day == day
            rows.resize(types)
            rows["by_hour"][:] += np.bincount(cells[of_day], None, types * _HOURS).reshape(
                types, -1
            )
            np.maximum.at(rows["minutes"], batch.type[of_day], batch.minute[of_day] + np.int64(1))
        self._summarise()
        return {}

    def on_day(self, day: Day, upstream: object) -> Outputs:
        self._levels.value.open_day = day.number + 1
        self._usual_by_day.pop(day.number - 1, None)
        self._summarise()
        return {}

    def report(self) -> dict[str, Any]:
        """`today` is the open day, and `usual_by_now` its usual level at its newest event's time.

        `usual` is what `yesterday` is to be compared with. With no history, usual levels are 0.
        """
        levels = self._levels.value
        volume = {
            name: dict(zip(levels.figures, figures, strict=True))
            for name, *figures in sorted(zip(levels.types, *levels.figures.values(), strict=True))
            if any(figures)
        }
        return {"volume": volume} if volume else {}

    def _summarise(self) -> None:
        levels, counts = self._levels.value, self._counts
        # Until a day closes, the busiest is the least likely to be a stray date.
        today = levels.open_day or max(counts.days(), key=lambda d: self._until(d).sum(), default=0)
        minutes = int(counts[today]["minutes"].max()) if today in counts else 0
        hour = min(minutes // 60, _HOURS - 1)
        before, after = self._usual(today)[:, hour : hour + 2].T
        levels.figures = {
            "today": self._until(today)[:, -1].tolist(),
            "usual_by_now": (before + (after - before) * (minutes / 60 - hour)).round(1).tolist(),
            "yesterday": self._until(today - 1)[:, -1].tolist(),
            "usual": self._usual(today - 1)[:, -1].tolist(),
        }

    def _usual(self, day: int) -> Array:
        """Return what `_until` usually gives on such a day."""
        if day not in self._usual_by_day:
            earlier = [d for d in self._counts.days() if day - 7 * _WEEKS <= d < day]
            alike = [d for d in earlier if (day - d) % 7 == 0]
            sample = [self._until(d) for d in (alike if len(alike) > 1 else earlier[-7:])]
            usual = np.median(sample or [self._until(0)], axis=0)
            if not self._levels.value.open_day:  # The days before may still be filling.
                return usual
            self._usual_by_day[day] = usual
        return self._usual_by_day[day]

    def _until(self, day: int) -> Array:
        """Return each type's events on a day before each of the hours 0 to 24."""
        until = np.zeros((len(self._levels.value.types), _HOURS + 1), np.int64)
        if day in self._counts:
            by_hour = self._counts[day]["by_hour"]
            until[: len(by_hour), 1:] = by_hour.cumsum(axis=1)
        return until
