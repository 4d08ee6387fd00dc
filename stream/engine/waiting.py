"""The events that the gate is deciding on."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from operators.base import Batch
from operators.days import DAY_US, MINUTE_US, local_us, ts_text
from state.arrays import Array
from state.tables import Names
from stream.decode.decoder import EVENT_FIELDS
from stream.rejections import rejections


class Waiting:
    """The events of some records, as arrays. `rows` are rising indices of them."""

    def __init__(self, frames: Sequence[pl.DataFrame], timezone: str) -> None:
        self._frame = pl.concat(frames, rechunk=True) if frames else pl.DataFrame()
        self._arrays: dict[str, Array] = {}
        self._taken = 0
        self.ts_us = np.array(self._frame["ts_us"] if frames else [], np.int64)
        days, time_us = np.divmod(local_us(self.ts_us, timezone), DAY_US)
        self.day, self._minute = days.astype(np.int32), (time_us // MINUTE_US).astype(np.int16)
        self.leapt = np.zeros(len(self.ts_us), np.bool_)

    def take(self, end: int) -> Array:
        """Return the rows up to `end` that have not been taken yet."""
        rows, self._taken = np.arange(self._taken, end), end
        return rows

    def column(self, name: str) -> Array:
        if name not in self._arrays:
            values = self._frame[name].to_numpy()  # Only `value` has nulls, which become NaN.
            self._arrays[name] = (
                np.where(np.isnan(values), 0, values) if name == "value" else values
            )
        return self._arrays[name]

    def codes(self, name: str, rows: Array, names: Names, room: int | None = None) -> Array:
        """Intern a field. Only the texts that are new are read."""
        keys = self.column(f"{name}_key")[rows]
        return names.intern_keys(keys, lambda new: self._frame[name][rows[new]].to_list(), room)

    def _texts(self, name: str, rows: Array) -> pl.Series:
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:  # None has been rejected.
            return self._frame[name].slice(rows[0], len(rows))
        return self._frame[name].gather(rows)

    def batch(self, rows: Array, users: Array, types: Array, open_day: int) -> Batch:
        return Batch(
            user=users,
            type=types,
            ts_us=self.ts_us[rows],
            day=self.day[rows],
            minute=self._minute[rows],
            object_key=self.column("object_key")[rows],
            session_key=self.column("session_key")[rows],
            value=self.column("value")[rows],
            late=self.day[rows] < open_day,
            ahead=self.leapt[rows],
            object=self._texts("object", rows),
        )

    def rejections(self, rows: Array, reason: str) -> pl.DataFrame:
        """The journal does not keep the bytes of good events, so `raw` is the event as read."""
        events = self._frame[rows]
        read = events.with_columns(ts=ts_text(events["ts_us"])).select(EVENT_FIELDS)
        return rejections(events, pl.lit(reason), read.to_struct().struct.json_encode())
