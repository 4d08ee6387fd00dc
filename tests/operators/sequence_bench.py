"""Runs one sequence operator without the engine, so that tests can set every flag themselves."""

from collections import Counter

import numpy as np
import polars as pl

from operators.base import Batch, Day, World
from operators.settings import Settings
from state.arrays import digests
from state.packed import Packed
from state.scope import Scope
from state.tables import Names, Reach


class Bench:
    """Events are dicts, with `ts` in seconds and optional `late` and `ahead`."""

    def __init__(self, kind, store=None, reach=Reach(), shard=(0, 1), **options):  # noqa: B008
        scope, settings = Scope("bench"), Settings(sections={"sequence": options})
        users, types = scope.add(Names("users")), scope.add(Names("types"))
        self.world = World(settings, scope, users, types, shard=shard)
        self.operator = kind(self.world)
        self._store, self._options = store, options
        if store is not None:
            scope.load(store, reach)
        if reach.user is None:
            self.operator.restore()

    def restarted(self, reach=Reach()):  # noqa: B008
        self._store.commit(self.world.scope.checkpoint())
        return Bench(type(self.operator), self._store, reach, self.world.shard, **self._options)

    def feed(self, events, batch_size=10**9):
        """Return the records that the events bring."""
        records = []
        for start in range(0, len(events), batch_size):
            for frame in self.operator.on_events(self.batch(events[start:][:batch_size])).values():
                assert frame.schema == pl.Schema(self.operator.emits["next-action"])
                records += frame.to_dicts()
        return records

    def close_day(self, events):
        sealed = self.batch(events)
        self.operator.on_day(Day(0, sealed, sealed[:0], np.unique(sealed.user)), {})

    def batch(self, events):
        def column(name):
            return [event.get(name) for event in events]

        def keys(name):
            texts = column(name)
            return digests([str(text).encode() for text in texts]) * np.array(texts, bool)

        users = self.world.users.intern(column("user"))
        for table in self.world.scope:
            table.fit_users(len(self.world.users))
        return Batch(
            user=users,
            type=self.world.types.intern(column("type")),
            ts_us=np.array(column("ts"), np.int64) * 1_000_000,
            day=np.zeros(len(events), np.int32),
            minute=np.zeros(len(events), np.int16),
            object_key=keys("object"),
            session_key=keys("session"),
            value=np.zeros(len(events)),
            late=np.array(column("late"), bool),
            ahead=np.array(column("ahead"), bool),
            packed_object=Packed.of_column(pl.Series(column("object"), dtype=pl.String)),
        )


def counts_of(transitions):
    """Add up the operator's runs into c(s, y), by (context, target)."""
    alphabet, runs, times = transitions.runs()
    counts = Counter()
    for run, count in zip(runs.tolist(), times.tolist(), strict=True):
        target, *context = (alphabet[place] for place in run if place >= 0)
        for order in range(1, len(context) + 1):
            counts[tuple(reversed(context[:order])), target] += count
    return counts


def steps(types, user="ann", start=0, **fields):
    """Make one user's events, a second apart."""
    return [{"user": user, "ts": start + n, "type": t, **fields} for n, t in enumerate(types)]


def random_events(seed, count, *, users=4, types=4, objects=0, unruly=False):
    """Draw events with habits to learn. `unruly` adds late, stale and leaping ones."""
    random = np.random.default_rng(seed)
    events, last, sessions = [], {}, {}
    for number in range(count):
        user = f"u{random.integers(users)}"
        habitual = random.random() < 0.5
        last[user] = (last.get(user, 0) + 1) % min(types, 3) if habitual else random.integers(types)
        if random.random() < 0.05:
            sessions[user] = f"s{random.integers(3)}"
        event = {"user": user, "ts": number // 2, "type": f"t{last[user]}"}
        if random.random() < 0.9:
            event["session"] = sessions.get(user)
        if objects and not habitual:
            event["object"] = f"o{random.integers(objects)}"
        if unruly and random.random() < 0.1:
            oddities = [{"late": True}, {"ts": number // 2 - 5}, {"ts": 10**9, "ahead": True}]
            event |= oddities[random.integers(3)]
        events.append(event)
    return events
