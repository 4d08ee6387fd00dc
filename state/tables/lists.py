"""A list of integers for each user."""

from collections.abc import Mapping

import numpy as np

from state.arrays import Array, grown, kernel
from state.store import Changes, Entries, Wanted
from state.tables.base import Reach, Table


class UserLists(Table):
    """Lists of int32 in one pool: user u has `pool[start[u] : start[u] + length[u]]`.

    Call `reserve` for the users that you are about to change, then write `pool` and `length` in
    place. The owner bounds the lengths. Each list is stored on its own.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.pool: Array = np.zeros(0, np.int32)
        self.start: Array = np.zeros(0, np.int64)
        self.length: Array = np.zeros(0, np.int64)
        self._capacity: Array = np.zeros(0, np.int64)
        self._changed: Array = np.zeros(0, np.bool_)
        self._pool_used = 0

    def __getitem__(self, user: int) -> Array:
        return self.pool[self.start[user] : self.start[user] + self.length[user]]

    def reserve(self, users: Array, lengths: Array) -> None:
        """Let the lists of these distinct users reach `lengths`. This may move every list."""
        self._changed[users] = True
        short = lengths > self._capacity[users]
        moving = users[short]
        self._capacity[moving] = lengths[short] * 5 // 4 + 8
        pool = self.pool
        if self._pool_used + self._capacity[moving].sum() > len(pool):
            # Moving everyone to a new pool also closes the holes that earlier moves left.
            moving = np.flatnonzero(self._capacity)
            pool, self._pool_used = np.zeros(self._capacity.sum() * 3 // 2, np.int32), 0
        room, held = self._capacity[moving], self.length[moving]
        start = self._pool_used + np.cumsum(room) - room
        _copy_lists(self.pool, self.start[moving], pool, start, held)
        self.pool, self.start[moving] = pool, start
        self._pool_used += int(room.sum())

    def fit_users(self, count: int) -> None:
        self.start, self.length, self._capacity, self._changed = (
            grown(array, count, sparse=bool(self.partial))
            for array in (self.start, self.length, self._capacity, self._changed)
        )

    def retire(self, users: Array) -> None:
        self.length[users] = self._capacity[users] = 0
        self._changed[users] = True

    def wanted(self, outline: None, reach: Reach) -> Wanted:
        return {self.name: None if reach.user is None else [b"%d" % reach.user]}

    def load(self, outline: None, found: Mapping[str, Entries]) -> None:
        lists = found[self.name]
        users = np.fromiter(map(int, lists), np.int64, len(lists))
        lengths = np.fromiter(map(len, lists.values()), np.int64, len(lists)) // self.pool.itemsize
        self.fit_users(users.max(initial=-1) + 1)
        self.reserve(users, lengths)
        self.length[users] = lengths
        for user, stored in zip(users.tolist(), lists.values(), strict=True):
            self[user][:] = np.frombuffer(stored, np.int32)
        self._changed[:] = False

    def save(self, changes: Changes) -> None:
        for user in np.flatnonzero(self._changed).tolist():
            if self.length[user]:
                changes.put(self.name, b"%d" % user, self[user].tobytes())
            else:
                changes.delete(self.name, b"%d" % user)
        self._changed[:] = False


@kernel
def _copy_lists(source: Array, starts: Array, target: Array, places: Array, lengths: Array) -> None:
    for index in range(len(lengths)):
        for item in range(lengths[index]):
            target[places[index] + item] = source[starts[index] + item]
