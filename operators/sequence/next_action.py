"""The live operator: each user's walk state, and a next action for every event."""

from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
import numpy as np
import polars as pl

from operators.accuracy import Accuracy, Sums
from operators.base import RECORD, Batch, Operator, Outputs, Schema, World
from operators.days import ts_text
from operators.sequence import history
from operators.sequence.accuracy import measure
from operators.sequence.kneser_ney import FIRST_DISCOUNT, FIRST_STRENGTH, LEVEL, ORDERS
from operators.sequence.mixture import (
    FOREIGN_STEPS,
    MAX_PACE,
    WALK,
    Answers,
    Arrivals,
    Model,
    Scratch,
    Users,
    advance,
)
from operators.sequence.options import read_options
from operators.sequence.ranking import Ballot
from operators.sequence.shared import SharedCounts
from operators.sequence.symbols import Symbols
from state.arrays import Array
from state.index import ABSENT
from state.tables import Document, UserLists, UserRows
from state.tables.rows import Columns

BEST = 5
NEXT_ACTION: Schema = {
    **RECORD,
    "ts": pl.String,
    "after": pl.String,
    "actions": pl.List(pl.String),
    "p": pl.List(pl.Float64),
}
_USER_COLUMNS: Columns = {"walk": WALK, "actions": (np.int32, BEST), "p": (np.float64, BEST)}
"""Beside the walk, the latest prediction, so that a lookup needs no shared counts."""
_MILLION = 1e6


class Parameters(msgspec.Struct):
    """What the mixture has learned about itself."""

    weights: list[float]
    """Of the shared part, the user's own and recency."""
    discounts: list[list[float]]
    """D, for the shared model and for the user's own, by order."""
    strengths: list[list[float]]
    """θ, likewise."""


class NextAction(Operator):
    """Publishes exactly one `next-action` record for each event, after learning from it.

    Of several shards, each learns the shared counts from everyone and publishes for its own users.
    """

    name = "sequence"
    reader = "live"
    emits: ClassVar[Mapping[str, Schema]] = {"next-action": NEXT_ACTION}

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._options = read_options(world)
        self._symbols = Symbols(world, self.name, self._options)
        self._shared = SharedCounts(world.scope, "sequence.pairs")
        self._histories = world.scope.add(UserLists("sequence.histories"))
        self._users = world.scope.add(UserRows("sequence.users", _USER_COLUMNS))
        first = Parameters(
            [1 / 3] * 3, [[FIRST_DISCOUNT] * ORDERS] * 2, [[FIRST_STRENGTH] * ORDERS] * 2
        )
        self._parameters = world.scope.add(Document("sequence.parameters", first))
        measures = {"next-action": measure(self._options.merge_repeats)}
        self._accuracy = Accuracy(world.scope, self.name, measures)
        self._restored = False

    def restore(self) -> None:
        if not self._restored:  # No cache knows of users or days, so one build is enough.
            self._symbols.restore()
            self._shared.restore()
            self._size_scratch()
            self._restored = True

    def on_events(self, batch: Batch) -> Outputs:
        symbols = self._symbols.learn(batch)
        if len(self._symbols.names) > len(self._ballot.scores):
            self._size_scratch()
        owned = self._owns(batch.user)
        answers = self._answer(batch, symbols, owned)
        if not owned.all():
            answers = Answers._make(column[owned] for column in answers)
        return {
            "next-action": self._records(
                batch.user[owned], batch.ts_us[owned], symbols[owned], answers
            )
        }

    def erase(self, user_text: str, key: int) -> None:
        self._symbols.erase(key)

    def report(self) -> dict[str, Any]:
        return self._accuracy.report()

    def describe(self, user: int) -> dict[str, Any]:
        walk, actions = self._users["walk"][user], self._users["actions"][user]
        if not walk["events"]:
            return {}
        steps = self._histories[user]
        context = [history.symbol_of(step) for step in steps[len(steps) - walk["depth"] :]]
        names, known = self._symbols.names, actions != ABSENT
        return {
            "walk": names.texts(np.array(context, np.int32)).to_list(),
            "next_action": {
                "actions": names.texts(actions[known]).to_list(),
                "p": self._users["p"][user][known].tolist(),
            },
        }

    def _owns(self, users: Array) -> Array:
        index, count = self.world.shard
        owned: Array = self.world.users.keys[users] % count == index
        return owned

    def _size_scratch(self) -> None:
        symbols = 2 * len(self._symbols.names)
        self._scratch, self._ballot = Scratch.sized(symbols), Ballot.sized(symbols)

    def _answer(self, batch: Batch, symbols: Array, owned: Array) -> Answers:
        size, lists, parameters = len(batch), self._histories, self._parameters.value
        present, arrivals = np.unique(batch.user, return_counts=True)
        longest = np.where(self._owns(present), history.MAX_STEPS, FOREIGN_STEPS)
        held = lists.length[present]
        lists.reserve(present, np.minimum(held + arrivals, np.maximum(longest, held + 1)))
        users = Users(self._users["walk"], lists.pool.view(np.uint32), lists.start, lists.length)
        columns = (batch.user, symbols, batch.ts_us, batch.session_key, batch.late, batch.ahead)
        # Strided or read-only columns would each make numba compile everything again.
        events = Arrivals._make(
            np.require(column, requirements=("C", "W")) for column in (*columns, owned)
        )
        levels, weights = np.zeros((2, ORDERS), LEVEL), np.array(parameters.weights)
        levels["discount"], levels["strength"] = parameters.discounts, parameters.strengths
        merge_repeats, pace = self._options.merge_repeats, float(min(self.world.shard[1], MAX_PACE))
        tally = np.array(msgspec.structs.astuple(self._accuracy["next-action"]))
        model = Model(levels[0], levels[1], weights, merge_repeats, history.MAX_STEPS, pace, tally)
        answers = Answers(
            np.zeros(size, np.int64),
            np.full((size, BEST), ABSENT, np.int32),
            np.full((size, BEST), -1.0),
        )
        done = 0
        while done < size:
            tree = self._shared.open(size - done)
            done = advance(done, events, users, model, tree, self._scratch, self._ballot, answers)
            self._shared.close()
        self._parameters.value = Parameters(
            weights.tolist(), levels["discount"].tolist(), levels["strength"].tolist()
        )
        self._accuracy["next-action"] = Sums(*tally.tolist())
        # Rounding down keeps the sum within 1; the nudge keeps an exact half from being 0.499999.
        answers.p[:] = np.floor(answers.p * _MILLION + 1e-6) / _MILLION
        latest = np.flatnonzero(owned & (answers.number == users.walks["events"][batch.user]))
        self._users["actions"][batch.user[latest]] = answers.actions[latest]
        self._users["p"][batch.user[latest]] = answers.p[latest]
        return answers

    def _records(
        self, users: Array, ts_us: Array, symbols: Array, answers: Answers
    ) -> pl.DataFrame:
        names, shape = self._symbols.names, answers.actions.shape
        user, ts = self.world.users.texts(users), ts_text(ts_us)
        actions = names.texts(np.maximum(answers.actions, 0).ravel()).reshape(shape)
        actions = actions.cast(pl.List(pl.String))
        p = pl.Series(answers.p).cast(pl.List(pl.Float64))
        if (answers.actions[:, -1] == ABSENT).any():
            lengths = pl.lit(pl.Series((answers.actions != ABSENT).sum(axis=1)))
            actions, p = actions.list.head(lengths), p.list.head(lengths)
        return pl.DataFrame(
            {
                "id": ts + "/" + pl.Series(answers.number).cast(pl.String) + "/" + user,
                "version": np.ones(len(users), np.int64),
                "user": user,
                "ts": ts,
                "after": names.texts(symbols),
                "actions": actions,
                "p": p,
            }
        )
