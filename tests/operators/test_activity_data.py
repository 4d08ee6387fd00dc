"""The published forecasts and nowcasts, scored on public data."""

from datetime import timedelta

import polars as pl
import pytest

import habitus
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
