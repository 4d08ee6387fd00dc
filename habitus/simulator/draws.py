"""Seeded random streams, and the array types that the simulator passes around."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


class Stream(IntEnum):
    """Each layer has its own stream, so it can be replayed without the others."""

    WEATHER = 0
    STUDENTS = 1
    DECLARED_FRIENDS = 2
    HABITS = 3
    ROUTINE = 4
    OUTCOMES = 5

    def generator(self, seed: int) -> np.random.Generator:
        """Return a generator at the start of this stream."""
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(self.value,)))


def happens(rng: np.random.Generator, log_odds: Floats) -> Bools:
    """Toss one coin per element, with the given log-odds of `True`."""
    return rng.random(log_odds.shape) * (1.0 + np.exp(-log_odds)) < 1.0


def wander(rng: np.random.Generator, values: Floats, correlation: float) -> Floats:
    """Take one autoregressive step that leaves standard normal values standard normal."""
    renewal = float(np.sqrt(1.0 - correlation**2))
    return correlation * values + renewal * rng.standard_normal(values.shape)
