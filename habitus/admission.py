"""The events of files as a run would apply them, for analyses that run no operator of their own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from operators.base import Batch, Operator, Outputs, ReaderName
from operators.registry import MODELS
from stream.config import Config
from stream.decode.decoder import with_keys
from stream.engine.ledger import Tally
from stream.engine.reader import Reader
from stream.files.intake import Intake
from stream.files.runner import file_record


def blank_reader(
    name: ReaderName, config: Config, models: Sequence[str], **changes: Mapping[str, Any]
) -> Reader:
    """Make a reader of those `models` that are on. `changes` amend their tables of settings."""
    sections = config.settings.sections
    table = {key: value for key, value in config.table.items() if key not in sections}
    table |= {model: {**sections.get(model, {}), **changes.get(model, {})} for model in MODELS}
    operators = [model for model in models if model in config.engine.operators]
    return Reader(name, Config(table | {"operators": operators, "live_readers": 1}))


class _Tap(Operator):
    """Tells which rows came through the gate, given their numbers as values, and as whose."""

    name = "tap"

    def on_events(self, batch: Batch) -> Outputs:
        users = self.world.users.texts(batch.user)
        return {self.name: pl.DataFrame({"row": batch.value.astype(np.int64), "user": users})}


class Admission:
    """One pass of an intake through the engine's own gate."""

    def __init__(self, intake: Intake, config: Config, now_us: int) -> None:
        self._intake, self._now_us = intake, now_us
        self._reader = blank_reader("live", config, [])
        self._reader.operators[_Tap.name] = _Tap(self._reader.world)

    def events(self, stage: str) -> Iterator[pl.DataFrame]:
        """Yield the intake's windows without duplicates, and with linked ids as their users."""
        for frames in self._intake.others:
            self._admitted(frames)
        for window in self._intake.events(stage):
            numbers = pl.Series("value", np.arange(len(window), dtype=np.float64))
            if parts := self._admitted({"events": with_keys(window.with_columns(numbers))}):
                rows, users = pl.concat(parts)
                yield window[rows].with_columns(users)

    def tally(self) -> Tally:
        return self._reader.ledger.tally()

    def _admitted(self, frames: dict[str, pl.DataFrame]) -> list[pl.DataFrame]:
        return [rows for _, rows in self._reader.apply([file_record(self._now_us, frames)])]
