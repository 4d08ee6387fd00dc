"""What friends add to a forecast: the ties between them, and how much those are trusted."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from operators.activity.field import Field
from operators.activity.graph import Graph, link
from operators.activity.observation import Roster
from operators.activity.personal import Personal, Prior
from operators.activity.probit import day_shock
from operators.activity.regression import MEMORY, accumulate, combine
from operators.activity.ties import TERMS, measure_ties, tie_terms
from state.arrays import Array, distinct, mix
from state.scope import Scope
from state.tables import Rows

STRENGTHS = (0.0, 0.03, 0.1, 0.3, 1.0, 3.0)
"""The candidates for λ."""

_NO_CHANGE = np.array([0.0, 1.0, 0.0, 0.0])  # The α that keeps every tie as it is.


class Influence(NamedTuple):
    """What each user's friends say of the coming day."""

    shift: Array
    """μ − m."""
    degree: Array

    @classmethod
    def none(cls, user_count: int) -> "Influence":
        return cls(np.zeros(user_count), np.zeros(user_count))


class Social:
    """The open day's edges, ordered by their ends' keys, and the fits of α and λ."""

    def __init__(self, scope: Scope, personal: Personal, *, multi_feature: bool) -> None:
        self._personal = personal
        self._multi_feature = multi_feature
        self._open_field: tuple[Array, Field] | None = None
        self.edges = scope.add(
            Rows(
                "activity.edges",
                {
                    "user": np.int32,
                    "friend": np.int32,
                    "terms": (np.float32, TERMS),  # U
                    "expected": np.float32,  # Ω⁻
                    "measured": np.float64,  # Ω, once the day has been observed
                },
                user_columns=("user", "friend"),
            )
        )
        self.fit = scope.add(
            Rows(
                "activity.social",
                {
                    "gram": (np.float64, (TERMS, TERMS)),  # A
                    "moments": (np.float64, TERMS),  # B
                    "merits": (np.float64, len(STRENGTHS)),  # S
                },
            )
        )
        self.fit.resize(1)

    @property
    def strength(self) -> float:
        """λ: the candidate that has done best of late, or the smallest of those that tie."""
        return STRENGTHS[int(self.fit["merits"][0].argmax())]

    def restore(self) -> None:
        """Drop the field that was built from the edges."""
        self._open_field = None

    def forecast(self, roster: Roster, pairs: Array, prior: Prior) -> Influence:
        """Take `pairs` of user codes (2 × n) as the coming day's graph, and evolve their ties."""
        influence = Influence.none(len(roster))
        ends = roster.place[pairs]
        first, second = np.minimum(*ends), np.maximum(*ends)
        keys = distinct((first << 32 | second)[(first >= 0) & (first != second)])
        if not len(keys):
            self.edges.resize(0)
            return influence
        first, second = keys >> 32, keys & 0xFFFFFFFF
        users, friends = roster.users[first], roster.users[second]
        ties = self._carried_ties(roster, keys)
        new = ties == 0
        ties[new] = self._measure(users[new], friends[new])

        graph = link(first, second, len(roster))
        terms = tie_terms(graph, ties)
        evolution = np.linalg.solve(
            self.fit["gram"][0] + np.eye(TERMS), self.fit["moments"][0] + _NO_CHANGE
        )
        expected = combine(terms, evolution).clip(0.001, 1)
        self.edges.replace(user=users, friend=friends, terms=terms, expected=expected)

        influence.degree[graph.places] = np.diff(graph.starts)
        _, field = self._open_field = self._build_field(roster, graph)
        if self.strength:
            own_mean = prior.mean[graph.places]
            influence.shift[graph.places] = field.marginals(self.strength, own_mean)[0] - own_mean
        return influence

    def now(self, roster: Roster, revealed: Array, scores: Array) -> Array:
        """Return z′: the roster's `scores`, moved by the `revealed` outcomes of friends."""
        moved = scores.copy()
        if len(self.edges) and self.strength:
            places, field = self._field(roster)
            moved[places] = field.now(self.strength, revealed[places], scores[places])
        return moved

    def keep_among(self, users: Array) -> None:
        """Drop the edges with an end outside `users`, a mask over the codes."""
        kept = users[self.edges["user"]] & users[self.edges["friend"]]
        if not kept.all():
            self.edges.keep(kept)
            self.restore()

    def rate_strengths(self, day: int, roster: Roster, scores: Array, sample: Array) -> None:
        """Reveal half of the day's `sample`, and credit each λ with its likelihood of the rest.

        Users with no friend are left out of the credit, since they would add the same to every λ.
        """
        merits = self.fit["merits"][0]
        merits *= MEMORY
        if not len(self.edges) or not sample.any():
            return
        revealed = sample * (mix(roster.keys, np.uint64(day % 2**64)) & 1 == 1)
        places, field = self._field(roster)
        shocked = scores[places] + day_shock(revealed, scores)
        hidden = (sample - revealed)[places]
        judged = np.flatnonzero(hidden)
        for index, strength in enumerate(STRENGTHS):
            moved = field.now(strength, revealed[places], shocked)
            merits[index] += log_ndtr(hidden[judged] * moved[judged]).sum()

    def observe_ties(self) -> None:
        """Measure the ties on windows that hold the closing day, and regress them on its U."""
        edges, gram, moments = self.edges, self.fit["gram"][0], self.fit["moments"][0]
        gram *= MEMORY
        moments *= MEMORY
        if len(edges):
            edges["measured"][:] = self._measure(edges["user"], edges["friend"])
            accumulate(edges["terms"], np.ones(len(edges)), edges["measured"], gram, moments)

    def _field(self, roster: Roster) -> tuple[Array, Field]:
        """Return the open day's field, and the places of its nodes in `roster`."""
        if self._open_field is None:
            self._open_field = self._build_field(roster, link(*self._ends(roster), len(roster)))
        users, field = self._open_field
        return roster.place[users], field

    def _build_field(self, roster: Roster, graph: Graph) -> tuple[Array, Field]:
        users = roster.users[graph.places]
        return users, Field(graph, self.edges["expected"], self._personal.rows["variance"][users])

    def _ends(self, roster: Roster) -> tuple[Array, Array]:
        return roster.place[self.edges["user"]], roster.place[self.edges["friend"]]

    def _measure(self, users: Array, friends: Array) -> Array:
        outcomes, features = self._personal.rows["outcomes"], self._personal.rows["features"]
        return measure_ties(users, friends, outcomes, features, self._multi_feature)

    def _carried_ties(self, roster: Roster, keys: Array) -> Array:
        """Return the tie just measured for each of these edges, or 0 where the edge is new."""
        first, second = self._ends(roster)
        old_keys = first << 32 | second
        found = np.searchsorted(keys, old_keys).clip(max=len(keys) - 1)
        lasting = keys[found] == old_keys
        ties = np.zeros(len(keys))
        ties[found[lasting]] = self.edges["measured"][lasting]
        return ties
