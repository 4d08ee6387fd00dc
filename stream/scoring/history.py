"""The daily reader's committed state, read as the past."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from operators.attributes import Attributes
from operators.base import World
from operators.declared import Declared
from operators.features import Features
from operators.features.history import stored_cells
from operators.features.layout import Layout
from operators.friendship.graph import Graph
from operators.settings import Behavior
from state.arrays import Array
from state.errors import StateError
from state.scope import Scope
from state.store import Store
from state.tables import Document, Reach, Rows
from stream.config import Config
from stream.engine.identities import Identities
from stream.engine.ledger import Ledger
from stream.engine.population import Population
from stream.engine.stored import stored_config, stored_tables, stored_users


class History:
    """Users are codes. Events are read a day at a time, and all else at one commit.

    The settings are those that the state was built with, under each top-level key of `config`.
    """

    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self.settings = settings = Config(stored_config(store).table | config.table).settings
        ledger, types = stored_tables(
            store, self._declare, needs="features", settings=settings, reach=Reach(history=True)
        )
        if not ledger.value.open_day:
            raise StateError("the state has no closed day yet; run or send some events first")
        self.last_day = ledger.value.open_day - 1
        """The last day that has closed."""
        self._first_days = types["first_day"]
        self.first_day = max(
            int(self._first_days.min(initial=self.last_day)),
            self.last_day + 1 - settings.history.days,
        )
        """The first day whose events are kept."""

    def types_by(self, day: int) -> list[str]:
        """List the event types that had occurred by a day."""
        return self._types.texts(np.flatnonzero(self._first_days <= day)).sort().to_list()

    def in_use(self, day: int) -> Array:
        """Tell for each code whether it is an id that was not given up for another by a day."""
        in_use: Array = self.users.keys != 0
        in_use[self._identities.given_up(day + 1)] = False
        return in_use

    def present_users(self, day: int) -> Array:
        """Return the users in use on a day, less those who left over `retention` before it."""
        newest = self._population.newest_days()
        left = (newest > 0) & (newest <= day - self.settings.retention.days)
        # One who is known from a profile alone is dated too, but had no event on that date.
        doubtful = np.unique(self.attributes.profiles["user"])
        is_kept = newest > self.last_day - self.settings.history.days
        doubtful = doubtful[(left & is_kept)[doubtful]]
        left[doubtful] = self.totals(np.unique(newest[doubtful]).tolist())[doubtful] > 0
        users = np.flatnonzero(self.in_use(day) & ~left)
        return np.take(users, np.argsort(self.users.keys[users]))

    def features(
        self, behaviors: Mapping[str, Behavior], days: range
    ) -> tuple[Layout, list[sparse.csr_array]]:
        """Return each day's vectors as the features topic has them, with a row per user."""
        layout = Layout(behaviors, self._types)
        matrices = (layout.matrix(c["user"], len(self.users), c) for c in self._cells(days))
        largest = 1e30  # Within float32, with room for a sum.
        return layout, [
            sparse.csr_array(matrix.clip(-largest, largest), dtype=np.float32)
            for matrix in matrices
        ]

    def totals(
        self, days: Iterable[int], column: str = "count", types: Sequence[str] | None = None
    ) -> Array:
        """Add up the `count` or the `sum` of each user's events."""
        totals = np.zeros(len(self.users))
        for cells in self._cells(days):
            wanted = True if types is None else np.isin(cells["type"], self._types.find(types))
            totals += np.bincount(cells["user"], cells[column] * wanted, len(totals))
        return totals

    def type_counts(self, days: range) -> dict[str, int]:
        counts = np.zeros(len(self._types))
        for cells in self._cells(days):
            counts += np.bincount(cells["type"], cells["count"], len(counts))
        return dict(zip(self._types.texts(np.arange(len(counts))), map(int, counts), strict=True))

    def day_counts(self, days: range) -> Array:
        return np.array([cells["count"].sum() for cells in self._cells(days)], np.int64)

    def friends(self, day: int) -> sparse.csr_array:
        """Return the adjacency matrix of inferred and declared friends once a day had closed."""
        declared = self._declared["since"] <= day
        pairs = np.hstack(
            [self._graph.on(day), [self._declared[side][declared] for side in ("user", "friend")]]
        )
        one_way = sparse.csr_array(
            (np.ones(pairs.shape[1], np.float32), tuple(pairs)), (len(self.users),) * 2
        )
        return (one_way + one_way.T).sign()

    def erased_since(self) -> list[str]:
        """Name the users whose codes have been freed since this was loaded."""
        then, now = self.users.keys, stored_users(self._store)
        changed = (then != 0) & (then != np.resize(now.keys, len(then)))
        return self.users.texts(np.flatnonzero(changed)).to_list()

    def _declare(self, world: World) -> tuple[Document[Ledger], Rows]:
        scope = world.scope
        self.users, self._types = scope.add(world.users), scope.add(world.types)
        self.attributes, self._population = Attributes(world), Population(world)
        self._graph, self._declared = Graph(world), Declared(world).shared()
        self._identities = Identities(world)
        # Its events are too many to load, so it is declared in a scope that is thrown away.
        features = Features(replace(world, scope=(unloaded := Scope(scope.name))))
        scope.settings = unloaded.settings | {"timezone": world.settings.timezone}
        return scope.add(Document("gate.ledger", Ledger())), scope.add(features.types)

    def _cells(self, days: Iterable[int]) -> Iterator[dict[str, Array]]:
        for day in days:
            cells = stored_cells(self._store, day)
            # A late event may have brought a new user or type since the names were loaded.
            known = (cells["user"] < len(self.users)) & (cells["type"] < len(self._types))
            yield {column: values[known] for column, values in cells.items()}
