"""Ridge regression that finds a penalty for each group of columns, and its own honest errors."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from state.arrays import Array

LEAST_SPREAD = 1e-5
"""A column that varies by less holds only rounding errors."""
_ROUNDS = 25
_PENALTY_RANGE = (1.0, 1e8)


def fit_linear(rows: Array, outcomes: Array, groups: Array) -> tuple[Array, Array]:
    """Fit one scaled outcome, or logits for one-hot classes.

    Return the weights, with the intercept last, and for each row the prediction of a model that
    was fitted without it.
    """
    weights, left_out = _ridge(rows.astype(float), outcomes.astype(float), groups)
    classes = outcomes.shape[1]
    if classes == 1:
        return weights, left_out
    # One made-up sample of each class keeps a class that these rows lack possible.
    scores = np.vstack([left_out, np.tile(left_out.mean(0), (classes, 1))])
    labels = np.concatenate([outcomes.argmax(1), np.arange(classes)])
    softmax = LogisticRegression(C=10.0, max_iter=500).fit(scores, labels)
    slopes, intercepts = softmax.coef_.T, softmax.intercept_
    if classes == 2:  # scikit-learn then gives the second class's logit alone.
        slopes, intercepts = slopes * [-0.5, 0.5], intercepts * [-0.5, 0.5]
    weights = weights @ slopes
    weights[-1] += intercepts
    return weights, left_out @ slopes + intercepts


def _ridge(rows: Array, outcomes: Array, groups: Array) -> tuple[Array, Array]:
    """The penalties maximise the evidence, by the updates of MacKay (1992)."""
    count, row_mean, outcome_mean = len(rows), rows.mean(0), outcomes.mean(0)
    spread = np.sqrt(np.bincount(groups, rows.var(0)) / np.bincount(groups))[groups]
    spread[spread < LEAST_SPREAD] = np.inf
    rows, centred = (rows - row_mean) / spread, outcomes - outcome_mean
    gram, moments, total = rows.T @ rows, rows.T @ centred, np.square(centred).sum()
    penalties = np.full(len(gram), 100.0)
    for _ in range(_ROUNDS):
        inverse = np.linalg.inv(gram + np.diag(penalties))
        weights = inverse @ moments
        determined = 1 - penalties * inverse.diagonal()
        error = total - (weights * (2 * moments - gram @ weights)).sum()
        noise = max(error, 1e-9) / max(count - 1 - determined.sum(), 1)
        size = np.bincount(groups, np.square(weights).sum(1)) + 1e-18
        penalties = (noise * np.bincount(groups, determined) / size).clip(*_PENALTY_RANGE)[groups]
    leverage = (rows @ inverse * rows).sum(1, keepdims=True) + 1 / count
    left_out = outcomes - (centred - rows @ weights) / np.maximum(1 - leverage, 1e-3)
    weights /= spread[:, None]
    return np.vstack([weights, outcome_mean - row_mean @ weights]), left_out
