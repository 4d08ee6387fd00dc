"""Each task's model versions, and which of them serves."""

from typing import Any

import msgspec

from operators.settings import Behavior
from state.errors import HabitusError, StateError
from state.store import Changes, Store
from stream.scoring.report import Figure, Report
from stream.scoring.shelf import Shelf

MODEL_FORMAT = 1
_KEPT_VERSIONS = 10


class Layout(msgspec.Struct):
    """What a model reads and predicts."""

    kind: str
    source: str
    behaviors: dict[str, Behavior]
    by_type: bool
    """The settings named no behaviours, so each event type became one."""


class Fit(msgspec.Struct):
    """One set of weights."""

    name: str
    known_day: int
    """The day on which the last outcome that it learnt from became known."""
    layout: Layout


class Version(msgspec.Struct):
    number: int
    format: int
    trial: Fit
    """It has not seen the held-out samples."""
    final: Fit
    observe_days: int
    metric: str
    held_out: str
    hubs: Figure
    best_baseline: Figure
    baseline_was_better: bool

    @property
    def layout(self) -> Layout:
        return self.final.layout


class Lineage(msgspec.Struct):
    versions: list[Version] = []
    promotions: list[int] = []
    """The last one serves, and rolling back removes it."""
    revision: int = 0
    """Rises whenever a version is added or begins to serve, as scores may then change."""

    @property
    def serving(self) -> Version:
        return next(version for version in self.versions if version.number == self.promotions[-1])

    def promote(self, number: int) -> None:
        self.promotions = [*(earlier for earlier in self.promotions if earlier != number), number]
        self.revision += 1


class Registry:
    """It keeps a task's ten newest versions, and the two that served last."""

    def __init__(self, store: Store) -> None:
        self._shelf = Shelf(store, "models", Lineage)

    def lineages(self) -> dict[str, Lineage]:
        return self._shelf.entries()

    def lineage(self, task: str) -> Lineage:
        return _trained(self.lineages(), task)

    def weights(self, task: str, version: Version, fit: Fit) -> bytes:
        found = self._shelf.fetch(_bucket(task, version.number), [fit.name.encode()])
        if version.format != MODEL_FORMAT or not found:
            raise StateError(f"version {version.number} of {task} cannot be read; train it again")
        return found[fit.name.encode()]

    def add(
        self, report: Report, trial: Fit, final: Fit, weights: dict[str, bytes], beaten: int | None
    ) -> Lineage:
        """Store a version, given each fit's weights by its name.

        It serves if it is the first, or if the version `beaten` still does.
        """

        def edit(lineages: dict[str, Lineage], changes: Changes) -> Lineage:
            lineage = lineages.setdefault(report.task, Lineage())
            number = lineage.versions[-1].number + 1 if lineage.versions else 1
            best = next(each for each in report.baselines if each.name == report.best_baseline)
            lineage.versions.append(
                Version(
                    *(number, MODEL_FORMAT, trial, final, report.observe_days),
                    *(report.metric, report.held_out, report.hubs, best),
                    report.baseline_was_better,
                )
            )
            lineage.revision += 1
            for name, content in weights.items():
                changes.put(_bucket(report.task, number), name.encode(), content)
            if lineage.promotions[-1:] in ([], [beaten]):
                lineage.promote(number)
            for old in lineage.versions[:-_KEPT_VERSIONS]:
                if old.number not in lineage.promotions[-2:]:
                    lineage.versions.remove(old)
                    lineage.promotions = [n for n in lineage.promotions if n != old.number]
                    changes.drops.append(_bucket(report.task, old.number))
            return lineage

        return self._shelf.change(edit)

    def promote(self, task: str, number: int) -> None:
        def edit(lineages: dict[str, Lineage], _: Changes) -> None:
            lineage = _trained(lineages, task)
            if number not in (kept := [version.number for version in lineage.versions]):
                listed = ", ".join(map(str, kept))
                raise HabitusError(f"{task} has no version {number}; it has {listed}")
            lineage.promote(number)

        self._shelf.change(edit)

    def roll_back(self, task: str) -> None:
        """Let the version that served before the present one serve again."""

        def edit(lineages: dict[str, Lineage], _: Changes) -> None:
            lineage = _trained(lineages, task)
            if len(lineage.promotions) < 2:
                raise HabitusError(f"no other version of {task} served before this one")
            lineage.promotions.pop()
            lineage.revision += 1

        self._shelf.change(edit)


def model_summaries(store: Store) -> list[dict[str, Any]]:
    """Describe every kept version of every task, as JSON values."""
    return [
        {
            "task": task,
            "version": version.number,
            "serving": version is lineage.serving,
            "kind": version.layout.kind,
            "behaviors": msgspec.json.decode(msgspec.json.encode(version.layout.behaviors)),
            "observe_days": version.observe_days,
            "held_out": version.held_out,
            "metric": version.metric,
            "hubs": version.hubs.value,
            "baseline": version.best_baseline.value,
            "baseline_name": version.best_baseline.name,
            "baseline_was_better": version.baseline_was_better,
        }
        for task, lineage in Registry(store).lineages().items()
        for version in lineage.versions
    ]


def _trained(lineages: dict[str, Lineage], task: str) -> Lineage:
    if task not in lineages:
        raise StateError(f"the task {task!r} has no model yet; make one with habitus train")
    return lineages[task]


def _bucket(task: str, number: int) -> str:
    return f"{number}:{task}"
