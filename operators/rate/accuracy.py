"""Live accuracy of the rate class and of the next gap, each beside a naive baseline."""

from typing import Any

import msgspec

from state.scope import Scope
from state.tables import Document

_MODELS = {
    "rate": (0.5, "top-1", True, "the most common class"),
    "next-episode": (2 ** (-1 / 14), "log-loss", False, "everyone's gaps, pooled"),
}
"""The decay at each scoring (a period, a day), then the values of `_LABELS`."""
_LABELS = ("metric", "higher_is_better", "baseline_name")


class _Sums(msgspec.Struct):
    model: float = 0.0
    baseline: float = 0.0
    weight: float = 0.0
    scored: int = 0


class _Scores(msgspec.Struct):
    sums: dict[str, _Sums] = {}


class Accuracy:
    def __init__(self, scope: Scope) -> None:
        self._scores = scope.add(Document("rate.accuracy", _Scores()))

    def add(self, name: str, count: int, model_sum: float, baseline_sum: float) -> None:
        if count:
            old, decay = self._scores.value.sums.get(name, _Sums()), _MODELS[name][0]
            self._scores.value.sums[name] = _Sums(
                decay * old.model + float(model_sum),
                decay * old.baseline + float(baseline_sum),
                decay * old.weight + int(count),
                old.scored + int(count),
            )

    def report(self) -> dict[str, Any]:
        figures = {
            name: dict(zip(_LABELS, _MODELS[name][1:], strict=True))
            | {"model": s.model / s.weight, "baseline": s.baseline / s.weight, "scored": s.scored}
            for name, s in self._scores.value.sums.items()
        }
        return {"accuracy": figures} if figures else {}
