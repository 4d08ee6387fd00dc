"""Steady users: each acts at random, at a rate of their own."""

import numpy as np
import polars as pl

from operators.days import DAY_US, day_text

FIRST_DAY = 19_723  # Monday 1 January 2024.


def steady_events(users, days, rates=(0.1, 1.0), kind="gym", seed=0):
    """Return `user`, `type`, `ts_us`, `ts` and `day` (from 0), in time order."""
    random = np.random.default_rng(seed)
    counts = random.poisson(days * np.geomspace(*rates, users))
    day = random.uniform(0, days, counts.sum())
    ts_us = ((FIRST_DAY + day) * 86_400).astype(np.int64) * 1_000_000
    names = [f"u{user:04}" for user in np.repeat(np.arange(users), counts)]
    columns = {"user": names, "type": kind, "ts_us": ts_us, "ts": ts_us // 1_000_000}
    return pl.DataFrame(columns | {"day": ts_us / DAY_US - FIRST_DAY}).sort("ts_us", "user")


def date(day):
    return day_text(FIRST_DAY + day)
