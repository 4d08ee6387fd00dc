"""Interpolated Kneser-Ney smoothing, whoever holds the counts.

From uniform over the symbols seen, through the contexts of k = 0 to 4 symbols:

    p_k(y) = (max(a(y) − D, 0) + (θ + D·t) · p_(k−1)(y)) / (A + θ)

Unrolled, p(y) = floor + Σ gain_k · max(a_k(y) − D_k, 0). That is the form used here, because a
symbol that no context has seen then costs nothing.
"""

import numpy as np

from state.arrays import Array, inlined

LONGEST_CONTEXT = 4
ORDERS = LONGEST_CONTEXT + 1

LEVEL = np.dtype(
    [
        ("discount", np.float64),  # D
        ("strength", np.float64),  # θ
        ("total", np.float64),  # A
        ("kinds", np.float64),  # t
        ("count", np.float64),  # a(y), for the symbol being learned
        ("gain", np.float64),
    ]
)
"""One order of a model. D and θ are kept; the rest describes the context at hand."""

FIRST_DISCOUNT, FIRST_STRENGTH = 0.75, 1.0
DISCOUNT_RANGE, STRENGTH_RANGE = (0.05, 0.98), (0.05, 1000.0)
TUNING_RATE = 0.02


@inlined
def set_gains(levels: Array, symbols_seen: int) -> float:
    """Work out the gains from the totals and kinds. Return the floor, which every symbol gets."""
    left = 1.0
    for order in range(LONGEST_CONTEXT, -1, -1):
        level = levels[order]
        level["gain"] = left * (1.0 / (level["total"] + level["strength"]))
        left = level["gain"] * (level["strength"] + level["discount"] * level["kinds"])
    return left / symbols_seen


@inlined
def credit(level: Array, count: float) -> float:
    """Return what a count at one level adds to a symbol's probability."""
    return float(level["gain"] * max(count - level["discount"], 0.0))


@inlined
def probability(levels: Array, floor: float) -> float:
    """Return p(y) for the symbol whose counts the levels hold."""
    for order in range(ORDERS):
        floor += credit(levels[order], levels[order]["count"])
    return floor


@inlined
def tune(levels: Array, floor: float, pace: float) -> None:
    """Take a small step up the slope of log p(y), in each logit D and log θ, to first order."""
    step = pace * TUNING_RATE / probability(levels, floor)
    shorter = floor  # The part of p(y) that comes through the shorter contexts.
    for order in range(ORDERS):
        level = levels[order]
        if level["total"] == 0:
            break
        discount, strength = level["discount"], level["strength"]
        passed = shorter / (strength + discount * level["kinds"])
        shorter += credit(level, level["count"])
        by_discount = level["kinds"] * passed - level["gain"] * (level["count"] > 0)
        by_strength = passed - shorter / (level["total"] + strength)
        discount += step * by_discount * (discount * (1 - discount)) ** 2
        strength += step * by_strength * strength**2
        level["discount"] = min(max(discount, DISCOUNT_RANGE[0]), DISCOUNT_RANGE[1])
        level["strength"] = min(max(strength, STRENGTH_RANGE[0]), STRENGTH_RANGE[1])
