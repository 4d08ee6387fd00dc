"""Events laid out as sequences, which is the form that counting takes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from state.arrays import Array

BREAK = -1


@dataclass(frozen=True)
class Steps:
    """Symbols with what came before them.

    `tape` holds places in the sorted `alphabet`, with a `BREAK` before each sequence. The symbol
    at each of `places` is a target, and counts as many times as its entry in `weights`.
    """

    alphabet: pl.Series
    tape: Array
    places: Array
    weights: Array

    def only(self, chosen: Array) -> "Steps":
        return Steps(self.alphabet, self.tape, self.places[chosen], self.weights[chosen])

    def last_sequence(self) -> list[str]:
        start = np.flatnonzero(self.tape == BREAK).max(initial=0) + 1
        return self.alphabet[self.tape[start:]].to_list()


@dataclass(frozen=True)
class Sequences:
    """Every step that follows another, user by user. Rows are those of the events."""

    steps: Steps
    rows: Array
    """The event that took each step."""
    rows_before: Array
    """The same user's event just before it, which may be a merged repeat."""


def lay_out(events: pl.DataFrame, *, merge_repeats: bool) -> Sequences:
    """Split events in time order, with `user`, `symbol` and `session`, into sequences.

    As in the engine, an event without a session continues the present one. If there is a column
    `group`, a change of group starts a new sequence too.
    """
    alphabet = events["symbol"].unique().cast(pl.String).sort()
    rows, starts = _by_user(events["user"])
    symbols = events["symbol"].cast(pl.Enum(alphabet)).to_physical().to_numpy()[rows]
    if events["session"].null_count() < len(events):
        sessions = events["session"].gather(rows)
        # Only a user's first event may leave the session unnamed: the rest inherit theirs.
        named = np.where(starts | sessions.is_not_null().to_numpy(), np.arange(len(rows)), 0)
        starts |= _changes(sessions.gather(np.maximum.accumulate(named)))
    if "group" in events:
        starts |= _changes(events["group"].gather(rows))
    before = np.roll(rows, 1)
    if merge_repeats:
        kept = starts | (symbols != np.roll(symbols, 1))
        rows, before, symbols, starts = rows[kept], before[kept], symbols[kept], starts[kept]
    tape = np.insert(symbols.astype(np.int32), np.flatnonzero(starts), BREAK)
    places = np.flatnonzero((tape[1:] != BREAK) & (tape[:-1] != BREAK)).astype(np.uint32) + 1
    steps = Steps(alphabet, tape, places, np.ones(len(places), np.uint8))
    return Sequences(steps, rows[~starts], before[~starts])


def from_runs(alphabet: pl.Series, runs: Array, counts: Array) -> Steps:
    """Lay out counted runs: rows of symbols, newest first, padded with `BREAK`."""
    tape = np.pad(runs[:, ::-1], ((0, 0), (1, 0)), constant_values=BREAK)
    places = np.arange(1, len(tape) + 1, dtype=np.uint32) * tape.shape[1] - 1
    return Steps(alphabet, tape.ravel(), places, counts)


def _by_user(users: pl.Series) -> tuple[Array, Array]:
    """Order the rows by user, keeping each user's own order. Also mark each user's first."""
    grouped = users.to_frame("user").with_row_index().group_by("user", maintain_order=True).all()
    lengths, starts = grouped["index"].list.len().to_numpy(), np.zeros(len(users), np.bool_)
    starts[np.cumsum(lengths) - lengths] = True
    return grouped["index"].explode(empty_as_null=False).to_numpy(), starts


def _changes(column: pl.Series) -> Array:
    return column.ne_missing(column.shift()).to_numpy()
