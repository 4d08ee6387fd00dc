"""Reading instants."""

import polars as pl

from operators.days import DAY_US, SECOND_US

_ISO_FORMATS = (
    "%+",
    *(
        f"%Y-%m-%d{gap}{time}{zone}"
        for time in ("%H:%M:%S%.f", "%H:%M")
        for zone in ("", "%#z")
        for gap in "T "
    ),
    "%Y-%m-%d",
    "%Y%m%dT%H%M%S%.f",
    "%Y%m%dT%H%M%S%.f%#z",
)


def instants_us(column: pl.Series, timezone: str, ts_format: str | None = None) -> pl.Series:
    """Read dates, times, ISO 8601 text and epoch numbers; null where that fails.

    Text is first tried as `ts_format`. A time without an offset is in `timezone`.
    """
    if column.dtype == pl.Date:
        column = column.cast(pl.Datetime("us"))
    if column.dtype == pl.Datetime:
        return _from_datetimes(column, timezone)
    if column.dtype.is_numeric() and ts_format is None:
        return _from_epoch(column)

    text = column.cast(pl.String).str.strip_chars()
    found = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    for layout in (*filter(None, [ts_format]), "epoch", *_ISO_FORMATS):
        left = (found.is_null() & text.is_not_null()).arg_true()
        if left.is_empty():
            break
        rest = text.gather(left)
        if layout == "epoch":
            read = _from_epoch(rest)
        else:
            parsed = rest.str.to_datetime(layout, time_unit="us", strict=False, cache=False)
            read = _from_datetimes(parsed, timezone)
        found = read if len(left) == len(text) else found.scatter(left, read)
    return found


def _from_epoch(column: pl.Series) -> pl.Series:
    """The size tells the unit: from 1974 to 5138, no two units give the same number."""
    number = column.cast(pl.Float64, strict=False)
    if number.null_count() == len(number):
        return number.cast(pl.Int64)
    size = pl.lit(number).abs()
    unit_us = (
        (pl.when(size < 1e11).then(SECOND_US).when(size < 1e14).then(1000))
        .when(size < 1e17)
        .then(1)
        .otherwise(0.001)
    )
    return pl.select((number * unit_us).round().cast(pl.Int64, strict=False)).to_series()


def _from_datetimes(column: pl.Series, timezone: str) -> pl.Series:
    """A repeated local time is its first instant; a skipped one has the offset before the skip."""
    column = column.dt.cast_time_unit("us")
    if getattr(column.dtype, "time_zone", None):
        return column.to_physical()

    def localised(wall_us: pl.Series) -> pl.Series:
        wall = wall_us.cast(pl.Datetime("us"))
        zoned = wall.dt.replace_time_zone(timezone, ambiguous="earliest", non_existent="null")
        return zoned.to_physical()

    wall_us = column.to_physical()
    found = localised(wall_us)
    if found.null_count() > wall_us.null_count():
        found = found.fill_null(localised(wall_us - DAY_US) + DAY_US)
    return found
