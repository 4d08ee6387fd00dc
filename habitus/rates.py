"""Rates from survey answers, and the users who are overdue."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from habitus.admission import admitting
from habitus.api import Settings, Table, as_source, as_sources, existing_store
from habitus.frames import read_whole
from operators.base import World
from operators.rate import Rate
from operators.rate.behaviors import behavior_types
from operators.rate.cases import GAPS, MIN_EPISODES, monthly_cases
from operators.rate.model import (
    CLASS_NAMES,
    MIN_CASES,
    Columns,
    RateModel,
    as_lists,
    columns_of,
    in_parts,
)
from operators.rate.options import Options
from state.errors import InputError, StateError
from state.store import Store
from stream.config import Config, load_config
from stream.engine.stored import stored_tables
from stream.files.sources import source_name

_TEXT = (pl.String, pl.Null)
_BLANKS = ("", "NA", "NaN")
_ORDER = (
    ("t_min", "t_max"),
    ("t_min", "t12"),
    ("t_min", "t23"),
    ("t12", "t_max"),
    ("t23", "t_max"),
)
_EPISODE = pl.Schema({"user": pl.String, "type": pl.String, "ts_us": pl.Int64})


def estimate_rates(
    answers: Table,
    *,
    events: Table | Sequence[Table] | None = None,
    state: str | Path | None = None,
    behavior: str | None = None,
    config: Settings = None,
) -> pl.DataFrame:
    """Estimate a rate for each row of `answers`, from what `events` or `state` show of others.

    The answers are gaps in days, in any of the columns `t12`, `t23`, `t_min`, `t_max` and
    `t_next`, with nulls where someone does not remember. They come back with `rate` (per day),
    `rate_class` and `rate_p`, or else with a `problem`, such as gaps that contradict each other.

    With no `behavior`, all of `events` are one; `state` needs the name unless it holds only one.
    Too little data raises a `HabitusError` that says what is missing.
    """
    settings = load_config(config)
    table = _read_answers(answers)
    if state is not None and events is None:
        with existing_store(state, settings) as store:
            cases = _stored_cases(stored_tables(store, Rate, needs=Rate.name), behavior)
    elif events is not None and state is None:
        cases = _counted_cases(events, behavior, settings)
    else:
        raise InputError("expected either event files or a state to learn from")
    if (count := len(cases["n"])) < MIN_CASES:
        raise InputError(
            f"too little data: rates need {MIN_CASES} cases of a user with {MIN_EPISODES} "
            f"episodes or more in a month that has ended, and there are {count}"
        )
    model = RateModel(cases, settings.settings.section("rate", Options))
    gaps, problems = _checked_gaps(table)
    rate_p = model.rate_p(columns_of(gaps))
    estimates = pl.DataFrame(
        {
            "rate": (rate_p @ model.class_rates).round(4),
            "rate_class": pl.Series(CLASS_NAMES).gather(rate_p.argmax(axis=1)),
            "rate_p": as_lists(in_parts(rate_p)),
        }
    )
    return table.with_columns(
        *estimates.select(pl.when(problems.is_null()).then(pl.all())), problem=problems
    )


def overdue_users(
    state: str | Path, *, limit: int | None = None, config: Settings = None
) -> pl.DataFrame:
    """List `user`, `behavior`, `rate`, `silent_days` and `due_days`, most overdue first."""
    with existing_store(state, load_config(config)) as store:
        return stored_rates(store).overdue(limit)


def stored_rates(store: Store) -> Rate:
    """Load the rate operator, and the users' names, from the last commit."""

    def declare(world: World) -> Rate:
        world.scope.add(world.users)
        return Rate(world)

    return stored_tables(store, declare, needs=Rate.name)


def _read_answers(answers: Table) -> pl.DataFrame:
    source = as_source(answers)
    name, source = source_name(source), read_whole(source, ".csv", ".jsonl", ".parquet")
    if not set(GAPS) & set(source.columns):
        raise InputError(f"{name} has none of the columns {', '.join(GAPS)}")
    if not len(source):
        raise InputError(f"{name} has no answers")
    for gap in GAPS:
        if gap in source and not (source[gap].dtype.is_numeric() or source[gap].dtype in _TEXT):
            raise InputError(f"{name}: expected days in column {gap!r}, got {source[gap].dtype}")
    return source


def _checked_gaps(table: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """Return the gaps as numbers, and what is wrong with each row, if anything."""
    given = [gap for gap in GAPS if gap in table]
    text = pl.col(given).cast(pl.String).str.strip_chars()
    texts = table.select(pl.when(~text.is_in(_BLANKS)).then(text))
    gaps = texts.cast(pl.Float64, strict=False)
    faults = {
        f"{gap} is not a number of days, 0 or more": texts[gap].is_not_null()
        & ~(gaps[gap].is_finite() & (gaps[gap] >= 0)).fill_null(False)
        for gap in given
    }
    faults |= {
        f"{shorter} is longer than {longer}": gaps[shorter] > gaps[longer]
        for shorter, longer in _ORDER
        if shorter in given and longer in given
    }
    faults["no gap is given"] = texts.select(pl.all_horizontal(pl.all().is_null())).to_series()
    first = pl.coalesce(pl.when(rows).then(pl.lit(fault)) for fault, rows in faults.items())
    return gaps, pl.select(first).to_series()


def _counted_cases(
    events: Table | Sequence[Table], behavior: str | None, config: Config
) -> Columns:
    with admitting(as_sources(events), config) as admission:
        windows = (window.select(*_EPISODE) for window in admission.events("Reading"))
        rows = pl.concat([_EPISODE.to_frame(), *windows], how="vertical_relaxed")
    end_us = int(rows["ts_us"].to_numpy().max(initial=0))
    if behavior is not None:
        behaviors = behavior_types(config.settings, rows["type"].unique())
        _require(behavior, behaviors)
        rows = rows.filter(pl.col("type").is_in(behaviors[behavior]))
    return columns_of(monthly_cases(rows, end_us))


def _stored_cases(operator: Rate, behavior: str | None) -> Columns:
    codes = operator.behaviors.names
    names = codes.texts(np.arange(len(codes))).to_list()
    if not names:
        raise StateError("too little data: the state has not closed a day yet")
    if behavior is None and len(names) == 1:
        behavior = names[0]
    _require(behavior, names)
    return operator.casebook.cases(names.index(behavior))


def _require(behavior: str | None, known: Collection[str]) -> None:
    if behavior not in known:
        problem = "name a behavior" if behavior is None else f"there is no behavior {behavior!r}"
        raise InputError(f"{problem}; choose from {', '.join(map(repr, sorted(known)[:30]))}")
