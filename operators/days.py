"""Event time. Instants are microseconds since 1970 in UTC; days are local dates, counted alike."""

from datetime import date, timedelta
from functools import lru_cache

import numpy as np
import polars as pl

from state.arrays import Array

SECOND_US = 1_000_000
MINUTE_US = 60 * SECOND_US
HOUR_US = 60 * MINUTE_US
DAY_US = 24 * HOUR_US
_FEW_DAYS, _BLOCK_DAYS = 32, 256
_EPOCH = date(1970, 1, 1)


def local_us(ts_us: Array, timezone: str) -> Array:
    """Return what the zone's clocks showed at each instant, in microseconds since 1970."""
    if not len(ts_us):
        return ts_us
    first_day, last_day = int(ts_us.min()) // DAY_US, int(ts_us.max()) // DAY_US + 1
    if last_day - first_day <= _FEW_DAYS:  # Usually the offset is the same throughout.
        offsets_us = {_offset_us(day, timezone) for day in range(first_day, last_day + 1)}
        if len(offsets_us) == 1:
            return ts_us + offsets_us.pop()
    return _convert(ts_us, timezone)


def _offset_us(day: int, timezone: str) -> int:
    """Return the zone's offset at the start of a day of UTC."""
    block, place = divmod(day, _BLOCK_DAYS)
    return _block_offsets_us(block, timezone)[place]


@lru_cache(64)
def _block_offsets_us(block: int, timezone: str) -> list[int]:
    starts_us = (block * _BLOCK_DAYS + np.arange(_BLOCK_DAYS)) * DAY_US
    return list(map(int, _convert(starts_us, timezone) - starts_us))


def _convert(ts_us: Array, timezone: str) -> Array:
    zoned = pl.Series(ts_us, dtype=pl.Int64).cast(pl.Datetime("us", timezone))
    return np.array(zoned.dt.replace_time_zone(None).to_physical())


def day_number(day: date) -> int:
    return (day - _EPOCH).days


def day_text(day: int) -> str:
    """Spell a day as records do: `YYYY-MM-DD`."""
    return (_EPOCH + timedelta(int(day))).isoformat()


def weekday(day: int) -> int:
    """Return 0 for Monday, up to 6 for Sunday."""
    return (day + _EPOCH.weekday()) % 7


def ts_text(ts_us: Array | pl.Series) -> pl.Series:
    """Spell instants as records do: ISO 8601 in UTC, with a fraction only where there is one."""
    return pl.Series(ts_us).cast(pl.Datetime("us")).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
