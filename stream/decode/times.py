"""Reading instants."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from operators.days import DAY_US, SECOND_US
from state.arrays import Array
from stream.decode.options import DateOrder

UNREAD = np.iinfo(np.int64).min
"""Stands for a blank, or a time that could not be read. It is numpy's `NaT`."""
NEEDS_ORDER = r"^\s*\d{1,2}[-/.] ?\d{1,2}[-/.] ?(?:\d{4}|\d\d)(?:\D|$)"
"""Dates that cannot be read without a `DateOrder`."""

_SERIAL_1970 = 25_569  # Spreadsheets count days from the end of 1899.
_YEAR_1000_US = -354_285 * DAY_US
_ZEROED = str.maketrans("123456789", "0" * 9)
_DATES = (
    (r"0000([-/.年] ?)00?([-/.月] ?)00?(日?)", r"%Y\1%m\2%d\3"),
    (r"00?([-/.] ?)00?([-/.] ?)0000", {"dmy": r"%d\1%m\2%Y", "mdy": r"%m\1%d\2%Y"}),
    (
        r"00?([-/.] ?)00?([-/.] ?)00",
        {"dmy": r"%d\1%m\2%y", "mdy": r"%m\1%d\2%y", "ymd": r"%y\1%m\2%d"},
    ),
    (r"00?([-/. ]+)[a-z]{3,9}([-/., ]+)0000", r"%d\1%B\2%Y"),
    (r"00?([-/. ]+)[a-z]{3,9}([-/., ]+)00", r"%d\1%B\2%y"),
    (r"[a-z]{3,9}(\.? )00?(,? )0000", r"%B\1%d\2%Y"),
    (r"0{8}", "%Y%m%d"),
)
"""The shape of a date, in which every digit is 0, and its `strptime` layout."""
_WEEKDAY = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*(,? )", re.IGNORECASE)
_TIME = re.compile(
    r"(?:(?P<gap>T|,? +|:)(?:0{6}|00?:00(?P<seconds>:00)?)(?P<fraction>\.0+)?(?P<half> ?[AP]M)?"
    r"(?P<utc> ?(?:Z|UTC|GMT))?(?P<offset> ?[+-]00(?::?00)?)?)?",
    re.IGNORECASE,
)


class _Layout(NamedTuple):
    strptime: str
    in_utc: bool = False


def instants_us(
    column: pl.Series, timezone: str, ts_format: str | None = None, order: DateOrder | None = None
) -> Array:
    """Read dates, times, texts and epoch numbers. A time without an offset is in `timezone`.

    Text is first tried as `ts_format`. How one value is read never depends on the others.
    """
    if column.dtype == pl.Date:
        column = column.cast(pl.Datetime("us"))
    if column.dtype == pl.Datetime:
        return _from_datetimes(column.dt.cast_time_unit("us"), timezone)
    if column.dtype.is_numeric() and ts_format is None:
        return _from_numbers(column, timezone)

    text = column.cast(pl.String)
    # Most sources keep to one layout, so the first value's is tried on all.
    first = (text[0] or "") if len(text) else ""
    likely = _Layout(ts_format) if ts_format else _layout(first[:64].translate(_ZEROED), order)
    found = _read(text, likely, timezone) if likely else np.full(len(text), UNREAD)
    left = np.flatnonzero(found == UNREAD)
    if len(left) > text.null_count():
        found[left] = _from_any_text(text.gather(left), timezone, ts_format, order)
    return found


def joined(date: pl.Series, time: pl.Series) -> pl.Series:
    """Put a date and a time of day together. Spreadsheets pad each with a dummy of the other."""
    day = date.cast(pl.String).str.strip_chars().str.replace(r"[ T]0?0:00(?::00(?:\.0+)?)?$", "")
    clock = time.cast(pl.String).str.strip_chars().str.replace(r"^(?:1899|1900|1970)-\S{5}[ T]", "")
    return (day + " " + clock).set(((day == "") | (clock == "")).fill_null(False), None)


def _from_any_text(
    text: pl.Series, timezone: str, ts_format: str | None, order: DateOrder | None
) -> Array:
    text = text.str.strip_chars()
    found = _read(text, _Layout(ts_format), timezone) if ts_format else np.full(len(text), UNREAD)
    found = np.where(found == UNREAD, _from_numbers(text, timezone), found)
    left = np.flatnonzero(found == UNREAD)
    text = text.gather(left).str.normalize("NFKC")
    shapes = text.str.head(64).str.replace_all("[1-9]", "0").drop_nulls().unique()
    for layout in sorted(filter(None, {_layout(shape, order) for shape in shapes})):
        found[left] = np.where(found[left] == UNREAD, _read(text, layout, timezone), found[left])
    return found


@lru_cache(1024)
def _layout(shape: str, order: DateOrder | None) -> _Layout | None:
    weekday = _WEEKDAY.match(shape)
    shape = shape[weekday.end() :] if weekday else shape
    for pattern, layouts in _DATES:
        date = re.match(pattern, shape, re.IGNORECASE)
        time = date and _TIME.fullmatch(shape, date.end())
        layout = layouts.get(order or "") if isinstance(layouts, dict) else str(layouts)
        if date and time and layout and not shape.isdigit():
            day = (f"%A{weekday[1]}" if weekday else "") + date.expand(layout)
            return _Layout(day + _time_layout(time), bool(time["utc"]))
    return None


def _time_layout(time: re.Match[str]) -> str:
    if not time["gap"]:
        return ""
    hour = "%I" if time["half"] else "%H"
    clock = f"{hour}:%M:%S" if time["seconds"] else f"{hour}:%M"
    parts = (
        time["gap"] + ("%H%M%S" if time[0].startswith("0" * 6, len(time["gap"])) else clock),
        time["fraction"] and "%.f",
        time["half"] and " %p",
        time["utc"],
        time["offset"] and "%#z",
    )
    return "".join(filter(None, parts))


def _read(text: pl.Series, layout: _Layout, timezone: str) -> Array:
    parsed = text.str.to_datetime(layout.strptime, time_unit="us", strict=False, cache=False)
    found = _from_datetimes(parsed, "UTC" if layout.in_utc or "%s" in layout.strptime else timezone)
    return np.where(found < _YEAR_1000_US, UNREAD, found)  # `%Y` also takes two digits.


def _from_numbers(column: pl.Series, timezone: str) -> Array:
    """The size tells the kind: from 1980 to 2100, no two kinds give the same number."""
    number = column.cast(pl.Float64, strict=False).to_numpy()
    size = np.abs(number)
    unit_us = np.select([size < 1e11, size < 1e14, size < 1e17], [SECOND_US, 1000, 1], 0.001)
    found = np.where(size < 1e20, np.rint(number * unit_us), UNREAD).astype(np.int64)
    if (serial := (number >= 36_526) & (number < 73_051)).any():  # The years 2000 to 2099.
        wall_s = np.rint((number[serial] - _SERIAL_1970) * 86_400).astype(np.int64)
        found[serial] = _localised(wall_s * SECOND_US, timezone)
    for layout, scale in (("%Y%m%d", 1e4), ("%Y%m%d%H%M%S", 1e10)):
        if (compact := (number >= 1980 * scale) & (number < 2100 * scale)).any():
            digits = pl.Series(number[compact].astype(np.int64)).cast(pl.String)
            found[compact] = _read(digits, _Layout(layout), timezone)
    return found


def _from_datetimes(column: pl.Series, timezone: str) -> Array:
    found = column.to_numpy(writable=True).view(np.int64)
    return found if getattr(column.dtype, "time_zone", None) else _localised(found, timezone)


def _localised(wall_us: Array, timezone: str) -> Array:
    """A repeated local time is its first instant; a skipped one has the offset before the skip."""
    if timezone == "UTC":
        return wall_us

    def instants(wall_us: Array) -> Array:
        wall = pl.Series(wall_us.view("datetime64[us]"))
        zoned = wall.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
        return _from_datetimes(zoned, timezone)

    wall_us = np.where((wall_us > _YEAR_1000_US) & (wall_us < 2**58), wall_us, UNREAD)
    found = instants(wall_us)
    if (skipped := (found == UNREAD) & (wall_us != UNREAD)).any():
        found[skipped] = instants(wall_us[skipped] - DAY_US) + DAY_US
    return found
