"""The probit likelihood Φ(x·z), where x is +1 if active, −1 if idle and 0 if unknown."""

import math

import numpy as np

from operators.activity.regression import MEMORY, accumulate, combine
from state.arrays import Array, inlined, kernel

MAX_SCORE = 4.0
"""No published score lies further from 0."""

_NEWTON_STEPS = 3
_SHOCK_PRECISION = 10.0
_FAR_TAIL = -30.0  # A little further out, φ and Φ both underflow.


@inlined
def slope_and_curvature(outcome: float, score: float) -> tuple[float, float]:
    """Return g and w: the first derivative of log Φ(x·z) in z, and minus the second. x is ±1."""
    margin = outcome * score
    if margin < _FAR_TAIL:
        hazard = -margin - 1 / (margin + 2 / margin)
    else:
        density = math.exp(-0.5 * margin * margin) * math.sqrt(2 / math.pi)
        hazard = density / math.erfc(-margin * math.sqrt(0.5))
    return outcome * hazard, hazard * (hazard + margin)


@kernel
def day_shock(outcomes: Array, scores: Array) -> float:
    """Return b: the shift of all scores that best explains the known outcomes, shrunk to 0."""
    shock = 0.0
    for _ in range(_NEWTON_STEPS):
        slope, curvature = -_SHOCK_PRECISION * shock, _SHOCK_PRECISION
        for user in range(len(outcomes)):
            if outcomes[user]:
                g, w = slope_and_curvature(float(outcomes[user]), scores[user] + shock)
                slope += g
                curvature += w
        shock += slope / curvature
    return shock


def refit(
    coefficients: Array, precision: Array, ridge: float, terms: Array, outcomes: Array
) -> None:
    """Update a regression's β and H in place on outcomes of ±1.

    The prior is the last fit, with its precision faded toward `ridge` times the identity.
    """
    if not len(outcomes):
        return
    start = coefficients.copy()
    faded = MEMORY * precision + (1 - MEMORY) * ridge * np.eye(len(start))
    for _ in range(_NEWTON_STEPS):
        slopes, curvatures = _derivatives(outcomes, combine(terms, coefficients))
        precision[:], gradient = faded, faded @ (start - coefficients)
        accumulate(terms, curvatures, slopes, precision, gradient)
        coefficients += np.linalg.solve(precision, gradient)


@kernel
def _derivatives(outcomes: Array, scores: Array) -> tuple[Array, Array]:
    slopes, curvatures = np.empty(len(scores)), np.empty(len(scores))
    for user in range(len(scores)):
        slopes[user], curvatures[user] = slope_and_curvature(float(outcomes[user]), scores[user])
    return slopes, curvatures
