"""When the next episode comes: a life table for each behaviour and rate class.

Each bin of the gap has a constant hazard: the returns in it, over the time spent waiting in it.
Those who have not returned add waiting time and no return, so their silence is learnt from too.
"""

import numpy as np

from operators.rate.model import CLASSES, TYPICAL_RATES
from state.arrays import Array
from state.scope import Scope
from state.tables import Rows

NEXT_EDGES = (0.1, 0.5, 1, 2, 3, 5, 7, 10, 14, 20, 30, 60, 120, 365)
"""In days. The last bin is open."""
BINS = len(NEXT_EDGES)
"""The closed bins."""
BOUNDS = np.array((0, *NEXT_EDGES))
_WIDTHS = np.diff(BOUNDS)
_DECAY = 2 ** (-1 / 90)


class Returns:
    """Arrays are indexed `[behavior, class, bin]`."""

    def __init__(self, scope: Scope) -> None:
        cells = (np.float64, (CLASSES, BINS))
        self._table = scope.add(Rows("rate.returns", {"count": cells, "days": cells}, lookup=True))

    def fit(self, behaviors: int) -> None:
        self._table.resize(behaviors)

    def learn(self, count: Array, waited_days: Array) -> None:
        for column, today in (("count", count), ("days", waited_days)):
            self._table[column][:] = _DECAY * self._table[column] + today

    def next_p(self) -> Array:
        return _probabilities(self._hazards())

    def pooled_next_p(self) -> Array:
        """The baseline: one table for all the classes of a behaviour."""
        count, days = (self._table[c].sum(axis=1, keepdims=True) for c in ("count", "days"))
        return _probabilities((count + 1) / (days + 1 / TYPICAL_RATES.mean()))

    def due_days(self, quantile: float) -> Array:
        """Return a quantile of the gap, at most a year, among the gaps beyond the first bin.

        Shorter ones are steps of one sitting. In a click stream they are nearly all of the gaps,
        and would make everyone overdue each night.
        """
        hazards, widths = self._hazards()[..., 1:], _WIDTHS[1:]
        before = (hazards * widths).cumsum(axis=-1) - hazards * widths
        spent = ((-np.log1p(-quantile) - before) / hazards).clip(0, widths)
        due: Array = NEXT_EDGES[0] + spent.sum(axis=-1)
        return due

    def _hazards(self) -> Array:
        """Smooth each cell with one return at its class's typical pace."""
        hazards: Array = (self._table["count"] + 1) / (
            self._table["days"] + 1 / TYPICAL_RATES[:, None]
        )
        return hazards


def _probabilities(hazards: Array) -> Array:
    """Give each bin the chance of waiting until its start, less that of waiting until its end."""
    p = np.ones((*hazards.shape[:-1], BINS + 1))
    p[..., 1:] = np.exp(-(hazards * _WIDTHS).cumsum(axis=-1))
    p[..., :-1] -= p[..., 1:]
    return p
