"""The simulator's promises, checked from its published frames and files alone."""

import tomllib
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from habitus.simulator import Campus, simulate

DAYS = 126
LOCAL_TS = pl.col("ts").dt.convert_time_zone("Asia/Shanghai")
EVENT_SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "user": pl.String(),
        "ts": pl.Datetime("us", "UTC"),
        "type": pl.String(),
        "object": pl.String(),
        "value": pl.Float64(),
    }
)


@pytest.fixture(scope="module")
def campus() -> Campus:
    return simulate(students=1000, days=DAYS, seed=1)


@pytest.fixture(scope="module")
def events(campus: Campus) -> pl.DataFrame:
    return campus.events().with_columns(day=LOCAL_TS.dt.date(), hour=LOCAL_TS.dt.hour())


@pytest.fixture(scope="module")
def diary(campus: Campus, events: pl.DataFrame) -> pl.DataFrame:
    """One row per student and day, in order: whether they were active, and studied."""
    seen = events.group_by("user", "day").agg(
        active=pl.lit(True), studied=(pl.col("type") == "library_gate").any()
    )
    return (
        campus.profiles.select("user")
        .join(campus.context, how="cross")
        .join(seen, on=["user", "day"], how="left")
        .with_columns(pl.col("active", "studied").fill_null(False))
        .sort("user", "day")
    )


def mean(frame: pl.DataFrame, column: str) -> float:
    return float(frame[column].to_numpy().mean())


def with_friends_mean(frame: pl.DataFrame, campus: Campus, column: str, *keys: str) -> pl.DataFrame:
    """Add `friends_mean`, the mean of `column` over each user's friends; null with none."""
    pairs = campus.true_friends.select("user", "friend")
    both_ways = pl.concat([pairs, pairs.select(user="friend", friend="user")])
    means = (
        both_ways.join(frame.select(column, *keys, friend="user"), on="friend")
        .group_by("user", *keys)
        .agg(friends_mean=pl.col(column).mean())
    )
    return frame.join(means, on=["user", *keys], how="left")


def test_a_seed_fixes_the_whole_campus() -> None:
    first, again, other = (simulate(60, 7, terms=2, seed=seed) for seed in (3, 3, 4))
    assert_frame_equal(first.events(), again.events())
    for name in ("profiles", "outcomes", "context", "friends", "true_friends", "dropouts"):
        assert_frame_equal(getattr(first, name), getattr(again, name))
    assert not first.events().equals(other.events())


def test_passes_over_the_days_do_not_disturb_each_other() -> None:
    small = simulate(30, 14)
    for one, another in zip(small.days(), small.days(), strict=True):
        assert_frame_equal(one, another)


@pytest.mark.parametrize(("students", "days", "terms"), [(1, 1, 1), (1, 30, 2), (30, 14, 3)])
def test_small_campuses_are_well_formed(students: int, days: int, terms: int) -> None:
    small = simulate(students, days, terms)
    assert small.context.height == days * terms
    for day, frame in zip(small.context["day"], small.days(), strict=True):
        assert frame.schema == EVENT_SCHEMA
        assert frame["ts"].is_sorted()
        assert frame.filter(LOCAL_TS.dt.date() != day).is_empty()
    assert small.outcomes["grade"].is_between(0, 100).all()
    assert small.outcomes["grade"].is_finite().all()


def test_thirty_students_have_friends_a_dropout_and_every_event_type() -> None:
    small = simulate(30, 14)
    behaviors = tomllib.loads(small.config)["behaviors"].values()
    assert set(small.events()["type"]) == {kind for each in behaviors for kind in each["types"]}
    assert 0 < small.friends.height < small.true_friends.height
    assert small.friends.join(small.true_friends, on=["user", "friend"], how="anti").is_empty()
    assert small.dropouts.height == 1


def test_events_are_labelled_unique_and_at_the_papers_rate(events: pl.DataFrame) -> None:
    assert events["user"].str.contains(r"^sim-\d{5}$").all()
    assert events["id"].n_unique() == events.height
    assert (events["ts"].dt.microsecond() == 0).all()
    assert events["ts"].is_sorted()
    assert 500_000 < events.height < 535_000


@pytest.mark.parametrize("days", [1, 14, 20, 366])
def test_terms_start_on_mondays_with_breaks_and_end_before_2026(days: int) -> None:
    first, second = tomllib.loads(simulate(2, days, terms=2).config)["terms"]
    assert first["start"].weekday() == second["start"].weekday() == 0
    assert (first["end"] - first["start"]).days == days - 1
    assert 7 <= (second["start"] - first["end"]).days - 1 <= 13
    assert second["end"] < date(2026, 1, 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("students", 0),
        ("students", 2.5),
        ("days", 0),
        ("days", 367),
        ("terms", 0),
        ("seed", -1),
        ("social_effect", -0.5),
        ("context_effect", float("nan")),
    ],
)
def test_a_bad_argument_is_named(name: str, value: Any) -> None:
    with pytest.raises(ValueError, match=f"^{name} must be"):
        simulate(**{name: value})


@pytest.mark.parametrize("students", [1000, 10_000])
@pytest.mark.parametrize("kind", ["canteen", "library_gate"])
def test_crowding_does_not_grow_with_the_campus(students: int, kind: str) -> None:
    visits = simulate(students, 5).events().filter(type=kind)
    # Places are laid end to end on one time line, so that one search serves them all.
    place = visits["object"].rank("dense").cast(pl.Int64)
    seconds = np.sort((place * 10**10 + visits["ts"].dt.epoch("s")).to_numpy())
    crowd = np.searchsorted(seconds, seconds + 600) - np.searchsorted(seconds, seconds - 600)
    assert 20 <= np.percentile(crowd, 90) <= 45


def test_friends_eat_together_but_so_do_strangers(campus: Campus, events: pl.DataFrame) -> None:
    meals = events.filter(type="canteen").select(
        "user", "object", "day", "hour", second=pl.col("ts").dt.epoch("s")
    )
    gap_s = (pl.col("second") - pl.col("second_right")).abs()
    pairs = (
        meals.lazy()
        .join(meals.lazy().rename({"user": "friend"}), on=["object", "day", "hour"])
        .filter(pl.col("user") < pl.col("friend"), gap_s <= 600)
        .group_by("user", "friend")
        .agg(near=pl.col("day").n_unique(), beside=pl.col("day").filter(gap_s <= 90).n_unique())
        .collect()
        .join(campus.true_friends, on=["user", "friend"], how="left")
        .with_columns(are_friends=pl.col("closeness").is_not_null())
    )
    beside = pairs.filter(pl.col("beside") >= 12)
    assert mean(beside, "are_friends") > 0.95
    assert beside.height > 0.9 * campus.true_friends.height
    assert mean(pairs.filter(pl.col("near") >= 15), "are_friends") < 0.7


def test_the_last_action_helps_predict_the_next(events: pl.DataFrame) -> None:
    steps = events.select("type", next=pl.col("type").shift(-1).over("user")).drop_nulls()
    best_guesses = steps.group_by("type", "next").len().group_by("type").agg(pl.max("len"))
    commonest = steps.group_by("next").len()["len"].to_numpy().max()
    assert best_guesses["len"].sum() > 1.1 * commonest


def test_activity_follows_yesterday_weekday_weather_and_friends(
    campus: Campus, diary: pl.DataFrame
) -> None:
    days = (
        diary.join(campus.dropouts, on="user", how="anti", maintain_order="left")
        .with_columns(yesterday=pl.col("active").shift().over("user"))
        .pipe(with_friends_mean, campus, "yesterday", "day")
    )
    for discouraged in (
        ~pl.col("yesterday"),
        pl.col("weekday").is_in(["sat", "sun"]),
        pl.col("weather") == "rain",
        pl.col("friends_mean") < 0.5,
    ):
        rate = mean(days.filter(discouraged), "active")
        assert rate < mean(days.filter(~discouraged), "active") - 0.02, discouraged


def test_study_habits_drift(diary: pl.DataFrame) -> None:
    fortnights = diary["studied"].to_numpy().reshape(-1, DAYS // 14, 14).mean(axis=2)
    likeness = np.corrcoef(fortnights.T)
    assert likeness.diagonal(1).mean() > likeness.diagonal(7).mean() + 0.1


def test_dropouts_fall_silent_on_their_day(campus: Campus, events: pl.DataFrame) -> None:
    last_seen = campus.dropouts.join(events.group_by("user").agg(last=pl.max("day")), on="user")
    assert last_seen.height == 20
    silence_days = (last_seen["day"] - last_seen["last"]).dt.total_days().to_numpy()
    assert silence_days.min() == 1
    assert np.median(silence_days) <= 3


def test_dropouts_have_no_outcome_after_their_last_term() -> None:
    two_terms = simulate(300, 7, terms=2)
    first_term_end = two_terms.context["day"][6]
    gone = set(two_terms.dropouts.filter(pl.col("day") <= first_term_end)["user"])
    assessed = set(two_terms.outcomes.filter(term="term-2")["user"])
    assert gone
    assert assessed == set(two_terms.profiles["user"]) - gone


def test_books_are_the_loans_and_aid_follows_spending(campus: Campus, events: pl.DataFrame) -> None:
    seen = campus.outcomes.join(
        events.group_by("user").agg(
            loans=(pl.col("type") == "borrow").sum(),
            meal=pl.col("value").filter(pl.col("type") == "canteen").mean(),
        ),
        on="user",
    )
    assert (seen["books"] == seen["loans"]).all()
    full, partial, none = (
        mean(seen.filter(aid=aid), "meal") for aid in ("full", "partial", "none")
    )
    assert full < partial < none


def test_grade_parts_add_up_to_the_grade(campus: Campus) -> None:
    total = campus.grade_parts.drop("user", "term").to_numpy().sum(axis=1)
    np.testing.assert_allclose(total.clip(0, 100), campus.outcomes["grade"], atol=0.06)


@pytest.mark.parametrize(("social", "context"), [(1, 1), (1, 0), (0, 1), (0, 0)])
def test_planted_effects_can_be_recovered_only_when_switched_on(
    campus: Campus, diary: pl.DataFrame, social: float, context: float
) -> None:
    variant = simulate(1000, DAYS, seed=1, social_effect=social, context_effect=context)
    assert_frame_equal(next(variant.days()), next(campus.days()))
    assert_frame_equal(variant.outcomes.drop("grade"), campus.outcomes.drop("grade"))

    studied, rainy = pl.col("studied"), pl.col("weather") == "rain"
    students = (
        diary.group_by("user")
        .agg(
            own=studied.mean(), in_rain=studied.filter(rainy).mean() - studied.filter(~rainy).mean()
        )
        .pipe(with_friends_mean, campus, "own")
        .drop_nulls()
        .join(variant.outcomes, on="user")
    )
    causes = students.select("own", "friends_mean", "in_rain").to_numpy()
    causes = (causes - causes.mean(axis=0)) / causes.std(axis=0)
    own, friends, in_rain = np.linalg.lstsq(causes, students["grade"].to_numpy())[0]
    assert own > 4
    assert friends == pytest.approx(3.8 * social, abs=0.7)
    assert in_rain == pytest.approx(4.0 * context, abs=0.7)


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_files_round_trip(tmp_path: Path, format: str) -> None:
    small = simulate(30, 14, seed=5)
    folder = tmp_path / "new" / "campus"
    path = small.write(folder, format)

    if format == "parquet":
        events = pl.read_parquet(path)
    else:
        as_text = {**EVENT_SCHEMA, "ts": pl.String()}
        read = pl.read_csv if format == "csv" else pl.read_ndjson
        events = read(path, schema=as_text).with_columns(
            pl.col("ts").str.to_datetime("%+", time_unit="us", time_zone="UTC")
        )
    assert_frame_equal(events, small.events())

    tables = {
        "profiles.csv": small.profiles,
        "outcomes.csv": small.outcomes,
        "context.csv": small.context,
        "friends.csv": small.friends,
        "truth/friends.csv": small.true_friends,
        "truth/traits.csv": small.traits,
        "truth/dropouts.csv": small.dropouts,
        "truth/grade_parts.csv": small.grade_parts,
    }
    for name, table in tables.items():
        assert_frame_equal(pl.read_csv(folder / name, try_parse_dates=True), table)
    assert (folder / "habitus.toml").read_text() == small.config
    readme = (folder / "README.txt").read_text()
    assert readme.startswith("SIMULATED")
    assert "seed = 5" in readme
    written = {each.relative_to(folder).as_posix() for each in folder.rglob("*")}
    assert written == {*tables, "truth", f"events.{format}", "habitus.toml", "README.txt"}


def test_an_unknown_format_writes_nothing(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match=r"^format must be one of jsonl, csv, parquet"):
        simulate(5, 1).write(tmp_path / "campus", "xml")
    assert not (tmp_path / "campus").exists()
