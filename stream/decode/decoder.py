"""Checking parsed rows: each becomes a typed record or a rejection."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from operators.days import DAY_US, MINUTE_US, local_us
from stream.config import Config
from stream.decode.parsed import Fields, Parsed
from stream.decode.texts import as_text, rounded_ids, text_keys
from stream.decode.times import instants_us
from stream.rejections import rejections

EVENT_FIELDS = ("id", "user", "ts", "type", "object", "value", "session")
SIDE_USERS: dict[str, tuple[str, ...]] = {
    "friends": ("user", "friend"),
    "profiles": ("user",),
    "outcomes": ("user",),
    "context": (),
}
"""The side inputs, and their fields that name users."""

LONGEST_TEXT_BYTES = 4096
LARGEST_VALUE = 1e15
EARLIEST_US = 3652 * DAY_US  # 1980. Earlier stamps are unset clocks, or numbers in a wrong unit.
CLOCK_SKEW_US = 10 * MINUTE_US


class _Checks:
    """Reads fields from parsed rows, and notes the first thing wrong with each row."""

    def __init__(self, parsed: Parsed, fields: Fields) -> None:
        self._parsed = parsed
        self._fields = fields
        self.problems = dict(parsed.problems)

    def reject(self, rows: pl.Series, reason: str, quote: str | None = None) -> None:
        """Reject the marked rows. `quote` names a field to show in place of `{}` in the reason."""
        if not rows.any():
            return
        indices = rows.arg_true()
        shown = self.given(quote).gather(indices).cast(pl.String) if quote else indices
        for index, value in zip(indices, shown, strict=True):
            self.problems.setdefault(index, reason.format(repr(str(value)[:60])))

    def given(self, name: str) -> pl.Series:
        if name in self._parsed.columns:
            return self._parsed.columns[name]
        return pl.repeat(None, len(self._parsed.places), dtype=pl.String, eager=True)

    def text(self, name: str) -> pl.Series:
        given = self.given(name)
        if given.dtype.is_float():
            self.reject(rounded_ids(given), f"bad {name}: {{}} is a rounded number", name)
        text = as_text(given)
        self._require(name, text)
        too_long = text.str.len_bytes() > LONGEST_TEXT_BYTES
        self.reject(too_long, f"bad {name}: longer than {LONGEST_TEXT_BYTES} bytes")
        return text

    def converted(self, name: str, column: pl.Series, expected: str) -> pl.Series:
        """Pass on a field's converted column, in which null marks a blank or a failure."""
        given = self.given(name)
        if column.null_count() > given.null_count():
            given = as_text(given)
            self.reject(column.is_null() & given.is_not_null(), f"bad {name}: {expected}", name)
        self._require(name, given)
        return column

    def day(self, name: str, timezone: str) -> pl.Series:
        at_us = instants_us(self.given(name), timezone)
        at_us = at_us.set(~at_us.is_between(DAY_US, 100_000 * DAY_US), None)
        self.converted(name, at_us, "{} is not a date such as 2026-09-14")
        days = local_us(at_us.fill_null(0).to_numpy(), timezone) // DAY_US
        return pl.Series(days, dtype=pl.Int32).set(at_us.is_null(), None)

    def _require(self, name: str, column: pl.Series) -> None:
        if name in self._fields.required and column.has_nulls():
            self.reject(column.is_null(), f"missing {self._fields.columns[name]}")


@dataclass(frozen=True)
class Decoder:
    """Checks one kind of input, named `events` or after a side input."""

    name: str
    fields: Fields
    _read: Callable[[_Checks, int], dict[str, pl.Series]]

    def check(self, parsed: Parsed, arrival_us: int) -> dict[str, pl.DataFrame]:
        """Return the good rows under `name` and the bad under `rejected`, where there are any."""
        checks = _Checks(parsed, self.fields)
        rows = pl.DataFrame(self._read(checks, arrival_us)).hstack(parsed.places)
        frames = {self.name: rows}
        if bad := sorted(checks.problems):
            reasons = pl.Series([checks.problems[index] for index in bad])
            frames["rejected"] = rejections(rows[bad], pl.lit(reasons), pl.Series(parsed.raw(bad)))
            frames[self.name] = rows[np.delete(np.arange(len(rows)), bad)]
        return {name: frame for name, frame in frames.items() if len(frame)}


def events_decoder(config: Config, group: str | None = None) -> Decoder:
    """`group` names one more column, which is read as the text field `group`."""
    mapping, timezone = config.engine.input, config.settings.timezone

    def read(checks: _Checks, arrival_us: int) -> dict[str, pl.Series]:
        texts = {name: checks.text(name) for name in ("user", "type", "id", "object", "session")}
        texts |= {"group": checks.text("group")} if group else {}
        ts_us = checks.converted(
            "ts",
            instants_us(checks.given("ts"), timezone, mapping.ts_format),
            "{} is not ISO 8601 or an epoch number; set input.ts_format for other layouts",
        )
        units = "epoch numbers are seconds, milliseconds, microseconds or nanoseconds"
        checks.reject(ts_us < EARLIEST_US, f"bad ts: {{}} is before 1980 ({units})", "ts")
        checks.reject(ts_us > arrival_us + CLOCK_SKEW_US, "future ts: {} has not come yet", "ts")
        value = checks.converted("value", _numbers(checks.given("value")), "{} is not a number")
        checks.reject(  # In polars, NaN is larger than any number.
            value.abs() > LARGEST_VALUE,
            f"bad value: {{}} is not within ±{LARGEST_VALUE:g}",
            "value",
        )
        return {**texts, "ts_us": ts_us, "value": value}

    columns = {name: getattr(mapping, name) for name in EVENT_FIELDS}
    columns |= {"group": group} if group else {}
    hint = "; name yours under [input] in the settings"
    return Decoder("events", Fields(columns, ("user", "ts", "type"), ("ts", "value"), hint), read)


def side_decoders(config: Config) -> dict[str, Decoder]:
    timezone = config.settings.timezone

    def friends(checks: _Checks, arrival_us: int) -> dict[str, pl.Series]:
        user, friend = checks.text("user"), checks.text("friend")
        checks.reject(user == friend, "bad friend: the same as the user")
        return {"user": user, "friend": friend, "since": checks.day("since", timezone)}

    def profiles(checks: _Checks, arrival_us: int) -> dict[str, pl.Series]:
        user, as_of = checks.text("user"), checks.day("as_of", timezone)
        return {"user": user, "as_of": as_of, "attributes": checks.given("attributes")}

    def outcomes(checks: _Checks, arrival_us: int) -> dict[str, pl.Series]:
        user, term = checks.text("user"), checks.text("term")
        return {"user": user, "term": term, "attributes": checks.given("attributes")}

    def context(checks: _Checks, arrival_us: int) -> dict[str, pl.Series]:
        return {"day": checks.day("day", timezone), "attributes": checks.given("attributes")}

    return {
        name: Decoder(
            name, Fields({n: n for n in (*required, *optional)}, required, attributes=free), read
        )
        for name, required, optional, free, read in [
            ("friends", ("user", "friend"), ("since",), False, friends),
            ("profiles", ("user",), ("as_of",), True, profiles),
            ("outcomes", ("user", "term"), (), True, outcomes),
            ("context", ("day",), (), True, context),
        ]
    }


def with_keys(events: pl.DataFrame, *fields: str) -> pl.DataFrame:
    """Add the hashes of text fields, which is what the readers compare."""
    return events.hstack([pl.Series(f"{name}_key", text_keys(events[name])) for name in fields])


def _numbers(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        column = column.str.strip_chars()
    return column.cast(pl.Float64, strict=False)
