"""Training a task: a trial against baselines, a final fit, and a new version in the registry."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import numpy as np
import polars as pl

from operators.days import day_text
from operators.hubs.baselines import baselines
from operators.hubs.model import Model
from operators.hubs.network import ABLATIONS, Variant
from operators.hubs.record import Labelled
from operators.hubs.threads import one_thread
from operators.hubs.training import fit
from state.arrays import Array
from state.errors import InputError, SettingsError
from state.store import Store
from stream.config import Config
from stream.scoring.history import History
from stream.scoring.labels import Period
from stream.scoring.registry import MODEL_FORMAT, Registry, Version
from stream.scoring.report import Matches, Report
from stream.scoring.score import load_fit
from stream.scoring.subject import Subject
from stream.scoring.trial import Trial, answers

Progress = Callable[[str, float], None]

_MOST_TERMS, _MOST_CLASSES, _FEWEST_SAMPLES = 8, 50, 20
_HELD_OUT_PARTS = 5


@one_thread()
def train(
    store: Store,
    config: Config,
    task: str,
    *,
    ablate: bool = False,
    seed: int | None = None,
    progress: Progress = lambda stage, share: None,
) -> Report:
    """Add a version of the task's model, which serves unless it is worse than the one that does."""
    progress("Reading the state", 0)
    subject = Subject(History(store, config), task)
    settings, risk = subject.task.training, subject.task.risk
    settings = settings if seed is None else msgspec.structs.replace(settings, seed=seed)
    periods, days = labelled_periods(subject)
    matches = _matches(subject, periods)
    layout = subject.layout(range(periods[0].days.start, periods[-1].days.stop))
    terms = _capped([subject.labelled(p, layout.behaviors) for p in periods], settings.max_samples)
    _check_outcomes(subject, terms)
    learning, held_out = _split(terms)
    by_term = held_out is terms[-1]

    variant = Variant(paper=settings.form == "paper")
    variants = {"Trial": variant, "Final fit": variant}
    if ablate:
        variants |= {name: msgspec.structs.replace(variant, **v) for name, v in ABLATIONS.items()}

    def show(name: str, share: float) -> None:
        progress(name, (list(variants).index(name) + share) / len(variants))

    def fitted(name: str, samples: Sequence[Labelled]) -> Model:
        return fit(samples, days, settings, variants[name], partial(show, name))

    trial, model = Trial(held_out, days), fitted("Trial", learning)
    predictions = trial.predict(model)
    predicted = answers(predictions)
    rivals = baselines(model, learning, held_out, days, settings.seed)
    gains = {name: trial.gain(predicted, rival) for name, rival in rivals.items()}
    best = min(gains, key=lambda name: gains[name].value)
    final = fitted("Final fit", terms)
    profiles = subject.history.attributes.profiles.frame()
    report = Report(
        task=task,
        kind=layout.kind,
        terms=[period.name for period in periods],
        samples=sum(len(term.users) for term in terms),
        observe_days=days,
        held_out=periods[-1].name if by_term else "a fifth of the users",
        held_out_samples=len(held_out.users),
        matches=matches,
        metric=trial.metric,
        higher_is_better=trial.higher_is_better,
        hubs=trial.figure("HUBS", predicted),
        baselines=[trial.figure(*rival) for rival in rivals.items()],
        best_baseline=best,
        baseline_was_better=gains[best].value < 0,
        gain=gains[best],
        ablations=[
            trial.figure(name, answers(trial.predict(fitted(name, learning))))
            for name in ABLATIONS
            if ablate
        ],
        interval_coverage=trial.coverage(predictions),
        by_group=trial.by_group(predicted, model),
        by_outcome=trial.by_outcome(predicted),
        catches=trial.catches(model, risk) if risk else [],
        possible_leaks=profiles.filter(~pl.col("dated"))["name"].unique().sort().to_list(),
        notes=[*subject.labels.notes, *_cautions(matches, learning, held_out, final)],
    )

    registry = Registry(store)
    beaten, report.verdict = None, "It is the first version."
    if lineage := registry.lineages().get(task):
        serving, latest = lineage.serving, periods[-1]
        won, report.verdict = True, f"Version {serving.number} is of an earlier release."
        if serving.format == MODEL_FORMAT:
            old, _ = load_fit(registry, task, serving, latest, days)
            won, report.verdict = _challenge(subject, serving, old, latest, trial, predicted)
        beaten = serving.number if won else None
    known_days = [period.known_day for period in periods]
    fits = {
        "trial": (max(known_days[:-1] if by_term else known_days), model.to_bytes()),
        "final": (max(known_days), final.to_bytes()),
    }
    lineage = registry.add(report, layout, fits, beaten)
    report.version = lineage.versions[-1].number
    report.promoted = lineage.serving.number == report.version
    return report


def labelled_periods(subject: Subject) -> tuple[list[Period], int]:
    """Return the latest periods that have outcomes and observed days, and how many days count."""
    labels, history = subject.labels, subject.history
    periods = [period for period in labels.periods() if len(labels.outcomes(period))]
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


def _matches(subject: Subject, periods: Sequence[Period]) -> Matches:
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


def _keys(term: Labelled) -> Array:
    keys: Array = term.record.keys[term.users]
    return keys


def _capped(terms: list[Labelled], most: int) -> list[Labelled]:
    """Keep the users with the smallest hashes, if there are too many samples."""
    keys = np.sort(np.concatenate([_keys(term) for term in terms]))
    return [term.only(_keys(term) <= max(keys[:most][-1], _keys(term)[0])) for term in terms]


def _check_outcomes(subject: Subject, terms: Sequence[Labelled]) -> None:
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


def _split(terms: list[Labelled]) -> tuple[list[Labelled], Labelled]:
    """Hold out the latest term or, if that leaves too little, a fixed fifth of its users."""
    *earlier, latest = terms
    held = _keys(latest) % _HELD_OUT_PARTS == 0
    for learning, held_out in (
        (earlier, latest),
        ([*earlier, latest.only(~held)], latest.only(held)),
    ):
        outcomes = pl.concat([latest.outcomes.clear(), *(term.outcomes for term in learning)])
        users = len({key for term in learning for key in _keys(term).tolist()})
        if users >= _FEWEST_SAMPLES and outcomes.n_unique() > 1 and len(held_out.users):
            return learning, held_out
    raise InputError(
        f"too few outcomes to learn from: besides those held out, at least {_FEWEST_SAMPLES} "
        "users and two different values are needed"
    )


def _cautions(
    matches: Matches, learning: Sequence[Labelled], held_out: Labelled, final: Model
) -> list[str]:
    cautions = {
        "no user with an outcome has a profile; the ids must be written alike in both": (
            matches.profiles and not matches.outcomes_and_profiles
        ),
        "the profiles are not used: they took effect after these terms (give them an as_of), "
        "or no value is shared by five users": (
            matches.outcomes_and_profiles and not final.outline.encoding.profile
        ),
        "the trial had no earlier term from which to learn what a past outcome is worth": (
            len(held_out.record.past) and not any(len(term.record.past) for term in learning)
        ),
    }
    return [text for text, holds in cautions.items() if holds]


def _challenge(
    subject: Subject, serving: Version, model: Model, period: Period, trial: Trial, new: pl.Series
) -> tuple[bool, str]:
    """Try the serving version on the samples that the new one held out. Tell if it must yield."""
    if misfit := subject.misfit(serving.layout):
        return True, f"Version {serving.number} no longer fits: {misfit}."
    record = subject.record(period, serving.layout.behaviors, trial.days)
    in_its_layout = Trial(dataclasses.replace(trial.held_out, record=record), trial.days)
    old = answers(in_its_layout.predict(model))
    won = trial.gain(new, old).value >= 0
    return won, (
        f"It is {'no worse' if won else 'worse'} than version {serving.number}, whose "
        f"{trial.metric} on the same samples is {trial.figure('', old).value:.5g}."
    )
