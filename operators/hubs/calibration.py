"""Intervals and probabilities, from the errors on samples that the networks did not learn from."""

from typing import Self

import msgspec
import numpy as np
from scipy import optimize, special

from state.arrays import Array

_LEVELS = np.linspace(0.01, 0.99, 99)
_INTERVAL = [9, 89]  # The levels 0.1 and 0.9.
_KERNEL_WIDTH = 0.1


class ErrorSize(msgspec.Struct, frozen=True):
    """The mean absolute error, as a broken line over the predictions."""

    knots: list[float]
    sizes: list[float]
    """The size at each knot, and then what having no past outcome adds to it."""

    @classmethod
    def fit(cls, predicted: Array, errors: Array, is_new: Array) -> Self:
        levels = np.linspace(0.01, 0.99, np.clip(len(errors) // 100, 1, 6))
        knots = np.unique(np.quantile(predicted, levels)).tolist()
        sizes = optimize.nnls(_basis(knots, predicted, is_new > is_new.all()), np.abs(errors))[0]
        sizes[:-1] = np.maximum(sizes[:-1], 0.05 * np.abs(errors).mean() + 1e-9)
        return cls(knots, sizes.tolist())

    def __call__(self, predicted: Array, is_new: Array) -> Array:
        size: Array = _basis(self.knots, predicted, is_new) @ self.sizes
        return size


def _basis(knots: list[float], predicted: Array, is_new: Array) -> Array:
    hats = (np.interp(predicted, knots, hat) for hat in np.eye(len(knots)))
    return np.column_stack([*hats, is_new])


class Calibration(msgspec.Struct, frozen=True):
    """What holds after one number of days. Outcomes and predictions are scaled."""

    linear_share: float
    network_share: float
    forest_share: float
    size: ErrorSize = ErrorSize([0.0], [1.0, 0.0])
    errors: list[float] = []
    """The percentiles of the errors, in units of their usual size."""

    @classmethod
    def fit(
        cls, linear: Array, network: Array, forest: Array, outcomes: Array, is_new: Array
    ) -> Self:
        """Find the blend of the three parts with the least error, and then describe its errors."""
        parts = np.stack([linear, network, forest], 2)
        if outcomes.shape[1] > 1:
            # This also undoes the focal loss's pull towards even odds.
            def loss(shares: Array) -> float:
                return float(-(special.log_softmax(parts @ shares, 1) * outcomes).sum(1).mean())

            shares = optimize.minimize(loss, [1.0, 0.5, 0.0], bounds=[(0, 2), (0, 3), (0, 2)]).x
            return cls(float(shares[0]), float(shares[1]), float(shares[2]))
        # The network adds to the linear model, and the forest takes a part of its place.
        moves, wanted = np.hstack([network, forest - linear]), (outcomes - linear)[:, 0]
        # Newcomers' errors are often far larger, and would drown what the others show.
        noise = np.bincount(kind := is_new.astype(int), np.abs(wanted))[kind] + 1e-9
        weights = np.bincount(kind)[kind] / noise
        best = optimize.lsq_linear(moves * weights[:, None], wanted * weights, (0, 1), "bvls")
        added, taken = map(float, best.x)
        predicted = parts[:, 0] @ [1 - taken, added, taken]
        errors = outcomes[:, 0] - predicted
        size = ErrorSize.fit(predicted, errors, is_new)
        percentiles = np.quantile(errors / size(predicted, is_new), _LEVELS, method="weibull")
        return cls(1 - taken, added, taken, size, percentiles.tolist())

    def interval(self, predicted: Array, is_new: Array) -> Array:
        """Return [user, (low, high)], which holds 80% of outcomes and always the prediction."""
        low, high = np.take(self.errors, _INTERVAL)
        reach: Array = np.outer(self.size(predicted, is_new), [min(low, 0), max(high, 0)])
        return np.add(predicted[:, None], reach)

    def chance_below(self, limit: float, predicted: Array, is_new: Array) -> Array:
        gap = (limit - predicted) / self.size(predicted, is_new)
        within = special.expit((gap[:, None] - self.errors) / _KERNEL_WIDTH).mean(1)
        # The percentiles say nothing of the outer hundredths, which get a broad tail.
        chance: Array = 0.98 * within + 0.02 * special.expit(gap)
        return chance


def class_lifts(chances: Array) -> Array:
    """Find each class's factor that gives the best macro-F1, if these probabilities are right.

    Macro-F1 counts every class alike, so it pays to name a rare class before it is the likeliest.
    """

    def expected_f1(lifts: Array) -> float:
        said = np.eye(len(lifts))[(chances * lifts).argmax(1)]
        return float((2 * (said * chances).sum(0) / ((said + chances).sum(0) + 1e-9)).mean())

    lifts: Array = (chances.mean(0) + 1e-9) ** -0.5
    for step in (2, 1.4, 1.2, 1.1):
        for changed in np.eye(len(lifts)):
            lifts = max((lifts * step ** (way * changed) for way in (0, 1, -1)), key=expected_f1)
    return lifts
