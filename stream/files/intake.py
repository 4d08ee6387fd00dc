"""All the input of one run, checked and in time order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
import polars as pl

from state.arrays import mix
from state.errors import InputError
from stream.config import Config
from stream.decode.decoder import Decoder, events_decoder, side_decoders
from stream.decode.texts import text_keys
from stream.files.conventions import Conventions
from stream.files.outputs import LOCK_FILE
from stream.files.sorting import TimeSorter
from stream.files.sources import Source, files_in, read_chunks, rereadable, source_name
from stream.rejections import count_reasons, sources

Progress = Callable[[str, float], None]
"""Told the name of a stage, and the share of it that is done."""

_FEW_ROWS = 100
_HOPELESS_ROWS = 200_000  # If so many have all been rejected, the rest is not worth waiting for.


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
        self._arrival_us = arrival_us
        self._progress = progress
        self._sorter = TimeSorter(scratch)
        self.others: list[dict[str, pl.DataFrame]] = []
        """Side records, identities and rejections, in frames as a journal record holds them."""
        self.rows_read = 0

        decoders = side_decoders(config)
        for name, given in side.items():
            for source in files_in(given):
                self.others += [{name: rows} for rows, _ in self._read(source, decoders[name])]
        layouts = (config.engine.input, *config.engine.input.layouts())
        not_events = [Path(layout.cards.file) for layout in layouts if layout.cards]
        not_events += [source for source in side.values() if isinstance(source, Path)]
        not_events += _earlier_outputs(events, config.outputs)
        files = [source for given in events for source in files_in(given, not_events)]
        for number, source in enumerate(files):
            decoder = events_decoder(config, source_name(source), group)
            for rows, share in self._read(source, decoder):
                self._sorter.add(rows.with_columns(file=pl.lit(number, pl.Int32)))
                progress("Reading", (number + share) / len(files))

    def events(self, stage: str) -> Iterator[pl.DataFrame]:
        """Yield the events in time order, each with an id."""
        done = 0
        for window in self._sorter.windows():
            yield _with_ids(window).drop("file")
            done += len(window)
            self._progress(stage, done / self._sorter.rows)

    def _read(self, given: Source, decoder: Decoder) -> Iterator[tuple[pl.DataFrame, float]]:
        total, rejected = 0, []
        with rereadable(given) as source:
            conventions = Conventions(source, decoder, self._arrival_us)
            for parsed, share in read_chunks(source, decoder.fields, decoder.spelling):
                total += len(parsed.places)
                for name, rows in (
                    conventions.decoder(parsed).check(parsed, self._arrival_us).items()
                ):
                    if name == decoder.name:
                        yield rows, share
                    elif name == "rejected":
                        rejected.append(rows)
                    else:
                        self.others.append({name: rows})
                if sum(map(len, rejected)) == total >= _HOPELESS_ROWS:
                    break
        bad = sum(map(len, rejected))
        if bad and (bad == total or (total >= _FEW_ROWS and 2 * bad > total)):
            raise InputError(
                f"{bad:,} of the {total:,} rows read from {source_name(source)} cannot be used, "
                f"so none was. {_commonest(pl.concat(rejected), decoder)}"
            )
        self.rows_read += total
        self.others += [{"rejected": rows} for rows in rejected]


def _commonest(rejected: pl.DataFrame, decoder: Decoder) -> str:
    """Give an example of the commonest reason."""
    kind, _ = count_reasons(rejected).most_common(1)[0]
    example = rejected.filter(pl.col("reason").str.starts_with(kind)).head(1)
    text = f"{sources(example)[0]}, for one: {example['reason'][0]}"
    if kind.startswith(("missing", "anonymous")):
        with suppress(ValueError, RecursionError):
            keys = msgspec.json.decode(example["raw"][0], type=dict[str, msgspec.Raw])
            text += f"; {decoder.fields.advice([*keys])}"
    return text


def _with_ids(events: pl.DataFrame) -> pl.DataFrame:
    """Give a row without an id one made of its content and its occurrence number in its file.

    Stored state remembers these ids, so they must be the same in every release.
    """
    if not events["id"].has_nulls():
        return events
    content = text_keys(events["type"])
    for column in (events[name] for name in ("ts_us", "object", "session", "value")):
        is_text = column.dtype == pl.String
        bits = text_keys(column) if is_text else np.array(column.fill_null(0)).view(np.uint64)
        content = mix(content, bits)
    row = pl.struct("file", "user", "content", pl.col("id").is_null()).hash()
    marked = events.with_columns(content=content).with_columns(row=row)
    made = pl.format("{}-{}", "content", pl.col("row").cum_count().over("row"))
    return marked.with_columns(pl.col("id").fill_null(made)).drop("content", "row")


def _earlier_outputs(sources: Sequence[Source], names: Sequence[str]) -> list[Path]:
    """List what runs may have written under the folders among the sources."""
    folders = (source for source in sources if isinstance(source, Path) and source.is_dir())
    locks = (lock for folder in folders for lock in folder.rglob(LOCK_FILE))
    return [path for lock in locks for path in lock.parent.iterdir() if path.stem in names]
