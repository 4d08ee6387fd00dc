"""Scoring every user for one task, term and day."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from operators.base import RECORD, Schema, records
from operators.days import day_text
from operators.hubs.model import Model
from operators.hubs.threads import one_thread
from operators.hubs.view import View
from operators.settings import Risk
from state.arrays import Array
from state.errors import InputError, StateError
from state.store import Store
from stream.config import Config
from stream.scoring.choice import choose_fit
from stream.scoring.history import History
from stream.scoring.labels import Period
from stream.scoring.latest import keep_scores
from stream.scoring.reasons import maps, reasons
from stream.scoring.registry import Fit, Registry, Version
from stream.scoring.subject import Subject
from stream.scoring.trial import riskiest_first

_HEAD: Schema = {
    **RECORD,
    **dict.fromkeys(("task", "term", "day"), pl.String),
    "model": pl.Int64,
}
_VERSIONS_PER_REVISION = 10**10


@dataclass(frozen=True)
class Scores:
    """One scoring of one task."""

    records: pl.DataFrame
    """A record for each user, in the order of their ids."""
    at_risk: pl.DataFrame
    """The records of those to contact, the first first. It is empty for a task with no `risk`."""
    notes: list[str]


@one_thread()
def score(
    store: Store,
    config: Config,
    task: str,
    term: str | None = None,
    day: int | None = None,
    progress: Callable[[str, float], None] = lambda stage, share: None,
) -> Scores:
    """Score a term after its first `day` days and keep the scores.

    By default that is the current term as far as it has closed, or `observe_days` of a named one.
    """
    progress("Reading the state", 0)
    history, registry = History(store, config), Registry(store)
    lineage = registry.lineage(task)
    subject = Subject(history, task, lineage.serving.layout.kind)
    period = subject.labels.current() if term is None else subject.labels.named(term)
    observe_days = subject.task.observe_days or lineage.serving.observe_days
    seen = _days_seen(history, period, day, observe_days if term else len(period.days))
    version, fit = choose_fit(subject, lineage, period, seen[-1])
    model, behaviors = Model.from_bytes(registry.weights(task, version, fit)), fit.layout.behaviors
    risk = subject.task.risk
    if risk and risk.label is not None and str(risk.label) not in model.target.classes:
        raise StateError(f"tasks.{task}.risk.label: the model knows no class {risk.label!r}")

    view = model.view(subject.record(period, behaviors, len(seen)), len(seen))
    users = history.present_users(seen[-1])
    if not len(users):
        raise StateError(f"the state has no users to score on {day_text(seen[-1])}")
    heads = records(
        _HEAD,
        id=pl.concat_str("task", "term", "day", "user", separator="/"),
        # Another model, or a late event, gives a higher version.
        version=lineage.revision * _VERSIONS_PER_REVISION + int(history.day_counts(seen).sum()),
        user=history.users.texts(users),
        task=task,
        term=period.name,
        day=day_text(seen[-1]),
        model=version.number,
    )
    rows = heads.hstack(_explained(model, view, users, risk, [*behaviors], seen, progress))
    at_risk = rows.clear()
    if risk:
        order = riskiest_first(rows, risk)
        at_risk = rows[order[subject.labels.worth_contacting(period, seen)[users][order]]]
    keep_scores(store, rows, at_risk["user"], history.erased_since)
    present = ~pl.col("user").is_in(history.erased_since())
    notes = _cautions(lineage.serving, version, fit, period)
    return Scores(rows.filter(present).sort("user"), at_risk.filter(present), notes)


def _days_seen(history: History, period: Period, asked: int | None, usual: int) -> range:
    closed = range(period.days.start, min(period.days.stop, history.last_day + 1))
    if asked is not None and not 1 <= asked <= len(period.days):
        raise InputError(f"day: {period.name} has days 1 to {len(period.days)}, and no day {asked}")
    if len(closed) < (asked or 1):
        raise InputError(
            f"day {asked or 1} of {period.name} has not closed; "
            f"the last that has is {day_text(history.last_day)}"
        )
    seen = closed[: asked or usual]
    if seen[-1] < history.first_day:
        raise InputError(f"the state has no events before {day_text(history.first_day)}")
    return seen


def _explained(
    model: Model,
    view: View,
    users: Array,
    risk: Risk | None,
    behaviors: Sequence[str],
    seen: range,
    progress: Callable[[str, float], None],
) -> pl.DataFrame:
    progress("Scoring", 0)
    predictions, labels = model.predict(view, users, risk), None
    if classes := model.target.classes:
        predictions = predictions.with_columns(p=maps(classes, predictions["p"].to_numpy()))
        labels = pl.Series([str(risk.label)] * len(users)) if risk else predictions["label"]
    parts = []
    for rows in view.batches(np.arange(len(users))):
        progress("Explaining", rows[0] / len(users))
        about = None if labels is None else labels[rows]
        parts.append(reasons(model, view.inputs(users[rows]), about, behaviors, seen))
    return predictions.with_columns(why=pl.concat(parts, rechunk=True))


def _cautions(serving: Version, version: Version, fit: Fit, period: Period) -> list[str]:
    cautions = {
        f"Version {serving.number}, which serves, has learnt from later outcomes.": (
            version is not serving
        ),
        f"The model has learnt the outcomes of {period.name}, which ends on this day: for users "
        "who have one, these scores are no forecast.": fit.known_day >= period.known_day,
        f"In this version's trial a simple baseline was better: {version.best_baseline.name}.": (
            version.baseline_was_better
        ),
    }
    return [text for text, holds in cautions.items() if holds]
