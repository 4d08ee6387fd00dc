"""Checking parsed rows: each becomes a typed record or a rejection."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from operators.days import DAY_US, MINUTE_US, local_us
from state.arrays import Array
from stream.decode.numbers import NO_NUMBER, TWO_READINGS, numbers
from stream.decode.options import Spelling
from stream.decode.parsed import Fields, Parsed, repeated
from stream.decode.texts import cell_errors, rounded_ids, tidied, tidy
from stream.decode.times import NEEDS_ORDER, UNREAD, instants_us
from stream.journal import PLACE
from stream.rejections import rejections

LONGEST_TEXT_BYTES = 4096
LARGEST_VALUE = 1e15
EARLIEST_US = 3652 * DAY_US  # 1980. Earlier stamps are unset clocks, or numbers in a wrong unit.
LATEST_US = 100_000 * DAY_US
CLOCK_SKEW_US = 10 * MINUTE_US

Frames = dict[str, pl.DataFrame]


class Checks:
    """Reads fields from parsed rows, and notes the first thing wrong with each row."""

    def __init__(self, parsed: Parsed, decoder: "Decoder", arrival_us: int) -> None:
        self.parsed = parsed
        self.rows = len(parsed.places)
        self.columns = dict(parsed.columns)
        """What the fields are read from. A mapping may put others in their place."""
        self.spelling = decoder.spelling
        self._decoder = decoder
        self._section = decoder.fields.section
        self._arrival_us = arrival_us
        self._problems = dict(parsed.problems)

    def given(self, name: str) -> pl.Series:
        return self.columns[name] if name in self.columns else repeated(None, self.rows)

    def reject(self, rows: pl.Series | Array, reason: str, quote: str | None = None) -> None:
        """Reject the marked rows. `quote` names a field to show in place of `{}` in the reason."""
        if not rows.any():
            return
        indices = pl.Series(rows).arg_true()
        shown = self.given(quote).gather(indices).cast(pl.String) if quote else indices
        for index, value in zip(indices, shown, strict=True):
            self._problems.setdefault(index, reason.replace("{}", repr(str(value)[:60]), 1))

    def require(self, name: str, column: pl.Series) -> None:
        if column.has_nulls():
            self.reject(column.is_null(), f"missing {self._decoder.fields.columns.get(name, name)}")

    def texts(self, *names: str) -> dict[str, pl.Series]:
        given = {name: self.given(name) for name in names}
        texts, longest_bytes = tidied(given)
        for name, column in given.items():
            if self.parsed.tabular and name in self.columns:
                reason = f"bad {name}: {{}} is a rounded number; save the column as text"
                self.reject(rounded_ids(column), reason, name)
                self.reject(cell_errors(texts[name]), f"bad {name}: {{}} is a failed formula", name)
            if longest_bytes > LONGEST_TEXT_BYTES:
                too_long = texts[name].str.len_bytes() > LONGEST_TEXT_BYTES
                self.reject(too_long, f"bad {name}: longer than {LONGEST_TEXT_BYTES} bytes")
        return texts

    def number(self, name: str) -> pl.Series:
        given = self.given(name)
        found = numbers(given, self.spelling.decimal)
        if found.null_count() > given.null_count():
            text = given.cast(pl.String)
            failed = found.is_null() & ~text.str.contains(NO_NUMBER)
            reason = f"ambiguous {name}: {{}} has two readings; set {self._section}.decimal"
            self.reject(failed & text.str.contains(TWO_READINGS), reason, name)
            self.reject(failed, f"bad {name}: {{}} is not a number", name)
        if found.null_count() < self.rows:  # In polars, NaN is larger than any number.
            reason = f"bad {name}: {{}} is not within ±{LARGEST_VALUE:g}"
            self.reject((found > LARGEST_VALUE) | (found < -LARGEST_VALUE), reason, name)
        return found

    def past_instant(self, name: str) -> Array:
        """Read a time that every row must have, in microseconds."""
        found = self._instants(name, required=True)
        self.reject(
            found > self._arrival_us + CLOCK_SKEW_US, f"future {name}: {{}} has not come yet", name
        )
        return found

    def day(self, name: str, *, required: bool = False) -> pl.Series:
        found = self._instants(name, required=required)
        self.reject(found > LATEST_US, f"bad {name}: {{}} is centuries away", name)
        return self.days(found)

    def days(self, instants_us: Array) -> pl.Series:
        known = (instants_us >= EARLIEST_US) & (instants_us <= LATEST_US)
        days = local_us(instants_us * known, self._decoder.timezone) // DAY_US
        return pl.Series(days, dtype=pl.Int32).set(pl.Series(~known), None)

    def frame(self, columns: Mapping[str, pl.Series], only: Array | None = None) -> pl.DataFrame:
        """Gather the rows that nothing was wrong with. Call this after the last check."""
        named = [column.alias(name) for name, column in columns.items()]
        rows = pl.DataFrame(named + self.parsed.places.get_columns())
        if only is None and not self._problems:
            return rows
        kept = np.ones(self.rows, np.bool_) if only is None else only.copy()
        kept[list(self._problems)] = False
        return rows.filter(kept)

    def rejected(self) -> Frames:
        if not (bad := sorted(self._problems)):
            return {}
        reasons = pl.lit(pl.Series([self._problems[index] for index in bad]))
        raw = pl.Series(self.parsed.raw(bad))
        return {"rejected": rejections(self.parsed.places[bad], reasons, raw)}

    def _instants(self, name: str, *, required: bool) -> Array:
        given, spelling = self.given(name), self.spelling
        timezone = spelling.timezone or self._decoder.timezone
        found = instants_us(given, timezone, spelling.ts_format, spelling.date_order)
        if not (found < EARLIEST_US).any():
            return found
        text = tidy(given)
        if required:
            self.require(name, text)
        failed = text.is_not_null() & pl.Series(found == UNREAD)
        if spelling.date_order is None and spelling.ts_format is None:
            reason = f"ambiguous {name}: {{}} needs {self._section}.date_order (dmy, mdy or ymd)"
            self.reject(failed & text.str.contains(NEEDS_ORDER), reason, name)
        expected = spelling.ts_format or f"a known date layout; set {self._section}.ts_format"
        self.reject(failed, f"bad {name}: {{}} does not fit {expected}", name)
        units = "epoch numbers are seconds, milliseconds, microseconds or nanoseconds"
        early = (found != UNREAD) & (found < EARLIEST_US)
        self.reject(early, f"bad {name}: {{}} is before 1980 ({units})", name)
        return found


@dataclass(frozen=True)
class Decoder:
    """Checks one kind of input, named `events` or after a side input, from one kind of source."""

    name: str
    fields: Fields
    spelling: Spelling
    timezone: str
    read: Callable[[Checks], Frames]
    native: "Decoder | None" = None
    """Checks the marked messages, unless this decoder reads the native form itself."""

    def check(self, parsed: Parsed, arrival_us: int) -> Frames:
        """Put each row in one frame: `name`, `identities` or `rejected`. None is empty."""
        frames = {}
        if len(parsed.places):
            checks = Checks(parsed, self, arrival_us)
            frames = {k: v for k, v in (self.read(checks) | checks.rejected()).items() if len(v)}
        if self.native and parsed.marked:
            for name, rows in self.native.check(parsed.marked, arrival_us).items():
                if name in frames:
                    rows = pl.concat([frames[name], rows]).sort(*PLACE, maintain_order=True)
                frames[name] = rows
        return frames
