"""Each user's own past, and the Gaussian process that forecasts from it (the paper's PGP)."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from operators.activity.observation import FEATURES
from operators.activity.probit import slope_and_curvature
from state.arrays import Array, kernel
from state.scope import Scope
from state.tables import Rows, UserRows

WINDOW_DAYS = 28
"""W. Day t is kept in slot t mod W."""

_BIAS_VARIANCE = 0.1  # θ0
_SIGNAL_VARIANCE = 4.0  # θ1
_POOLING = 100.0  # κ
_LAG_DECAY = 2 ** (-1 / 120)  # γ
_RATE_DECAY = 2 ** (-1 / 14)  # δ
_FEATURE_DECAY = 2 ** (-1 / 7)  # η
_MIN_PRECISION = 1e-6

_LAGS = np.arange(WINDOW_DAYS + 1)
_TAPER = _LAG_DECAY ** (_LAGS / 2)  # Without it, decayed sums need not be positive definite.
_PRIOR_LAG_SUMS = 10 * 0.5**_LAGS

_BLOCK_USERS = 64


class Prior(NamedTuple):
    """Each user's latent state on the coming day, judged from their own past."""

    level: Array
    """ℓ: the mean that their rate of activity alone implies."""
    mean: Array
    """m."""
    variance: Array
    """v."""


class Personal:
    """The window of recent days and the decayed sums of each user, and the population's rate."""

    def __init__(self, scope: Scope) -> None:
        window = (np.float32, WINDOW_DAYS)
        self.rows = scope.add(
            UserRows(
                "activity.personal",
                {
                    "outcomes": (np.int8, WINDOW_DAYS),  # x
                    "features": (np.float32, (WINDOW_DAYS, FEATURES)),  # F
                    "surprises": window,  # y
                    "readings": window,  # s̃
                    "precisions": window,  # τ
                    "lag_sums": (np.float32, WINDOW_DAYS + 1),  # c
                    "mean_features": (np.float32, FEATURES),  # F̄
                    "active_days": np.float64,  # a
                    "known_days": np.float64,  # n
                    "gap_days": np.int32,
                    "age_days": np.int32,
                    "rate": np.float64,  # p, of the open day
                    "variance": np.float64,  # v, of the open day
                },
            )
        )
        self.population = scope.add(
            Rows("activity.population", {"active_days": np.float64, "known_days": np.float64})
        )
        self.population.resize(1)

    def forecast(self, day: int, users: Array) -> Prior:
        """Predict `day` (equations 16 to 18). The users' kernels are pooled with each other's."""
        rows, population = self.rows, self.population
        usual = (population["active_days"][0] + 1) / (population["known_days"][0] + 2)
        rate = (rows["active_days"][users] + 2 * usual) / (rows["known_days"][users] + 2)
        rate = rate.clip(0.001, 0.999)
        level = math.sqrt(1 + _SIGNAL_VARIANCE) * ndtri(rate)

        pooled = _TAPER * rows["lag_sums"][users].sum(axis=0, dtype=np.float64) + _PRIOR_LAG_SUMS
        prior = Prior(level, np.empty(len(users)), np.empty(len(users)))
        slots = (day - _LAGS) % WINDOW_DAYS
        evidence = rows["lag_sums"], rows["readings"], rows["precisions"]
        _regress(users, slots, pooled / pooled[0], *evidence, *prior)
        rows["rate"][users], rows["variance"][users] = rate, prior.variance
        return prior

    def observe(
        self, day: int, users: Array, scores: Array, outcomes: Array, features: Array
    ) -> None:
        """Take in `day`, for which these users were forecast with `scores` (z)."""
        rows, slot = self.rows, day % WINDOW_DAYS
        known, active = outcomes != 0, outcomes > 0
        rows["outcomes"][users, slot] = outcomes
        rows["features"][users, slot] = features
        _match_moments(
            users, slot, scores, outcomes, rows["variance"], rows["readings"], rows["precisions"]
        )
        surprises = known * (active - rows["rate"][users])
        slots = (day - _LAGS) % WINDOW_DAYS
        _add_lag_products(users, slots, surprises, rows["surprises"], rows["lag_sums"])
        rows["active_days"][users] = _RATE_DECAY * rows["active_days"][users] + active
        rows["known_days"][users] = _RATE_DECAY * rows["known_days"][users] + known

        seen, mean_features = users[known], rows["mean_features"]
        mean_features[seen] += (1 - _FEATURE_DECAY) * (features[known] - mean_features[seen])
        rows["age_days"][seen] += 1
        rows["gap_days"][seen] += 1
        rows["gap_days"][users[active]] = 0

    def observe_population(self, sample: Array) -> None:
        """Update the rate that new users start from, with a fair sample of the day's outcomes."""
        for column, counted in ("active_days", sample > 0), ("known_days", sample != 0):
            self.population[column][0] *= _RATE_DECAY
            self.population[column][0] += np.count_nonzero(counted)


@kernel
def _regress(
    users: Array,
    slots: Array,
    pooled: Array,
    lag_sums: Array,
    readings: Array,
    precisions: Array,
    level: Array,
    mean: Array,
    variance: Array,
) -> None:
    """Fill `mean` and `variance` by Gaussian-process regression on each user's window.

    Users are solved in blocks, one to a lane, so that the innermost loops are SIMD. For all lanes
    to take the same steps, the system is I + √τ·K·√τ and not K + 1/τ: a missing day is then a row
    of the identity. Two more rows border it, one for the coming day and one for the readings.
    Eliminating the past days leaves v and ℓ − m in that border.
    """
    # Single precision is enough: τ < 1, so the eigenvalues lie between 1 and about 115.
    covariance = np.zeros((WINDOW_DAYS + 1, _BLOCK_USERS), np.float32)
    weight = np.zeros((WINDOW_DAYS + 1, _BLOCK_USERS), np.float32)
    residual = np.zeros((WINDOW_DAYS + 1, _BLOCK_USERS), np.float32)
    system = np.zeros((WINDOW_DAYS + 2, WINDOW_DAYS + 1, _BLOCK_USERS), np.float32)
    lags = np.zeros(WINDOW_DAYS + 1, np.int64)
    for first in range(0, len(users), _BLOCK_USERS):
        lanes = min(_BLOCK_USERS, len(users) - first)
        for lane in range(lanes):
            user = users[first + lane]
            scale = _SIGNAL_VARIANCE / (lag_sums[user, 0] + _POOLING)
            for lag in range(WINDOW_DAYS + 1):
                blend = _TAPER[lag] * lag_sums[user, lag] + _POOLING * pooled[lag]
                covariance[lag, lane] = _BIAS_VARIANCE + scale * blend
                precision = precisions[user, slots[lag]]
                weight[lag, lane] = math.sqrt(precision) if precision > _MIN_PRECISION else 0.0
                residual[lag, lane] = readings[user, slots[lag]] - level[first + lane]
            weight[0, lane], residual[0, lane] = 1.0, 0.0

        past = 0  # Days that no lane knows are left out, which makes long outages cheap.
        for lag in range(WINDOW_DAYS, -1, -1):
            for lane in range(lanes):
                if weight[lag, lane] > 0:
                    lags[past] = lag
                    past += 1
                    break
        past -= 1  # The last is lag 0, the coming day.

        for row in range(past + 1):
            lag = lags[row]
            for column in range(row + 1):
                other = lags[column]
                noise = np.float32(row == column and row < past)
                for lane in range(lanes):
                    both = weight[lag, lane] * weight[other, lane]
                    system[row, column, lane] = both * covariance[other - lag, lane] + noise
            for lane in range(lanes):
                system[past + 1, row, lane] = weight[lag, lane] * residual[lag, lane]

        _eliminate(system, past)
        for lane in range(lanes):
            variance[first + lane] = system[past, past, lane]
            mean[first + lane] = level[first + lane] - system[past + 1, past, lane]


@kernel
def _eliminate(system: Array, pivots: int) -> None:
    """Take `pivots` steps of LDLᵀ on each lane's lower triangle, which has two rows more.

    Lanes that hold no user are worked too, and never read: loops of a fixed length are faster.
    """
    factor = np.empty(_BLOCK_USERS, np.float32)
    for pivot in range(pivots):
        for column in range(pivot + 1, pivots + 1):
            for lane in range(_BLOCK_USERS):
                factor[lane] = system[column, pivot, lane] / system[pivot, pivot, lane]
            for row in range(column, pivots + 2):
                for lane in range(_BLOCK_USERS):
                    system[row, column, lane] -= factor[lane] * system[row, pivot, lane]


@kernel
def _match_moments(
    users: Array,
    slot: int,
    scores: Array,
    outcomes: Array,
    variances: Array,
    readings: Array,
    precisions: Array,
) -> None:
    """Store each outcome as the Gaussian reading with the same effect (ADF, equations 22 to 25)."""
    for place in range(len(users)):
        user = users[place]
        readings[user, slot] = precisions[user, slot] = 0.0
        if outcomes[place]:
            g, w = slope_and_curvature(float(outcomes[place]), scores[place])
            variance = variances[user]
            readings[user, slot] = math.sqrt(1 + variance) * (scores[place] + g / w)
            precisions[user, slot] = w / (1 + variance - variance * w)


@kernel
def _add_lag_products(
    users: Array, slots: Array, today: Array, surprises: Array, lag_sums: Array
) -> None:
    for place in range(len(users)):
        user, surprise = users[place], today[place]
        lag_sums[user, 0] = _LAG_DECAY * lag_sums[user, 0] + surprise * surprise
        for lag in range(1, WINDOW_DAYS + 1):
            product = surprise * surprises[user, slots[lag]]
            lag_sums[user, lag] = _LAG_DECAY * lag_sums[user, lag] + product
        surprises[user, slots[0]] = surprise  # Only now: the slot held the oldest lag.
