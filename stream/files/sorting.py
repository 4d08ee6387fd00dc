"""Putting more events in time order than fit in memory."""

import os
from collections.abc import Iterator
from typing import IO, NamedTuple

import polars as pl

_RUN_ROWS = 262_144
_BLOCK_ROWS = 4096
_WINDOW_ROWS = 65_536


class _Block(NamedTuple):
    first_ts_us: int
    start: int
    size: int
    rows: int


class TimeSorter:
    """An external merge sort by `ts_us`, in which ties keep the order in which they were added.

    Each run of events is sorted and cut into blocks. Blocks come back in the order of their first
    event, so whatever is earlier than the next block's first event is complete. Memory holds one
    run, and later a block of each.
    """

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._blocks: list[_Block] = []
        self._run: list[pl.DataFrame] = []
        self._written = 0
        self.rows = 0

    def add(self, events: pl.DataFrame) -> None:
        self._run.append(events)
        self.rows += len(events)
        if self.rows - self._written >= _RUN_ROWS:
            self._write_run()

    def windows(self) -> Iterator[pl.DataFrame]:
        """Yield all events in order. Those of one instant are never in two windows."""
        self._write_run()
        blocks = sorted(self._blocks, reverse=True)
        left: list[pl.DataFrame] = []
        while blocks:
            # Reading at least as much as is left over keeps the cost of sorting it again linear.
            wanted = max(_WINDOW_ROWS, sum(map(len, left)))
            while blocks and wanted > 0:
                block = blocks.pop()
                self._scratch.seek(block.start)
                left.append(pl.read_ipc_stream(self._scratch.read(block.size)))
                wanted -= block.rows
            merged = _in_order(pl.concat(left))
            ready = merged["ts_us"].search_sorted(blocks[-1][0], "left") if blocks else len(merged)
            left = [merged[ready:]]
            if ready:
                yield merged[:ready].drop("order")

    def _write_run(self) -> None:
        if self.rows == self._written:
            return
        run = pl.concat(self._run).with_columns(order=pl.int_range(self._written, self.rows))
        self._run, self._written = [], self.rows
        start = self._scratch.seek(0, os.SEEK_END)
        for block in _in_order(run).iter_slices(_BLOCK_ROWS):
            stream = block.rechunk().write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
            size = self._scratch.write(stream.getbuffer())
            self._blocks.append(_Block(block["ts_us"][0], start, size, len(block)))
            start += size


def _in_order(events: pl.DataFrame) -> pl.DataFrame:
    if events["ts_us"].is_sorted() and events["order"].is_sorted():
        return events
    return events.sort("ts_us", "order")
