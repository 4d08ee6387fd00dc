"""Ridge and logistic regression that find a penalty for each group of columns."""

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression

from operators.hubs.calibration import ErrorSize
from state.arrays import Array

LEAST_SPREAD = 1e-5
"""A column that varies by less holds only rounding errors."""
_NEWTON_STEPS, _RIDGE_ROUNDS, _ROUNDS_PER_STEP = 6, 15, 2
_FIRST_PENALTY, _PENALTY_RANGE = 100.0, (1.0, 1e8)
_LEAST_CURVATURE = 1e-3


def fit_linear(rows: Array, outcomes: Array, groups: Array) -> tuple[Array, Array]:
    """Fit one scaled outcome, or logits for one-hot classes.

    Return the weights, with the intercept last, and for each row the prediction of a model that
    was fitted without it. For classes that prediction is approximate.
    """
    rows, outcomes = rows.astype(float), outcomes.astype(float)
    mean = rows.mean(0)
    spread = np.sqrt(np.bincount(groups, rows.var(0)) / np.bincount(groups))[groups]
    spread[spread < LEAST_SPREAD] = np.inf
    scaled = np.column_stack([(rows - mean) / spread, np.ones(len(rows))])
    if outcomes.shape[1] == 1:
        ridge = _Ridge(scaled, groups)
        ridge.solve(values := outcomes[:, 0], None, _RIDGE_ROUNDS)
        # Noisy users count less, but not as little as their variance says: in a squared error
        # they weigh most, and the line may not be straight.
        first, alike = ridge.left_out(), np.zeros(len(rows))
        precisions = ErrorSize.fit(first, values - first, alike)(first, alike) ** -0.5
        noise = max((precisions * np.square(values - first)).mean(), 1e-6 * precisions.mean())
        ridge.solve(values, precisions / noise, _RIDGE_ROUNDS)
        weights, left_out = ridge.weights[:, None], ridge.left_out()[:, None]
    else:
        weights, left_out = _softmax(scaled, outcomes, groups)
    weights[:-1] /= spread[:, None]
    weights[-1] -= mean @ weights[:-1]
    return weights, left_out


class _Ridge:
    """The penalties maximise the evidence, by the updates of MacKay (1992).

    The last column is the intercept, which has next to no penalty.
    """

    def __init__(self, rows: Array, groups: Array) -> None:
        self._rows, self._groups = rows, groups
        self._penalties = np.append(np.full(len(groups), _FIRST_PENALTY), 1e-6)
        self.weights = np.zeros(rows.shape[1])

    def solve(self, targets: Array, precisions: Array | None, rounds: int) -> None:
        """Without the targets' `precisions`, one noise level is estimated for all."""
        rows, groups = self._rows, self._groups
        self._targets = targets
        self._weighted = rows if precisions is None else rows * precisions[:, None]
        gram, moments = self._weighted.T @ rows, self._weighted.T @ targets
        for _ in range(rounds):
            self._inverse = np.linalg.inv(gram + np.diag(self._penalties))
            self.weights = self._inverse @ moments
            determined = (1 - self._penalties * self._inverse.diagonal())[:-1]
            noise = 1.0
            if precisions is None:
                error = np.square(targets - rows @ self.weights).sum()
                noise = error / max(len(rows) - 1 - determined.sum(), 1)
            size = np.bincount(groups, np.square(self.weights[:-1])) + 1e-18
            penalties = noise * np.bincount(groups, determined) / size
            self._penalties[:-1] = penalties.clip(*_PENALTY_RANGE)[groups]

    def left_out(self) -> Array:
        leverage = (self._weighted @ self._inverse * self._rows).sum(1)
        errors = self._targets - self._rows @ self.weights
        predictions: Array = self._targets - errors / np.maximum(1 - leverage, 1e-3)
        return predictions


def _softmax(rows: Array, outcomes: Array, groups: Array) -> tuple[Array, Array]:
    """Fit each class against the rest by Newton's method, then a softmax over their logits."""
    classes, each_weights, each_left_out = outcomes.shape[1], [], []
    for wanted in outcomes.T:
        ridge = _Ridge(rows, groups)
        ridge.weights[-1] = special.logit((wanted.sum() + 1) / (len(wanted) + 2))
        for _ in range(_NEWTON_STEPS):
            logits = rows @ ridge.weights
            chance = special.expit(logits)
            curvature = np.maximum(chance * (1 - chance), _LEAST_CURVATURE)
            ridge.solve(logits + (wanted - chance) / curvature, curvature, _ROUNDS_PER_STEP)
        each_weights.append(ridge.weights)
        each_left_out.append(ridge.left_out())
    left_out = np.column_stack(each_left_out)
    # One made-up sample of each class keeps a class that these rows lack possible.
    softmax = LogisticRegression(max_iter=1000).fit(
        np.vstack([left_out, np.tile(left_out.mean(0), (classes, 1))]),
        np.concatenate([outcomes.argmax(1), np.arange(classes)]),
    )
    slopes, intercepts = softmax.coef_.T, softmax.intercept_
    if classes == 2:  # scikit-learn then gives the second class's logit alone.
        slopes, intercepts = slopes * [-0.5, 0.5], intercepts * [-0.5, 0.5]
    weights = np.column_stack(each_weights) @ slopes
    weights[-1] += intercepts
    return weights, left_out @ slopes + intercepts
