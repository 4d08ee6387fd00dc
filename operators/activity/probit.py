"""The probit likelihood Φ(x·z), where x is +1 if active, −1 if idle and 0 if unknown."""

import math

from state.arrays import Array, kernel

NEWTON_STEPS = 3
_SHOCK_PRECISION = 10.0
_FAR_TAIL = -30.0  # A little further out, φ and Φ both underflow.


@kernel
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
    for _ in range(NEWTON_STEPS):
        slope, curvature = -_SHOCK_PRECISION * shock, _SHOCK_PRECISION
        for user in range(len(outcomes)):
            if outcomes[user]:
                g, w = slope_and_curvature(float(outcomes[user]), scores[user] + shock)
                slope += g
                curvature += w
        shock += slope / curvature
    return shock
