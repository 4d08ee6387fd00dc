"""The events that the gate is deciding on."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from operators.base import Batch
from operators.days import DAY_US, MINUTE_US, local_us, ts_text
from state.arrays import Array
from state.tables import Names
from stream.block import EventBlock
from stream.decode.decoder import EVENT_FIELDS
from stream.rejections import rejections


class Waiting:
    """The events of some records. `rows` are rising indices of them."""

    def __init__(self, blocks: Sequence[EventBlock], timezone: str) -> None:
        self._block = block = EventBlock.joined(blocks)
        self._taken = 0
        self.keys = {name: texts.keys() for name, texts in block.texts.items()}
        self.ts_us = np.array(block.numbers["ts_us"])
        wall_us = local_us(self.ts_us, timezone)
        days = wall_us // DAY_US
        self.day = days.astype(np.int32)
        self._minute = ((wall_us - days * DAY_US) // MINUTE_US).astype(np.int16)
        self.leapt = np.zeros(len(block), np.bool_)

    def take(self, end: int) -> Array:
        """Return the rows up to `end` that have not been taken yet."""
        rows, self._taken = np.arange(self._taken, end), end
        return rows

    def codes(self, name: str, rows: Array, names: Names, room: int | None = None) -> Array:
        """Intern a field. Only the texts that are new are read."""
        keys, texts = self.keys[name][_unbroken(rows)], self._block.texts[name]
        return names.intern_keys(keys, lambda new: texts[rows[new]].to_column().to_list(), room)

    def batch(self, rows: Array, users: Array, types: Array, open_day: int) -> Batch:
        taken = _unbroken(rows)
        values = self._block.numbers["value"][taken]
        return Batch(
            user=users,
            type=types,
            ts_us=self.ts_us[taken],
            day=self.day[taken],
            minute=self._minute[taken],
            object_key=self.keys["object"][taken],
            session_key=self.keys["session"][taken],
            value=np.where(np.isnan(values), 0, values),
            late=self.day[taken] < open_day,
            ahead=self.leapt[taken],
            packed_object=self._block.texts["object"][taken],
        )

    def rejections(self, rows: Array, reason: str) -> pl.DataFrame:
        """The journal does not keep the bytes of good events, so `raw` is the event as read."""
        events = self._block[rows].to_frame()
        read = events.with_columns(ts=ts_text(events["ts_us"])).select(EVENT_FIELDS)
        return rejections(events, pl.lit(reason), read.to_struct().struct.json_encode())


def _unbroken(rows: Array) -> Array | slice:
    """Where none has been rejected, columns need not be copied."""
    is_whole = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return slice(rows[0], rows[-1] + 1) if is_whole else rows
