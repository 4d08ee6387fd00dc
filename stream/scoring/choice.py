"""Which stored fit may score a day: never one that has learnt from anything dated after it."""

import shlex

from operators.days import day_text
from state.errors import StateError
from stream.scoring.labels import Period
from stream.scoring.registry import MODEL_FORMAT, Fit, Lineage, Version
from stream.scoring.subject import Subject


def choose_fit(subject: Subject, lineage: Lineage, period: Period, day: int) -> tuple[Version, Fit]:
    """Prefer the version that serves, and then the fit that knows most.

    A term's outcomes are known on its last day. Even then, a fit that saw them is the last resort.
    """
    serving = lineage.serving
    if misfit := subject.misfit(serving.layout):
        raise StateError(
            f"version {serving.number} of {subject.name} is refused: {misfit}; train again"
        )
    allowed = [
        (version, fit)
        for version in reversed(lineage.versions)
        if version is serving
        or (version.format == MODEL_FORMAT and not subject.misfit(version.layout))
        for fit in (version.final, version.trial)
        if fit.known_day <= day
    ]
    if not allowed:
        command = shlex.join(["habitus", "train", subject.name, "--before", period.name])
        raise StateError(
            f"every model of {subject.name} has learnt from outcomes dated after {day_text(day)}, "
            + (
                f"so it cannot score that day; make one that can with {command}"
                if subject.labels.labelled(before=period)
                else f"and none from before {period.name} are known; score a later term"
            )
        )

    def merit(choice: tuple[Version, Fit]) -> tuple[bool, bool, int]:
        version, fit = choice
        return fit.known_day < period.known_day, version is serving, fit.known_day

    return max(allowed, key=merit)
