"""Training a task: a trial against baselines, a final fit, and a new version in the registry."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import msgspec
import polars as pl

from operators.hubs.baselines import baselines
from operators.hubs.model import Model
from operators.hubs.network import ABLATIONS, Variant
from operators.hubs.record import Labelled
from operators.hubs.threads import one_thread
from operators.hubs.training import fit
from state.store import Store
from stream.config import Config
from stream.scoring.history import History
from stream.scoring.labels import Period
from stream.scoring.registry import MODEL_FORMAT, Fit, Registry
from stream.scoring.report import Matches, Report
from stream.scoring.samples import (
    check_outcomes,
    count_matches,
    labelled_periods,
    read_samples,
    split,
)
from stream.scoring.subject import Subject
from stream.scoring.trial import Trial, answers

Progress = Callable[[str, float], None]


@one_thread()
def train(
    store: Store,
    config: Config,
    task: str,
    *,
    before: str | None = None,
    ablate: bool = False,
    seed: int | None = None,
    progress: Progress = lambda stage, share: None,
) -> Report:
    """Add a version of the task's model, which serves unless it is worse than the one that does.

    With `before`, it learns only from what was known when that term began, and replaces no version.
    """
    progress("Reading the state", 0)
    subject = Subject(History(store, config), task)
    settings, risk = subject.task.training, subject.task.risk
    settings = settings if seed is None else msgspec.structs.replace(settings, seed=seed)
    periods, days = labelled_periods(subject, subject.labels.named(before) if before else None)
    matches, whole = count_matches(subject, periods), read_samples(subject, periods)
    check_outcomes(subject, whole.terms)
    learning, held_out = split(subject, periods, whole)

    variant = Variant(paper=settings.form == "paper")
    variants = {"Trial": variant, "Final fit": variant}
    if ablate:
        variants |= {name: msgspec.structs.replace(variant, **v) for name, v in ABLATIONS.items()}

    def show(name: str, share: float) -> None:
        progress(name, (list(variants).index(name) + share) / len(variants))

    def fitted(name: str, samples: Sequence[Labelled]) -> Model:
        return fit(samples, days, settings, variants[name], partial(show, name))

    trial, model = Trial(held_out, days), fitted("Trial", learning.terms)
    predictions = trial.predict(model)
    predicted = answers(predictions)
    rivals = baselines(model, learning.terms, held_out, days, settings.seed)
    gains = {name: trial.gain(predicted, rival) for name, rival in rivals.items()}
    best = min(gains, key=lambda name: gains[name].value)
    final = fitted("Final fit", whole.terms)
    profiles = subject.history.attributes.profiles.frame()
    report = Report(
        task=task,
        kind=whole.layout.kind,
        terms=[period.name for period in periods],
        samples=sum(len(term.users) for term in whole.terms),
        observe_days=days,
        held_out=periods[-1].name if len(learning.terms) < len(periods) else "a fifth of the users",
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
            trial.figure(name, answers(trial.predict(fitted(name, learning.terms))))
            for name in ABLATIONS
            if ablate
        ],
        interval_coverage=trial.coverage(predictions),
        by_group=trial.by_group(predicted, model),
        by_outcome=trial.by_outcome(predicted),
        catches=trial.catches(model, risk) if risk else [],
        possible_leaks=profiles.filter(~pl.col("dated"))["name"].unique().sort().to_list(),
        notes=[*subject.labels.notes, *_cautions(matches, learning.terms, held_out, final)],
    )

    registry = Registry(store)
    lineage, beaten = registry.lineages().get(task), None
    if lineage is None:
        report.verdict = "It is the first version."
    elif before:
        report.verdict = "It scores the days that the serving version knows too much about."
    else:
        won, report.verdict = _challenge(subject, registry, periods[-1], trial, predicted)
        beaten = lineage.serving.number if won else None
    lineage = registry.add(
        report,
        Fit("trial", learning.known_day, learning.layout),
        Fit("final", whole.known_day, whole.layout),
        {"trial": model.to_bytes(), "final": final.to_bytes()},
        beaten,
    )
    report.version = lineage.versions[-1].number
    report.promoted = lineage.serving.number == report.version
    return report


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
    subject: Subject, registry: Registry, period: Period, trial: Trial, new: pl.Series
) -> tuple[bool, str]:
    """Try the serving version on the samples that the new one held out. Tell if it must yield."""
    serving = registry.lineage(subject.name).serving
    if serving.format != MODEL_FORMAT:
        return True, f"Version {serving.number} is of an earlier release."
    if misfit := subject.misfit(serving.layout):
        return True, f"Version {serving.number} no longer fits: {misfit}."
    rival = serving.final if serving.final.known_day < period.known_day else serving.trial
    model = Model.from_bytes(registry.weights(subject.name, serving, rival))
    record = subject.record(period, rival.layout.behaviors, trial.days)
    in_its_layout = Trial(dataclasses.replace(trial.held_out, record=record), trial.days)
    old = answers(in_its_layout.predict(model))
    won = trial.gain(new, old).value >= 0
    return won, (
        f"It is {'no worse' if won else 'worse'} than version {serving.number}, whose "
        f"{trial.metric} on the same samples is {trial.figure('', old).value:.5g}."
    )
