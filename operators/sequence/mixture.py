"""The next-action mixture: a shared Kneser-Ney model, the user's own, and recency.

`advance` takes events one by one. For each it learns, and then finds the best five. The events
of another shard's users teach the shared model alone, and get no answer.
"""

from typing import NamedTuple

import numpy as np

from operators.sequence import history
from operators.sequence.accuracy import score
from operators.sequence.history import RECENCY, RECENCY_SUMS, RECENT_STEPS, symbol_of, unpack
from operators.sequence.kneser_ney import (
    LONGEST_CONTEXT,
    ORDERS,
    credit,
    probability,
    set_gains,
    tune,
)
from operators.sequence.ranking import Ballot, award, best_of, nominate, nominate_leaders
from operators.sequence.shared import ROOT, Tree, add_pair, find_pair, raise_pair
from state.arrays import Array, inlined, kernel
from state.index import ABSENT
from state.prefetch import prefetch

WEIGHT_RATE = 0.002
LEAST_WEIGHT = 0.001
"""A part's share is in proportion to its weight, so one that reached zero could never return."""
MAX_PACE = 8
"""Longer steps would make the tuning erratic."""
FOREIGN_STEPS = 2 * LONGEST_CONTEXT
"""Where the history of another shard's user is halved, which leaves just the longest context."""

WALK = np.dtype(
    [
        ("events", np.int64),
        ("last_us", np.int64),
        ("session_key", np.uint64),
        ("depth", np.int64),  # How many of the last steps are the context of the next.
        ("guess", np.int32),  # The best symbol of the latest answer.
        ("timed", np.bool_),  # Whether `last_us` has been set.
    ]
)


class Model(NamedTuple):
    """What is learned from everyone, apart from the counts."""

    shared: Array
    own: Array
    """Both hold a `LEVEL` for each order."""
    weights: Array
    """Of the shared part, the user's own and recency."""
    merge_repeats: bool
    max_steps: int
    pace: float
    """How many events one of this shard's own stands for, in tuning that only they can do."""
    tally: Array
    """The fields of `Sums`, in order."""


class Users(NamedTuple):
    """Each user's `WALK` and history. A history must have room for the steps to come."""

    walks: Array
    pool: Array
    start: Array
    length: Array


class Arrivals(NamedTuple):
    user: Array
    symbol: Array
    ts_us: Array
    session_key: Array
    late: Array
    ahead: Array
    owned: Array
    """Whether the user belongs to this shard."""


class Answers(NamedTuple):
    """A row for each event."""

    number: Array
    """How many events the user has had, with this one. Those of other shards are not counted."""
    actions: Array
    """The best symbols, padded with `ABSENT`."""
    p: Array


class Scratch(NamedTuple):
    padded: Array
    raised: Array
    path: Array
    """The tree's row for the context of each order."""
    tallies: Array
    """By symbol: the user's counts, packed. All zero between events."""
    distinct: Array

    @staticmethod
    def sized(symbols: int) -> "Scratch":
        steps = history.MAX_STEPS + LONGEST_CONTEXT
        return Scratch(
            padded=np.zeros(steps, np.int32),
            raised=np.zeros(steps, np.int64),
            path=np.zeros(ORDERS, np.int64),
            tallies=np.zeros(symbols, np.int64),
            distinct=np.zeros(steps, np.uint32),
        )


@kernel
def advance(
    first: int,
    events: Arrivals,
    users: Users,
    model: Model,
    tree: Tree,
    scratch: Scratch,
    ballot: Ballot,
    answers: Answers,
) -> int:
    """Answer events from `first` on, while the tree has room. Return where that ended."""
    for event in range(first, len(events.user)):
        if tree.used[0] + ORDERS > len(tree.pairs):
            return event
        _fetch_ahead(event, events.user, users)
        user, symbol, owned = events.user[event], events.symbol[event], events.owned[event]
        walk, start, length = users.walks[user], users.start[user], users.length[user]
        walk["events"] += owned
        answers.number[event] = walk["events"]
        stale = walk["timed"] and events.ts_us[event] < walk["last_us"]
        if not (events.late[event] or stale):
            if not events.ahead[event]:
                walk["last_us"], walk["timed"] = events.ts_us[event], True
            if events.session_key[event] != 0 and events.session_key[event] != walk["session_key"]:
                walk["session_key"], walk["depth"] = events.session_key[event], 0
            steps, depth = users.pool[start : start + length], walk["depth"]
            if symbol != _barred(steps, depth, model):
                if owned and depth > 0:
                    score(model.tally, symbol, walk["guess"], steps, model.merge_repeats)
                step = _learn(symbol, steps, depth, owned, model, tree, scratch)
                users.pool[start + length] = step
                walk["depth"] = min(depth + 1, LONGEST_CONTEXT)
                length += 1
                if length >= (model.max_steps if owned else FOREIGN_STEPS):
                    steps, length = users.pool[start : start + length], length // 2
                    history.keep_newest(steps, length, scratch.padded, scratch.raised)
                users.length[user] = length
        if not owned:
            continue
        steps, depth = users.pool[start : start + length], walk["depth"]
        _predict(
            steps, depth, model, tree, scratch, ballot, answers.actions[event], answers.p[event]
        )
        walk["guess"] = answers.actions[event, 0]
    return len(events.user)


@inlined
def _fetch_ahead(event: int, coming: Array, users: Users) -> None:
    """Prefetch the next user's history, and what is needed to find that of a later one."""
    soon, later = coming[min(event + 1, len(coming) - 1)], coming[min(event + 4, len(coming) - 1)]
    prefetch(users.walks, later, 0)
    prefetch(users.start, later, 0)
    prefetch(users.length, later, 0)
    for offset_bytes in range(0, min(users.length[soon] * users.pool.itemsize, 2048), 64):
        prefetch(users.pool, users.start[soon], offset_bytes)


@inlined
def _barred(steps: Array, depth: int, model: Model) -> int:
    """Return the symbol that cannot be the next step, or `ABSENT`."""
    return symbol_of(steps[-1]) if model.merge_repeats and depth > 0 else ABSENT


@inlined
def _read_contexts(steps: Array, depth: int, model: Model, tree: Tree, scratch: Scratch) -> int:
    """Give both models' levels their A and t. Return the longest order that the tree has."""
    totals, kinds = history.match(steps, depth, scratch.padded, scratch.raised)
    longest, context = depth + 1, ABSENT
    while context == ABSENT:  # A second try is needed only after the tree has been pruned.
        longest, context = longest - 1, ROOT
        for back in range(len(steps) - longest, len(steps)):
            if context != ABSENT:
                context = find_pair(tree, context, symbol_of(steps[back]))
    for order in range(LONGEST_CONTEXT, -1, -1):
        shared, own = model.shared[order], model.own[order]
        own["total"], own["kinds"] = unpack(totals, order), unpack(kinds, order)
        shared["total"] = shared["kinds"] = 0
        if order <= longest:
            scratch.path[order], head = context, tree.contexts[context]
            shared["total"], shared["kinds"] = head["total"], head["kinds"]
            context = tree.pairs[context]["shorter"]
    return longest


@inlined
def _scales(
    steps: Array, barred: int, model: Model, tree: Tree, raised: Array
) -> tuple[float, float, float, float, float]:
    """Set the gains. Return both floors, and what turns each part into its term of the mixture.

    That is its weight, over its mass without the barred symbol. A part with no mass gets 0.
    """
    seen = tree.contexts[ROOT]["kinds"]
    shared_floor, own_floor = set_gains(model.shared, seen), set_gains(model.own, seen)
    shared_mass, own_mass = 1.0, 1.0
    recent_mass = RECENCY_SUMS[min(len(steps), RECENT_STEPS)]
    if barred != ABSENT:
        # No context is ever followed by its own last symbol, so only order 0 has counted it.
        count = tree.pairs[find_pair(tree, ROOT, barred)]["count"]
        shared_mass -= shared_floor + credit(model.shared[0], count)
        count = unpack(history.counts_of(steps, raised, barred), 0)
        own_mass -= own_floor + credit(model.own[0], count)
        recent_mass -= history.recency_of(steps, barred)
    shared, own, recent = model.weights[0], model.weights[1], model.weights[2]
    if recent_mass < RECENCY[-1] / 2:
        recent, recent_mass = 0.0, 1.0
    whole = shared + own + recent
    return (
        shared_floor,
        own_floor,
        shared / (whole * shared_mass),
        own / (whole * own_mass),
        recent / (whole * recent_mass),
    )


@inlined
def _learn(
    symbol: int, steps: Array, depth: int, owned: bool, model: Model, tree: Tree, scratch: Scratch
) -> int:
    """Learn that `symbol` came next. Return its step, for the caller to append."""
    longest = _read_contexts(steps, depth, model, tree, scratch)
    counts = history.counts_of(steps, scratch.raised, symbol)
    known, known_row = longest, find_pair(tree, scratch.path[longest], symbol)
    while known_row == ABSENT and known > 0:
        known -= 1
        known_row = find_pair(tree, scratch.path[known], symbol)

    if known_row != ABSENT and depth > 0:
        row = known_row
        for order in range(LONGEST_CONTEXT, -1, -1):
            model.own[order]["count"], model.shared[order]["count"] = unpack(counts, order), 0
            if order <= known:
                model.shared[order]["count"] = tree.pairs[row]["count"]
                row = tree.pairs[row]["shorter"]
        _reweigh(symbol, steps, _barred(steps, depth, model), owned, model, tree, scratch.raised)

    if known_row == ABSENT:
        known, known_row = -1, ROOT
    else:
        raise_pair(tree, scratch.path[known], known_row)
    for order in range(known + 1, longest + 1):
        known_row = add_pair(tree, scratch.path[order], symbol, known_row)
    return history.make_step(symbol, depth, counts)


@inlined
def _reweigh(
    symbol: int, steps: Array, barred: int, owned: bool, model: Model, tree: Tree, raised: Array
) -> None:
    """Move the weights, D and θ towards those that would have foreseen `symbol`."""
    shared_floor, own_floor, shared_scale, own_scale, recent_scale = _scales(
        steps, barred, model, tree, raised
    )
    shared, own = probability(model.shared, shared_floor), probability(model.own, own_floor)
    tune(model.shared, shared_floor, 1.0)
    if not owned:  # Without the user's history, the other two parts cannot be judged.
        return
    terms = (
        shared_scale * shared,
        own_scale * own,
        recent_scale * history.recency_of(steps, symbol),
    )
    mixed = terms[0] + terms[1] + terms[2]
    for part in range(len(terms)):
        weight = model.weights[part]
        weight += model.pace * WEIGHT_RATE * (terms[part] / mixed - weight)
        model.weights[part] = max(weight, LEAST_WEIGHT)
    tune(model.own, own_floor, model.pace)


@inlined
def _predict(
    steps: Array,
    depth: int,
    model: Model,
    tree: Tree,
    scratch: Scratch,
    ballot: Ballot,
    actions: Array,
    p: Array,
) -> None:
    """Write the likeliest next symbols and their probabilities."""
    barred = _barred(steps, depth, model)
    if tree.contexts[ROOT]["kinds"] <= (barred != ABSENT):
        return
    longest = _read_contexts(steps, depth, model, tree, scratch)
    shared_floor, own_floor, shared_scale, own_scale, recent_scale = _scales(
        steps, barred, model, tree, scratch.raised
    )
    for order in range(ORDERS):
        model.shared[order]["gain"] *= shared_scale
        model.own[order]["gain"] *= own_scale
    path = scratch.path[: longest + 1]
    nominate_leaders(ballot, tree, path, model.shared)

    distinct = history.tally(steps, scratch.raised, scratch.tallies, scratch.distinct)
    for symbol in scratch.distinct[:distinct]:
        own = 0.0
        for order in range(ORDERS):
            own += credit(model.own[order], unpack(scratch.tallies[symbol], order))
        scratch.tallies[symbol] = 0
        nominate(ballot, symbol, own)
    for age in range(min(len(steps), RECENT_STEPS)):
        award(ballot, symbol_of(steps[len(steps) - 1 - age]), recent_scale * RECENCY[age])

    best_of(ballot, tree, path, model.shared, barred, actions, p)
    for place in range(len(p)):
        p[place] += shared_scale * shared_floor + own_scale * own_floor
