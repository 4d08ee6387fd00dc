"""The published forecasts and nowcasts, scored on public data."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import habitus
from operators.base import Events
from operators.days import MINUTE_US, local_us, weekday
from operators.outage import OutageWatch
from state.scope import Scope
from stream.config import load_config


def log_loss(column):
    p = pl.col(column)
    return -pl.when(pl.col("active").fill_null(False)).then(p).otherwise(1 - p).log().mean()


@pytest.mark.parametrize(("name", "most_loss"), [("messages", 0.131), ("phones", 0.495)])
def test_forecasts_and_noon_nowcasts(data, name, most_loss):
    folder = data / name
    events = pl.read_parquet(folder / "events.parquet")
    config = load_config(folder / "habitus.toml").table | {"operators": ["activity"]}
    active = events.select(pl.col("user").cast(pl.String), day=pl.col("ts").dt.date(), active=True)
    first_day, last_day = active["day"].min() + timedelta(14), active["day"].max()
    records = (
        habitus.run(events, config=config, friends=folder / "friends.csv")
        .activity.with_columns(pl.col("day").str.to_date())
        .filter(pl.col("day").is_between(first_day, last_day))
        .join(active.unique(), on=["user", "day"], how="left")
    )
    forecasts = records.filter(kind="forecast")
    assert forecasts.select(log_loss("p")).item() <= most_loss

    morning = forecasts.select("user", "day", morning="p")
    nowcasts = records.filter(kind="nowcast", hour=12).join(morning, on=["user", "day"])
    assert len(nowcasts) > len(forecasts) / 2
    assert nowcasts.select(log_loss("p") / log_loss("morning")).item() <= 0.9


@pytest.mark.parametrize(
    ("name", "least_found"),
    [("messages", 0.6), ("moodle", 0.05), ("checkins", 0.8), ("campus", 0.95)],
)
def test_a_feed_cut_at_two_in_the_afternoon_is_noticed(data, name, least_found):
    timezone = load_config(data / name / "habitus.toml").settings.timezone
    rows = pl.read_parquet(data / name / "events.parquet")
    user, ts_us = rows["user"].rank("dense").to_numpy(), rows["ts"].dt.epoch("us").to_numpy()
    day, minute = np.divmod(local_us(ts_us, timezone) // MINUTE_US, 24 * 60)
    events = Events(user, user, ts_us, day, minute, user, user, user)
    watch, found, flagged = OutageWatch(Scope("daily"), "test"), [], []
    for number in np.unique(day).tolist():
        whole = events[day == number]
        heard = whole[whole.minute < 14 * 60]
        if 0 < len(heard) < len(whole) and watch.profiles["days"][weekday(number)]:
            found.append(watch.is_down(number, heard, 24))
        flagged.append(watch.observe(number, whole))
    print(f"{name}: {np.mean(found):.0%} of cuts found, {np.mean(flagged):.1%} of days flagged")
    assert np.mean(found) >= least_found
    assert np.mean(flagged) <= 0.03
