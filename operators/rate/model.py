"""The network of Toropova and Tulupyeva (2020): a behaviour's rate, given a few of its gaps."""

from collections.abc import Mapping
from functools import cache, cached_property

import numpy as np
import polars as pl

from operators.days import DAY_US
from operators.rate.cases import GAPS, monthly_cases
from operators.rate.network import UNKNOWN, Network, Parents, Sample, climb
from operators.rate.options import Options
from state.arrays import Array

Columns = Mapping[str, Array]
"""Values by the name of their node, with NaN where unknown."""

NODES = ("rate", "n", *GAPS)
RATE, _N = 0, 1
EXPERT: Parents = ((), (RATE,), (RATE,), (RATE,), (RATE, _N), (RATE, _N), (RATE,))
RATE_EDGES = (0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
CLASSES = len(RATE_EDGES) + 1
CLASS_NAMES = ("<0.1", "0.1-0.2", "0.2-0.3", "0.3-0.5", "0.5-0.7", "0.7-1", ">=1")
TYPICAL_RATES = np.array([0.05, 0.15, 0.25, 0.4, 0.6, 0.85, 1.5])
MIN_CASES = 50
PARTS = 10_000
PERIOD_DAYS = 30
RARE = np.eye(CLASSES)[0]
"""The probabilities for someone with fewer than three episodes in a period."""

_PAPER_EDGES = (0.1, 0.5, 1.0, 7.0, 10.0, 20.0)
_N_EDGES = (4, 5, 7, 10, 13, 16, 22, 31, 45)
_QUANTILE_BINS = 12
_CASES_PER_BIN = 15


def rate_class(rate: Array) -> Array:
    return np.digitize(rate, RATE_EDGES)


def in_parts(p: Array) -> Array:
    """Round rows of probabilities to whole `PARTS`, so that each still adds up exactly."""
    parts: Array = np.rint(p.cumsum(axis=-1) * PARTS)
    parts[..., 1:] -= parts[..., :-1]
    return parts


def as_lists(parts: Array) -> pl.Series:
    """Turn rows of `PARTS` into lists of probabilities."""
    return pl.Series(parts / PARTS).cast(pl.List(pl.Float64))


def columns_of(frame: pl.DataFrame) -> Columns:
    return {name: frame[name].cast(pl.Float64).to_numpy() for name in NODES if name in frame}


class RateModel:
    """Bins and a network, fitted to cases. Only `t_next` may be unknown in them."""

    def __init__(self, cases: Columns, options: Options) -> None:
        self.edges = {"rate": np.array(RATE_EDGES), "n": np.array(_N_EDGES)} | {
            gap: np.array(_PAPER_EDGES) if options.bins == "paper" else _quantiles(cases[gap])
            for gap in GAPS
        }
        self.sample = Sample(self._states(cases), [len(self.edges[node]) + 1 for node in NODES])
        structure = EXPERT if options.structure == "expert" else _learned(self.sample)
        self.network = Network(self.sample, structure)

        classes = self.sample.states[:, RATE]
        counts = np.bincount(classes, minlength=CLASSES)
        totals = np.bincount(classes, cases["rate"], CLASSES)
        self.class_rates: Array = (totals + TYPICAL_RATES) / (counts + 1)
        """The mean rate in each class."""

    def rate_p(self, gaps: Columns) -> Array:
        """Return the probability of each rate class, given one or more columns of `GAPS`."""
        given = {gap: gaps[gap] for gap in GAPS if gap in gaps}
        return _unless_rare(self.network.posterior(RATE, self._states(given)), given)

    def rate_p_of_three(self, t12: Array, t23: Array) -> Array:
        """Do as `rate_p` does for the last two gaps, from a table."""
        rate_p = self._table_of_three[self._bins("t12", t12), self._bins("t23", t23)]
        return _unless_rare(rate_p, {"t12": t12, "t23": t23})

    @cached_property
    def _table_of_three(self) -> Array:
        t12, t23 = np.meshgrid(*(np.r_[-1, self.edges[gap]] for gap in GAPS[:2]), indexing="ij")
        states = self._states({"t12": t12.ravel(), "t23": t23.ravel()})
        return self.network.posterior(RATE, states).reshape(*t12.shape, CLASSES)

    def _bins(self, node: str, values: Array) -> Array:
        return np.where(np.isnan(values), UNKNOWN, self.edges[node].searchsorted(values, "right"))

    def _states(self, columns: Columns) -> Array:
        unknown = np.full(len(next(iter(columns.values()))), np.nan)
        return np.stack([self._bins(node, columns.get(node, unknown)) for node in NODES]).T


def _unless_rare(rate_p: Array, gaps: Columns) -> Array:
    """No case has gaps that do not fit in a period. They mean the lowest class."""
    t12, t23, t_min, t_max = (np.fmax(gaps.get(gap, 0.0), 0) for gap in GAPS[:-1])
    span = np.maximum(t12 + t23, np.maximum(t_min, t_max) + t_min)
    return np.where(np.reshape(span > PERIOD_DAYS + 1, (-1, 1)), RARE, rate_p)


def _quantiles(gaps: Array) -> Array:
    known = gaps[~np.isnan(gaps)]
    bins = min(_QUANTILE_BINS, len(known) // _CASES_PER_BIN)
    return np.unique(np.quantile(known, np.arange(1, bins) / bins)) if bins else known[:0]


def _learned(sample: Sample) -> Parents:
    """Climb on the complete cases. While they are the minority, `t_next` keeps its expert arc."""
    complete = sample.complete()
    if 2 * len(complete.states) >= len(sample.states):
        return climb(complete)
    return (*climb(Sample(sample.states[:, :-1], sample.sizes[:-1])), EXPERT[-1])


@cache
def poisson_model() -> RateModel:
    """Stand in until a behaviour has cases: users who act at random, at log-uniform rates."""
    random, users, days = np.random.default_rng(0), 6000, 31
    counts = random.poisson(days * np.geomspace(0.03, 4, users))
    times_us = np.sort(random.integers(days * DAY_US, size=counts.sum()))
    user = random.permutation(np.repeat(np.arange(users), counts))
    cases = monthly_cases(pl.DataFrame({"user": user, "ts_us": times_us}), days * DAY_US)
    return RateModel(columns_of(cases), Options())
