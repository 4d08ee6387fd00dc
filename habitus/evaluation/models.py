"""Evaluating every model on one input."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from habitus.admission import blank_reader
from habitus.api import Settings, Table, as_source, as_sources
from state.errors import InputError, MissingExtraError
from stream.config import load_config
from stream.engine.reader import Reader
from stream.files.intake import Progress

_EVENT_COLUMNS = ("user", "ts_us", "type", "object", "value", "session")


def evaluate(
    events: Table | Sequence[Table],
    *,
    config: Settings = None,
    friends: Table | None = None,
    true_friends: Table | None = None,
    users: int | None = None,
    progress: Progress = lambda stage, share: None,
) -> dict[str, Any]:
    """Replay events, predicting before learning, and score each model beside its baselines.

    The result holds JSON values: `input`, and an entry for each of `sequence`, `activity`, `rate`
    and `friendship` that is on. Where a model has too little data, its entry is
    `{"missing": statement}`. `friends` are an input to the models, and `true_friends` only judge
    them. `users` is the most users to sample; by default, only large input is sampled.
    """
    if users is not None and users < 1:
        raise InputError(f"users: expected at least 1, got {users}")
    with _extra_needed():
        from habitus.evaluation.activity import evaluate_activity
        from habitus.evaluation.friendship import evaluate_friendship, replay_friendship
        from habitus.evaluation.rates import evaluate_rates
        from habitus.evaluation.replay import record
        from habitus.evaluation.sequence import evaluate_sequence

    settings = load_config(config)
    for reader in settings.readers:
        Reader(reader, settings)  # Operators check their own settings: fail before the work.
    pairs = {"friends": friends, "true_friends": true_friends}
    pair_sources = {name: as_source(table) for name, table in pairs.items() if table is not None}
    recording = record(as_sources(events), settings, pair_sources, users, progress)
    rows, models = recording.events.select(_EVENT_COLUMNS), settings.engine.operators

    results: dict[str, Any] = {"input": recording.overview}
    if "sequence" in models:
        progress("Next action", 0.0)
        published = recording.play(blank_reader("live", settings, ["sequence"]))
        next_actions = pl.concat(records for _, records in published)
        results["sequence"] = evaluate_sequence(rows, next_actions, settings)
    if "rate" in models:
        progress("Rates", 0.2)
        results["rate"] = evaluate_rates(rows, settings)
    friendships = None
    if "friendship" in models:
        progress("Friendship", 0.4)
        friendships = replay_friendship(recording)
        results["friendship"] = evaluate_friendship(recording, friendships)
    if "activity" in models:
        progress("Activity", 0.5)
        results["activity"] = evaluate_activity(recording, friendships)
    return results


def report_html(results: Mapping[str, Any]) -> str:
    """Render what `evaluate` returned as one self-contained page. It names no user."""
    with _extra_needed():
        from habitus.evaluation.page import render
    return render(results)


@contextmanager
def _extra_needed() -> Iterator[None]:
    """These libraries are optional and slow to load, so they are imported on use."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError("evaluating") from error
