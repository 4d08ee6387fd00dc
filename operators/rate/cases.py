"""What the network learns from: one case for each user and period with three episodes or more."""

import polars as pl

from operators.days import DAY_US

GAPS = ("t12", "t23", "t_min", "t_max", "t_next")
"""In days: the last gap, the one before it, the shortest, the longest, and that after the last."""
MIN_EPISODES = 3
_SURELY_LONG_DAYS = 20
_SLACK_US = 2 * DAY_US  # A log may begin or end with a quiet weekend.


def monthly_cases(episodes: pl.DataFrame, end_us: int) -> pl.DataFrame:
    """Make cases of the calendar months, in UTC, from `user` and `ts_us` in time order.

    The columns are `month`, `rate`, `n` and the gaps. A month that the first episode or `end_us`
    cuts short is left out. For those who have not returned by `end_us`, `t_next` is their silence
    if that has reached the paper's last bin, and else null.
    """
    time, gap = pl.col("ts_us"), pl.col("gap")
    month, start_us = pl.col("month"), episodes["ts_us"].first()
    is_whole = (month.dt.epoch("us") + _SLACK_US >= pl.lit(start_us, pl.Int64)) & (
        month.dt.offset_by("1mo").dt.epoch("us") - _SLACK_US <= end_us
    )
    silence = (end_us - time.last()) / DAY_US
    return (
        episodes.lazy()
        .select("user", "ts_us")
        .unique(maintain_order=True)
        .with_columns(
            month=time.cast(pl.Datetime("us")).dt.truncate("1mo"),
            gap=(time.shift(-1).over("user") - time) / DAY_US,
        )
        .group_by("user", "month", maintain_order=True)
        .agg(
            n=pl.len(),
            t12=gap.shift(1).last(),
            t23=gap.shift(2).last(),
            t_min=gap.shift(1).min(),
            t_max=gap.shift(1).max(),
            t_next=gap.last().fill_null(pl.when(silence >= _SURELY_LONG_DAYS).then(silence)),
        )
        .filter(pl.col("n") >= MIN_EPISODES, is_whole)
        .select("month", "n", *GAPS, rate=pl.col("n") / month.dt.days_in_month())
        .collect()
    )
