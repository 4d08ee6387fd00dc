"""The events of files as a run would apply them, for analyses that run no operator of their own."""

import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from operators.base import Batch, Operator, Outputs, ReaderName
from operators.registry import MODELS
from stream.config import Config
from stream.engine.ledger import Tally
from stream.engine.reader import Reader
from stream.files.intake import Intake, Progress
from stream.files.runner import file_record
from stream.files.sources import Source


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
    """Sorted input, which can be passed through the engine's own gate any number of times."""

    tally: Tally
    """What became of the rows in the last whole pass."""

    def __init__(self, intake: Intake, config: Config, now_us: int) -> None:
        self._intake, self._config, self._now_us = intake, config, now_us

    def frames(self, name: str) -> list[pl.DataFrame]:
        """Return the rows of one kind that are no events, such as `identities`."""
        return [frames[name] for frames in self._intake.others if name in frames]

    def events(self, stage: str) -> Iterator[pl.DataFrame]:
        """Yield events in time order, without duplicates, and with linked ids as their users."""
        reader = blank_reader("live", self._config, [])
        reader.operators[_Tap.name] = _Tap(reader.world)

        def admit(frames: dict[str, pl.DataFrame]) -> list[pl.DataFrame]:
            return [rows for _, rows in reader.apply([file_record(self._now_us, frames)])]

        for frames in self._intake.others:
            admit(frames)
        for window in self._intake.events(stage):
            numbers = pl.Series("value", np.arange(len(window), dtype=np.float64))
            if parts := admit({"events": window.with_columns(numbers)}):
                rows, users = pl.concat(parts)
                yield window[rows].with_columns(users)
        self.tally = reader.ledger.tally()


@contextmanager
def admitting(
    sources: Sequence[Source],
    config: Config,
    progress: Progress = lambda stage, share: None,
    *,
    friends: Source | None = None,
    group: str | None = None,
) -> Iterator[Admission]:
    """Read and sort the sources on disk. `group` names a further column to keep, as `group`."""
    now_us, side = time.time_ns() // 1000, {} if friends is None else {"friends": friends}
    with tempfile.TemporaryFile() as scratch:
        intake = Intake(sources, side, config, scratch, now_us, progress, group)
        yield Admission(intake, config, now_us)
