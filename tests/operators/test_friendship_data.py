"""The published friendships, judged on public data."""

import polars as pl

import habitus
from stream.config import load_config


def friendships(folder):
    config = load_config(folder / "habitus.toml").table | {"operators": ["friendship"]}
    return habitus.run(folder / "events.parquet", config=config).friendships


def test_friends_found_in_check_ins_are_real(data):
    latest = friendships(data / "checkins").unique(["user", "friend"], keep="last")
    found = set(map(frozenset, latest.filter("friends").select("user", "friend").rows()))
    truth = pl.read_csv(data / "checkins" / "true_friends.csv", infer_schema=False)
    assert len(found) >= 120
    assert len(found & set(map(frozenset, truth.rows()))) >= 0.9 * len(found)


def test_mass_arrivals_on_a_campus_start_and_end_few_friendships(data):
    daily = friendships(data / "campus").group_by("day", "friends").len()
    assert daily.filter("friends")["len"].max() <= 50
    assert daily.filter(~pl.col("friends"))["len"].max() < 100
