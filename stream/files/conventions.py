"""Learning a file's date order and decimal mark from those of its values that allow only one."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, get_args

import msgspec
import numpy as np
import polars as pl

from operators.days import DAY_US
from state.arrays import Array
from state.errors import InputError
from stream.decode.checks import EARLIEST_US, LATEST_US, Decoder
from stream.decode.numbers import TWO_READINGS, readings
from stream.decode.options import DateOrder
from stream.decode.parsed import Parsed
from stream.decode.times import NEEDS_ORDER, instants_us
from stream.files.sources import Piped, Source, read_chunks, source_name

_ODDS = 10  # A few mistyped values do not make a file ambiguous.
_ENOUGH_VALUES = 1000


class Conventions:
    """The decoder of one file, which is read ahead when a chunk needs a setting that is unset."""

    def __init__(self, source: Source | Piped, decoder: Decoder, now_us: int) -> None:
        self._source, self._decoder = source, decoder
        self._tried: set[str] = set()
        self.settled: dict[str, str] = {}
        """The settings that the file's values have decided."""
        self._latest_us = now_us + DAY_US if decoder.name == "events" else LATEST_US

    def decoder(self, parsed: Parsed) -> Decoder:
        """Return the decoder for a chunk. If a few values stay ambiguous, it rejects their rows."""
        spelling = self._decoder.spelling
        if spelling.date_order is None and spelling.ts_format is None:
            for dates in self._dates(parsed):
                unsure = dates.filter(dates.str.contains(NEEDS_ORDER))
                if len(unsure) and not self._settle("date_order") and 2 * len(unsure) > len(dates):
                    raise self._ambiguous(unsure[0], 'date_order to "dmy", "mdy" or "ymd"')
        if spelling.decimal is None and parsed.tabular:
            found = [text.filter(text.str.contains(TWO_READINGS)) for text in self._numbers(parsed)]
            if any(map(len, found)) and not self._settle("decimal"):
                # With nothing to speak against it, 1.234 has its plain reading.
                commas = [text for texts in found for text in texts if "," in text]
                if commas and (parsed.free or 2 * len(commas) > len(parsed.places)):
                    raise self._ambiguous(commas[0], 'decimal to "." or ","')
        return self._decoder

    def _settle(self, setting: str) -> bool:
        """Choose a setting's value, if the file leaves no doubt of it."""
        if setting in self._tried:
            return False
        self._tried.add(setting)
        (_, runner_up), (best, fewest) = self._failures(setting).most_common()[-2:]
        if settled := runner_up > _ODDS * fewest:
            self.settled[setting] = best
            spelling = msgspec.structs.replace(self._decoder.spelling, **self.settled)
            self._decoder = replace(self._decoder, spelling=spelling)
        return settled

    def _ambiguous(self, example: str, setting: str) -> InputError:
        return InputError(
            f"{source_name(self._source)} is ambiguous: {example!r} has two readings, and no other "
            f"value decides; set {self._decoder.fields.section}.{setting}"
        )

    def _failures(self, setting: str) -> Counter[str]:
        """Count, for each choice, the values that only other choices can read."""
        failures: Counter[str] = Counter()
        for parsed, _ in read_chunks(self._source, self._decoder.fields, self._decoder.spelling):
            for readable in self._readable(parsed, setting):
                by_any = np.logical_or.reduce([*readable.values()])
                failures.update({k: int((by_any & ~ok).sum()) for k, ok in readable.items()})
            if sum(count < _ENOUGH_VALUES for count in failures.values()) == 1:
                break
        return failures

    def _readable(self, parsed: Parsed, setting: str) -> Iterator[Mapping[Any, Array]]:
        if setting == "decimal":
            for text in self._numbers(parsed):
                yield {mark: read.is_not_null().to_numpy() for mark, read in readings(text).items()}
            return
        for dates in self._dates(parsed):
            dates = dates.str.extract(r"^\s*(\d+\D+\d+\D+\d+)").drop_nulls()
            distinct = dates.value_counts()
            days, counts = distinct.to_series(0), distinct.to_series(1).to_numpy()
            found = {o: instants_us(days, "UTC", order=o) for o in get_args(DateOrder)}
            valid = {o: (us >= EARLIEST_US) & (us <= self._latest_us) for o, us in found.items()}
            yield {order: np.repeat(ok, counts) for order, ok in valid.items()}

    def _dates(self, parsed: Parsed) -> list[pl.Series]:
        columns = (parsed.columns.get(name) for name in self._decoder.fields.times[:1])
        return [column for column in columns if column is not None and column.dtype == pl.String]

    def _numbers(self, parsed: Parsed) -> list[pl.Series]:
        """List the texts that are numbers with a mark, by column."""
        columns = [c for name, c in parsed.columns.items() if name in self._decoder.fields.numbers]
        columns += parsed.free.values() if isinstance(parsed.free, Mapping) else ()
        texts = (column for column in columns if column.dtype == pl.String)
        return [text.filter(text.str.contains(r"^\P{L}*\d[.,]\d\P{L}*$")) for text in texts]
