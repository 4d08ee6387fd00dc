"""A task on a state: the one place where records are built, for training and for scoring."""

from collections.abc import Mapping

import msgspec
import polars as pl

from operators.hubs.record import Labelled, Record
from operators.settings import Behavior
from state.errors import SettingsError
from stream.scoring.history import History
from stream.scoring.labels import Period, labels_of, task_named
from stream.scoring.registry import Layout

_MOST_BEHAVIORS = 24


class Subject:
    """`kind` is that of the task's trained model, if it has one."""

    def __init__(self, history: History, name: str, kind: str | None = None) -> None:
        self.history, self.name = history, name
        self.task = task_named(history, name)
        self.labels = labels_of(history, name, self.task, kind)
        self._labelled: dict[tuple[object, ...], Labelled] = {}

    def layout(self, days: range) -> Layout:
        """With no behaviours in the settings, each type of these days is one."""
        chosen = self._chosen_behaviors()
        behaviors = chosen
        if not chosen:
            types = self.history.types_by(days[-1])
            if len(types) > _MOST_BEHAVIORS:
                counts = self.history.type_counts(days)
                types.sort(key=lambda name: -counts[name])
            behaviors = {name: Behavior() for name in sorted(types[:_MOST_BEHAVIORS])}
            if rare := types[_MOST_BEHAVIORS:]:
                behaviors["(rarer types)"] = Behavior(tuple(sorted(rare)))
        return Layout(self.labels.kind, self.labels.source, behaviors, by_type=not chosen)

    def misfit(self, layout: Layout) -> str | None:
        """Say why a model with this layout does not fit the settings, if it does not."""
        if layout.kind != self.labels.kind:
            return f"it is a {layout.kind}, and the task is now a {self.labels.kind}"
        if layout.source != self.labels.source:
            return f"it learnt from {layout.source}, and the task is now about {self.labels.source}"
        then, now = {} if layout.by_type else layout.behaviors, self._chosen_behaviors()
        if then.keys() != now.keys():
            was, wanted = (", ".join(names) or "every type" for names in (then, now))
            return f"it reads {was}, and the task now reads {wanted}"
        changed = next((name for name in then if then[name] != now[name]), None)
        return None if changed is None else f"behaviors.{changed} has changed"

    def record(self, period: Period, behaviors: Mapping[str, Behavior], days: int) -> Record:
        """Read the first `days` days of a period, or as many as have closed."""
        history, attributes = self.history, self.history.attributes
        seen = period.days[: min(days, history.last_day + 1 - period.days.start)]
        layout, features = history.features(behaviors, seen)
        context = attributes.context.frame().filter(pl.col("day").is_between(seen[0], seen[-1]))
        return Record(
            seen.start,
            history.users.keys,
            features,
            [len(columns) for columns in layout.columns.values()],
            layout.sums,
            context,
            attributes.profiles.frame(),
            self.labels.past(period),
            history.friends,
        )

    def labelled(self, period: Period, behaviors: Mapping[str, Behavior]) -> Labelled:
        """Read a whole period, with its outcomes. Fits with the same behaviours share it."""
        if (key := (period, *behaviors.items())) not in self._labelled:
            outcomes = self.labels.outcomes(period)
            record = self.record(period, behaviors, len(period.days))
            self._labelled[key] = Labelled(record, outcomes["user"].to_numpy(), outcomes["value"])
        return self._labelled[key]

    def _chosen_behaviors(self) -> dict[str, Behavior]:
        settings = self.history.settings
        known = settings.behaviors or self.history.types_by(self.history.last_day)
        chosen = {}
        for name in self.task.behaviors or settings.behaviors:
            if name not in known:
                raise SettingsError(f"tasks.{self.name}.behaviors: there is no behaviour {name!r}")
            behavior = settings.behaviors.get(name, Behavior())
            types = settings.behavior_types().get(name, (name,))
            chosen[name] = msgspec.structs.replace(behavior, types=tuple(sorted(types)))
        return chosen
