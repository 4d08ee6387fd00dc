"""The read-out: an online probit regression that turns the processes into calibrated scores."""

import numpy as np

from operators.activity.observation import FEATURES
from operators.activity.personal import WINDOW_DAYS, Personal, Prior
from operators.activity.probit import MAX_SCORE, day_shock, refit
from operators.activity.regression import as_terms, combine
from operators.activity.social import Influence
from operators.days import weekday
from state.arrays import Array
from state.scope import Scope
from state.tables import Rows, UserRows

_TERMS = 16 + 2 * FEATURES
_RIDGE = 20.0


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
        self.fit.append(precision=[_RIDGE * np.eye(_TERMS)])
        self.fit["coefficients"][0, :2] = 1  # To begin with, the personal process as it is.

    def forecast(self, day: int, users: Array, prior: Prior, influence: Influence) -> Array:
        """Return and keep the users' scores z for `day`. The probability of activity is Φ(z)."""
        past, yesterday = self._personal.rows, (day - 1) % WINDOW_DAYS
        spread = np.sqrt(1 + prior.variance)
        terms = as_terms(
            len(users),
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
        scores = combine(terms, self.fit["coefficients"][0]).clip(-MAX_SCORE, MAX_SCORE)
        for name, value in {"made": True, "day": day, "terms": terms, "score": scores}.items():
            self.forecasts[name][users] = value
        return scores

    def observe(self, users: Array, sample: Array) -> None:
        """Refit on the known outcomes in `sample`, with the faded last fit as the prior."""
        self.fit["shock"][0] = day_shock(sample, self.forecasts["score"][users])
        coefficients, precision = self.fit["coefficients"][0], self.fit["precision"][0]
        terms = self.forecasts["terms"][users[sample != 0]]
        refit(coefficients, precision, _RIDGE, terms, sample[sample != 0])
