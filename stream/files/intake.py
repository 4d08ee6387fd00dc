"""All the input of one run, checked and in time order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO

import numpy as np
import polars as pl

from state.arrays import mix
from state.errors import InputError
from stream.config import Config
from stream.decode.decoder import Decoder, events_decoder, side_decoders, with_keys
from stream.decode.texts import text_keys
from stream.files.sorting import TimeSorter
from stream.files.sources import Source, read_chunks, source_name
from stream.rejections import count_reasons, sources

Progress = Callable[[str, float], None]
"""Told the name of a stage, and the share of it that is done."""

_FEW_ROWS = 100


class Intake:
    """Reads every source before anything is applied, so that a useless file changes nothing."""

    def __init__(
        self,
        events: Sequence[Source],
        side: Mapping[str, Source],
        config: Config,
        scratch: IO[bytes],
        arrival_us: int,
        progress: Progress,
        group: str | None = None,
    ) -> None:
        self._encoding = config.engine.input.encoding
        self._arrival_us = arrival_us
        self._progress = progress
        self._sorter = TimeSorter(scratch)
        self.others: list[dict[str, pl.DataFrame]] = []
        """Side records and rejections, in frames as a journal record holds them."""
        self.rows_read = 0

        decoders = side_decoders(config)
        for name, source in side.items():
            self.others += [{name: rows} for rows, _ in self._read(source, decoders[name])]
        for number, source in enumerate(events):
            for rows, share in self._read(source, events_decoder(config, group)):
                self._sorter.add(rows.with_columns(file=pl.lit(number, pl.Int32)))
                progress("Reading", (number + share) / len(events))

    def events(self, stage: str) -> Iterator[pl.DataFrame]:
        """Yield the events in time order, each with an id, and with its object and session keys."""
        done = 0
        for window in self._sorter.windows():
            yield _with_ids(with_keys(window, "object", "session")).drop("file")
            done += len(window)
            self._progress(stage, done / self._sorter.rows)

    def _read(self, source: Source, decoder: Decoder) -> Iterator[tuple[pl.DataFrame, float]]:
        total, rejected = 0, []
        for parsed, share in read_chunks(source, decoder.fields, self._encoding):
            frames = decoder.check(parsed, self._arrival_us)
            total += len(parsed.places)
            if "rejected" in frames:
                rejected.append(frames["rejected"])
            if decoder.name in frames:
                yield frames[decoder.name], share
        bad = sum(map(len, rejected))
        if bad and (bad == total or (total >= _FEW_ROWS and 2 * bad > total)):
            raise InputError(_mostly_rejected(source_name(source), pl.concat(rejected), total))
        self.rows_read += total
        self.others += [{"rejected": rows} for rows in rejected]


def _mostly_rejected(name: str, rejected: pl.DataFrame, total: int) -> str:
    kind, _ = count_reasons(rejected).most_common(1)[0]
    example = rejected.filter(pl.col("reason").str.starts_with(kind)).head(1)
    return (
        f"{len(rejected):,} of the {total:,} rows of {name} cannot be used, so none was. "
        f"{sources(example)[0]}, for one: {example['reason'][0]}"
    )


def _with_ids(events: pl.DataFrame) -> pl.DataFrame:
    """Give a row without an id one made of its content and its occurrence number in its file.

    Stored state remembers these ids, so they must be the same in every release.
    """
    if not events["id"].has_nulls():
        return events
    content = text_keys(events["type"])
    for column in ("ts_us", "object_key", "session_key", "value"):
        content = mix(content, np.array(events[column].fill_null(0)).view(np.uint64))
    row = pl.struct("file", "user", "content", pl.col("id").is_null()).hash()
    marked = events.with_columns(content=content).with_columns(row=row)
    made = pl.format("{}-{}", "content", pl.col("row").cum_count().over("row"))
    return marked.with_columns(pl.col("id").fill_null(made)).drop("content", "row")
