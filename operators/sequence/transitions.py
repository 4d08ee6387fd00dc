"""The daily operator: the counts c(s, y) from which a higher-order network is built."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from operators.base import Batch, Day, Operator, Outputs, World
from operators.sequence.options import read_options
from operators.sequence.symbols import Symbols
from state.arrays import Array, inlined, kernel, mix
from state.index import ABSENT, build_index, capacity_of, slot_of
from state.tables import Rows, UserRows

MAX_ORDER = 5
MAX_RUNS = 5_000_000
"""On reaching this many, the rarer runs are shortened until half as many are left."""

_WIDTH = MAX_ORDER + 1
_BLANK = 0
_RUN = np.dtype([("key", np.uint64), ("count", np.int64), ("symbols", np.int32, _WIDTH)])
"""A step with its longest context. `symbols` are codes plus 1, newest first, and then blanks."""
_TRAIL = np.dtype([("session_key", np.uint64), ("symbols", np.int32, _WIDTH)])
"""A user's latest run."""


class Transitions(Operator):
    """Counts each step of a sealed day once, under its longest context.

    The counts of shorter contexts are sums of those, worked out when a network is built.
    """

    name = "transitions"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._options = read_options(world)
        self._symbols = Symbols(world, self.name, self._options)
        self._runs = world.scope.add(Rows("transitions.runs", {"run": _RUN}))
        self._trails = world.scope.add(UserRows("transitions.trails", {"trail": _TRAIL}))
        self._restored = False

    def restore(self) -> None:
        if not self._restored:  # No cache knows of users or days, so one build is enough.
            self._symbols.restore()
            self._index_runs()
            self._restored = True

    def on_events(self, batch: Batch) -> Outputs:
        self._symbols.learn(batch)  # A sealed day no longer has the objects' texts.
        return {}

    def on_day(self, day: Day, upstream: Mapping[str, Rows]) -> Outputs:
        if not len(day.events):
            return {}
        user, session_key = np.array(day.events.user), np.array(day.events.session_key)
        symbols, done = self._symbols.find(day.events), 0
        while done < len(user):
            if len(self._runs) == MAX_RUNS:
                self._shorten_rare_runs()
            elif len(self._runs) == capacity_of(self._slots):
                self._index_runs()
            used = len(self._runs)
            self._runs.resize(min(used + len(user) - done, capacity_of(self._slots), MAX_RUNS))
            taken, used = _count(
                user[done:],
                symbols[done:],
                session_key[done:],
                self._options.merge_repeats,
                self._trails["trail"],
                self._slots,
                self._runs["run"],
                used,
            )
            self._runs.resize(used)
            done += taken
        return {}

    def erase(self, user_text: str, key: int) -> None:
        self._symbols.erase(key)

    def runs(self) -> tuple[pl.Series, Array, Array]:
        """Return the sorted alphabet, the runs of the closed days, and how often each occurred.

        A run is a row of places in the alphabet, newest first, padded with -1. This needs the
        tables to be loaded, but not `restore`.
        """
        texts = self._symbols.names.texts(np.arange(len(self._symbols.names)))
        # Places in the alphabet are the same whatever order the codes came in.
        places = np.concatenate([[ABSENT], np.argsort(texts.arg_sort().to_numpy())])
        runs = self._runs["run"]
        return texts.sort(), places.astype(np.int32)[runs["symbols"]], runs["count"].copy()

    def _index_runs(self) -> None:
        self._slots = build_index(self._runs["run"], len(self._runs) + 1)

    def _shorten_rare_runs(self) -> None:
        """Make room by taking the oldest symbols off all but the most counted runs.

        Runs that then agree are merged, so the counts of the shorter contexts stay exact. Rows are
        in the order of their first step, which settles ties whatever the order of arrival was.
        """
        runs = self._runs["run"]
        for oldest in range(MAX_ORDER, 0, -1):
            rare = np.argsort(-runs["count"], kind="stable")[MAX_RUNS // 4 :]
            runs["symbols"][rare, oldest:] = _BLANK
            runs = runs[: _merge(build_index(runs[:0], len(runs)), runs)]
            if len(runs) <= MAX_RUNS // 2:
                break
        self._runs.resize(len(runs))
        self._index_runs()


@inlined
def _add(slots: Array, runs: Array, used: int, symbols: Array, count: int) -> int:
    """Count a run, unless it has no context. Return how many rows are then in use."""
    if symbols[1] == _BLANK:
        return used
    key = np.uint64(0)
    for age in range(0, _WIDTH, 2):
        key = mix(key, np.uint64(np.int64(symbols[age]) << 32 | symbols[age + 1]))
    slot = slot_of(slots, runs, key)
    if slots[slot] != ABSENT:
        runs[slots[slot]]["count"] += count
        return used
    slots[slot], runs[used]["key"], runs[used]["count"] = used, key, count
    for age in range(_WIDTH):
        runs[used]["symbols"][age] = symbols[age]
    return used + 1


@kernel
def _count(
    users: Array,
    symbols: Array,
    session_keys: Array,
    merge_repeats: bool,
    trails: Array,
    slots: Array,
    runs: Array,
    used: int,
) -> tuple[int, int]:
    """Count events while `runs` has room. Return how many that was, and the rows in use."""
    for event in range(len(users)):
        if used == len(runs):
            return event, used
        trail = trails[users[event]]
        run = trail["symbols"]
        if session_keys[event] != 0 and session_keys[event] != trail["session_key"]:
            trail["session_key"] = session_keys[event]
            for age in range(_WIDTH):
                run[age] = _BLANK
        # A symbol is absent if its event was already waiting when this operator was turned on.
        if symbols[event] == ABSENT or (merge_repeats and run[0] == symbols[event] + 1):
            continue
        for age in range(MAX_ORDER, 0, -1):
            run[age] = run[age - 1]
        run[0] = symbols[event] + 1
        used = _add(slots, runs, used, run, 1)
    return len(users), used


@kernel
def _merge(slots: Array, runs: Array) -> int:
    """Merge equal runs in place, given an empty index. Return how many are left."""
    used = 0
    for row in range(len(runs)):
        used = _add(slots, runs, used, runs[row]["symbols"], runs[row]["count"])
    return used
