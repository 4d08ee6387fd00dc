"""The labelled samples of a task, and which of them a trial holds out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from operators.days import day_text
from operators.hubs.record import Labelled
from state.errors import InputError, SettingsError
from stream.scoring.labels import Period
from stream.scoring.registry import Layout
from stream.scoring.report import Matches
from stream.scoring.subject import Subject

_MOST_TERMS, _MOST_CLASSES, _FEWEST_USERS = 8, 50, 20
_HELD_OUT_PARTS = 5


@dataclass(frozen=True)
class Samples:
    """What one fit learns from. Nothing in it, not even the layout, is from after `known_day`."""

    layout: Layout
    terms: list[Labelled]
    known_day: int


def labelled_periods(subject: Subject, before: Period | None = None) -> tuple[list[Period], int]:
    """Return the latest periods that have outcomes and observed days, and how many days count."""
    labels, history = subject.labels, subject.history
    periods = labels.labelled(before)
    if before and not periods:
        raise InputError(f"{subject.name} has no outcomes from before {before.name}")
    days = 0
    if periods:
        longest = max(len(period.days) for period in periods)
        whole = subject.task.outcome and subject.task.outcome.inactive_for
        days = min(subject.task.observe_days or (longest if whole else -(-longest // 2)), longest)
    last_days = {period: period.days[:days][-1] for period in periods}
    usable = [p for p in periods if history.first_day <= last_days[p] <= history.last_day]
    labels.notes += (
        f"{period.name} is not learnt from, as its first {days} days are not all in the state"
        for period in periods
        if period not in usable
    )
    if not usable:
        span = f"{day_text(history.first_day)} to {day_text(history.last_day)}"
        advice = "send some with --outcomes" if subject.task.outcome is None else "more are needed"
        raise InputError(
            f"{subject.name} has no outcomes for the closed days, {span}: "
            + ("; ".join(labels.notes) or advice)
        )
    return usable[-_MOST_TERMS:], days


def read_samples(subject: Subject, periods: Sequence[Period]) -> Samples:
    """If there are over `max_samples`, keep the users with the smallest hashes."""
    layout = subject.layout(range(periods[0].days.start, periods[-1].days.stop))
    terms = [subject.labelled(period, layout.behaviors) for period in periods]
    keys = np.sort(np.concatenate([term.keys for term in terms]))
    last_key = keys[: subject.task.training.max_samples][-1]
    terms = [term.only(term.keys <= max(last_key, term.keys[0])) for term in terms]
    return Samples(layout, terms, max(period.known_day for period in periods))


def split(subject: Subject, periods: Sequence[Period], whole: Samples) -> tuple[Samples, Labelled]:
    """Hold out the latest term or, if that leaves too little, a fixed fifth of its users."""
    *earlier, latest = whole.terms
    if earlier and _suffice((learning := read_samples(subject, periods[:-1])).terms):
        record = subject.labelled(periods[-1], learning.layout.behaviors).record
        return learning, replace(latest, record=record)
    held = latest.keys % _HELD_OUT_PARTS == 0
    if held.any() and _suffice(terms := [*earlier, latest.only(~held)]):
        return replace(whole, terms=terms), latest.only(held)
    raise InputError(
        f"too few outcomes to learn from: besides those held out, at least {_FEWEST_USERS} "
        "users and two different values are needed"
    )


def count_matches(subject: Subject, periods: Sequence[Period]) -> Matches:
    """Refuse if no user with an outcome has an event."""
    history = subject.history
    events = history.totals(range(periods[0].days.start, history.last_day + 1)) > 0
    profiles, outcomes = np.zeros((2, len(events)), np.bool_)
    profiles[history.attributes.profiles["user"]] = True
    for period in periods:
        outcomes[subject.labels.outcomes(period)["user"].to_numpy()] = True
    if not (events & outcomes).any():
        raise InputError(
            f"none of the {outcomes.sum():,} users with an outcome is among the {events.sum():,} "
            "with events; the ids must be written alike in both"
        )
    both = (outcomes & events, outcomes & profiles, outcomes & events & profiles)
    return Matches(*(int(users.sum()) for users in (events, profiles, outcomes, *both)))


def check_outcomes(subject: Subject, terms: Sequence[Labelled]) -> None:
    name, risk = subject.name, subject.task.risk
    outcomes = pl.concat(term.outcomes for term in terms)
    if outcomes.n_unique() == 1:
        raise InputError(
            f"every outcome of {name} is {outcomes[0]!r}, so there is nothing to learn"
        )
    if outcomes.dtype != pl.String:
        return
    if outcomes.n_unique() > _MOST_CLASSES:
        raise InputError(
            f"{name} has {outcomes.n_unique():,} classes, and at most {_MOST_CLASSES} can be learnt"
        )
    if risk and str(risk.label) not in outcomes:
        classes = ", ".join(outcomes.unique().sort())
        raise SettingsError(f"tasks.{name}.risk.label: {risk.label!r} is not one of {classes}")


def _suffice(terms: Sequence[Labelled]) -> bool:
    users = np.unique(np.concatenate([term.keys for term in terms]))
    return len(users) >= _FEWEST_USERS and pl.concat(t.outcomes for t in terms).n_unique() > 1
