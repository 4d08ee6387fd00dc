"""Today's probability at a set hour, for the users who have not been active yet.

In a stream, "nothing yet" does not mean idle, so the day's outcomes cannot be revealed to the field
early. What is known of everyone is E: whether they were active before the hour. One regression says
how likely that was. The surprise in it, across the population and among a user's friends, goes into
a second regression, for the rest of the day.
"""

from typing import NamedTuple

import numpy as np

from operators.activity.observation import Roster
from operators.activity.probit import MAX_SCORE, day_shock, refit
from operators.activity.regression import as_terms, combine
from operators.activity.social import Social
from state.arrays import Array
from state.scope import Scope
from state.tables import Rows

PANEL_USERS = 10_000
"""The regressions learn from this many users, the first by key: plenty for six coefficients."""

_RIDGE = 1.0


class Verdicts(NamedTuple):
    """A day's nowcasts for the panel, once their outcomes are known."""

    outcomes: Array
    scores: Array
    morning_scores: Array


class _Regressions:
    """A probit regression for each hour of the day. Each starts out as its second term."""

    def __init__(self, scope: Scope, name: str, terms: int) -> None:
        columns = {"coefficients": (np.float64, terms), "precision": (np.float64, (terms, terms))}
        self._fits = scope.add(Rows(name, columns))
        self._fits.append(precision=[_RIDGE * np.eye(terms)] * 24)
        self._fits["coefficients"][:, 1] = 1

    def scores(self, hour: int, terms: Array) -> Array:
        return combine(terms, self._fits["coefficients"][hour]).clip(-MAX_SCORE, MAX_SCORE)

    def learn(self, hour: int, terms: Array, outcomes: Array) -> None:
        fits = self._fits
        refit(fits["coefficients"][hour], fits["precision"][hour], _RIDGE, terms, outcomes)


class Nowcast:
    """The two regressions of each hour, and the panel's nowcasts of the open day."""

    def __init__(self, scope: Scope, social: Social) -> None:
        self._social = social
        self._early = _Regressions(scope, "activity.early", terms=2)
        self._later = _Regressions(scope, "activity.later", terms=4)
        self._open = scope.add(
            Rows(
                "activity.nowcasts",
                {"user": np.int32, "hour": np.int8, "terms": (np.float32, 4), "score": np.float64},
                user_columns=("user",),
            )
        )

    def predict(self, hour: int, roster: Roster, morning_scores: Array, active: Array) -> Array:
        """Return a score for each user of `roster` who is not among those already `active`."""
        so_far, waiting = np.where(active, 1, -1).astype(np.int8), np.flatnonzero(~active)
        early_terms = as_terms(len(roster), 1, morning_scores)
        expected = self._early.scores(hour, early_terms)
        self._early.learn(hour, early_terms[:PANEL_USERS], so_far[:PANEL_USERS])

        shock = day_shock(so_far, expected)
        expected += shock
        from_friends = self._social.now(roster, so_far, expected) - expected
        terms = as_terms(len(waiting), 1, morning_scores[waiting], shock, from_friends[waiting])
        scores = self._later.scores(hour, terms)

        panel = slice(np.searchsorted(waiting, PANEL_USERS))
        self._open.append(
            user=roster.users[waiting[panel]], hour=hour, terms=terms[panel], score=scores[panel]
        )
        return scores

    def observe(self, roster: Roster, sample: Array) -> Verdicts:
        """Learn from the outcomes in `sample`, which is 0 where a user's day is unknown."""
        places = roster.place[self._open["user"]]
        known = np.flatnonzero(places >= 0)
        known = known[sample[places[known]] != 0]
        outcomes = sample[places[known]]
        hours, terms, scores = (self._open[name][known] for name in ("hour", "terms", "score"))
        for hour in np.flatnonzero(np.bincount(hours)).tolist():
            self._later.learn(hour, terms[hours == hour], outcomes[hours == hour])
        self._open.resize(0)
        return Verdicts(outcomes, scores, terms[:, 1])
