"""Live accuracy: predictions scored as their truth arrives, each beside a naive baseline."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from state.scope import Scope
from state.tables import Document


@dataclass(frozen=True)
class Measure:
    metric: Literal["top-1", "log-loss"]
    baseline_name: str
    decay: float = 2 ** (-1 / 14)
    """Applied at each scoring. With one a day, the default halves a weight in two weeks."""


class Sums(msgspec.Struct):
    """Decayed totals of the metric, the decayed count behind them, and the plain count."""

    model: float = 0.0
    baseline: float = 0.0
    weight: float = 0.0
    scored: float = 0.0


class _Stored(msgspec.Struct):
    sums: dict[str, Sums] = {}


class Accuracy:
    """The rolling figures of one operator's predictions, by their names."""

    def __init__(self, scope: Scope, owner: str, measures: Mapping[str, Measure]) -> None:
        self._measures = measures
        self._stored = scope.add(Document(f"{owner}.accuracy", _Stored()))

    def __getitem__(self, name: str) -> Sums:
        return self._stored.value.sums.get(name, Sums())

    def __setitem__(self, name: str, sums: Sums) -> None:
        self._stored.value.sums[name] = sums

    def add(self, name: str, count: int, model_sum: float, baseline_sum: float) -> None:
        if count:
            old, decay = self[name], self._measures[name].decay
            self[name] = Sums(
                decay * old.model + float(model_sum),
                decay * old.baseline + float(baseline_sum),
                decay * old.weight + int(count),
                old.scored + int(count),
            )

    def report(self) -> dict[str, Any]:
        figures = {
            name: {
                "metric": measure.metric,
                "higher_is_better": measure.metric == "top-1",
                "model": sums.model / sums.weight,
                "baseline": sums.baseline / sums.weight,
                "baseline_name": measure.baseline_name,
                "scored": int(sums.scored),
            }
            for name, measure in self._measures.items()
            if (sums := self[name]).scored
        }
        return {"accuracy": figures} if figures else {}
