"""The read-out: an online probit regression that turns the processes into calibrated scores."""

import numpy as np

from operators.activity.observation import FEATURES
from operators.activity.personal import WINDOW_DAYS, Personal, Prior
from operators.activity.probit import NEWTON_STEPS, day_shock, slope_and_curvature
from operators.activity.regression import MEMORY, accumulate, combine
from operators.activity.social import Influence
from operators.days import weekday
from state.arrays import Array, kernel
from state.scope import Scope
from state.tables import Rows, UserRows

_TERMS = 16 + 2 * FEATURES
_PRIOR_PRECISION = 20.0 * np.eye(_TERMS)
_MAX_SCORE = 4.0


class Readout:
    """The regression, and the terms and score that it gave each user for the open day."""

    def __init__(self, scope: Scope, personal: Personal) -> None:
        self._personal = personal
        self.forecasts = scope.add(
            UserRows(
                "activity.forecasts",
                {
                    "made": np.bool_,
                    "day": np.int32,
                    "terms": (np.float32, _TERMS),  # ψ
                    "score": np.float64,  # z
                },
            )
        )
        self.fit = scope.add(
            Rows(
                "activity.readout",
                {
                    "coefficients": (np.float64, _TERMS),  # β
                    "precision": (np.float64, (_TERMS, _TERMS)),  # H
                    "shock": np.float64,  # b
                },
            )
        )
        self.fit.append(precision=[_PRIOR_PRECISION])
        self.fit["coefficients"][0, :2] = 1  # To begin with, the personal process as it is.

    def forecast(self, day: int, users: Array, prior: Prior, influence: Influence) -> Array:
        """Return and keep the users' scores z for `day`. The probability of activity is Φ(z)."""
        past, yesterday = self._personal.rows, (day - 1) % WINDOW_DAYS
        spread = np.sqrt(1 + prior.variance)
        columns = (
            prior.level / spread,
            (prior.mean - prior.level) / spread,
            1,
            *(np.arange(7) == weekday(day)),
            np.log1p(past["gap_days"][users]),
            np.log1p(past["age_days"][users]),
            past["outcomes"][users, yesterday],
            self.fit["shock"][0],
            *past["features"][users, yesterday].T,
            *past["mean_features"][users].T,
            influence.shift / spread,
            np.log1p(influence.degree),
        )
        terms = np.empty((len(users), _TERMS), np.float32)
        for term, column in zip(terms.T, columns, strict=True):
            term[:] = column
        scores = combine(terms, self.fit["coefficients"][0]).clip(-_MAX_SCORE, _MAX_SCORE)
        for name, value in {"made": True, "day": day, "terms": terms, "score": scores}.items():
            self.forecasts[name][users] = value
        return scores

    def observe(self, users: Array, sample: Array) -> None:
        """Refit on the known outcomes in `sample`, with the faded last fit as the prior."""
        self.fit["shock"][0] = day_shock(sample, self.forecasts["score"][users])
        if not sample.any():
            return
        outcomes, terms = sample[sample != 0], self.forecasts["terms"][users[sample != 0]]
        coefficients, precision = self.fit["coefficients"][0], self.fit["precision"][0]
        start = coefficients.copy()
        faded = MEMORY * precision + (1 - MEMORY) * _PRIOR_PRECISION
        for _ in range(NEWTON_STEPS):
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
