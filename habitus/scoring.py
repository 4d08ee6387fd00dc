"""Training and scoring from Python. Both need the train extra, and import torch when called."""

from pathlib import Path

import polars as pl

from habitus.api import Settings, existing_store
from stream.config import load_config
from stream.scoring.registry import model_summaries
from stream.scoring.report import Report


def train(
    task: str,
    *,
    state: str | Path,
    config: Settings = None,
    before: str | None = None,
    ablate: bool = False,
    seed: int | None = None,
) -> Report:
    """Fit HUBS to what `state` holds, register it as a new version, and report how it did.

    With `before`, it learns only from what was known when that term began, so it can score it.
    Settings that `config` lacks are those that the state was built with.
    """
    from stream.scoring import train as job

    settings = load_config(config)
    with existing_store(state, settings) as store:
        return job.train(store, settings, task, before=before, ablate=ablate, seed=seed)


def score(
    task: str,
    *,
    state: str | Path,
    config: Settings = None,
    term: str | None = None,
    day: int | None = None,
) -> pl.DataFrame:
    """Return every user's score for the current term, or for `term` after its first `day` days."""
    from stream.scoring import score as job

    settings = load_config(config)
    with existing_store(state, settings) as store:
        return job.score(store, settings, task, term, day).records


def models(*, state: str | Path, config: Settings = None) -> pl.DataFrame:
    """Return a row for each model version. Of `config`, only `namespace` matters."""
    with existing_store(state, load_config(config)) as store:
        summaries = model_summaries(store)
    return pl.DataFrame([each | {"behaviors": list(each["behaviors"])} for each in summaries])
