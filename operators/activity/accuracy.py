"""Live accuracy: the recent log-loss of forecasts and nowcasts, each beside a naive baseline."""

from typing import Any

import msgspec
import numpy as np
from scipy.special import log_ndtr

from state.arrays import Array
from state.scope import Scope
from state.tables import Document

_DECAY = 2 ** (-1 / 14)
"""For each day that is scored."""
_BASELINES = {"activity": "each user's recent rate", "nowcast": "that morning's forecast"}


class _Tally(msgspec.Struct):
    """Decayed means, the weight behind them, and a plain count."""

    model: float = 0.0
    baseline: float = 0.0
    weight: float = 0.0
    scored: int = 0


class _Tallies(msgspec.Struct):
    by_model: dict[str, _Tally] = {}


class LiveAccuracy:
    def __init__(self, scope: Scope) -> None:
        self._tallies = scope.add(Document("activity.accuracy", _Tallies()))

    def score(self, model: str, outcomes: Array, scores: Array, baseline_scores: Array) -> None:
        """Judge a day's probit scores wherever `outcomes` is not 0."""
        known = np.flatnonzero(outcomes)
        if not len(known):
            return
        loss, baseline_loss = (
            -float(log_ndtr(outcomes[known] * z[known]).mean()) for z in (scores, baseline_scores)
        )
        tally = self._tallies.value.by_model.setdefault(model, _Tally())
        tally.weight = _DECAY * tally.weight + len(known)
        tally.model += (loss - tally.model) * len(known) / tally.weight
        tally.baseline += (baseline_loss - tally.baseline) * len(known) / tally.weight
        tally.scored += len(known)

    def report(self) -> dict[str, Any]:
        figures = {
            model: {
                "metric": "log-loss",
                "higher_is_better": False,
                "model": tally.model,
                "baseline": tally.baseline,
                "baseline_name": _BASELINES[model],
                "scored": tally.scored,
            }
            for model, tally in self._tallies.value.by_model.items()
        }
        return {"accuracy": figures} if figures else {}
