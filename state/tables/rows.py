"""Tables of equal-length columns, stored in compressed pages."""

from collections.abc import Mapping, Sequence
from typing import Any

import lz4.block
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from state.arrays import Array, digests, grown
from state.store import Changes, Entries, Wanted
from state.tables.base import Reach, Table

Columns = Mapping[str, DTypeLike]
"""Each column's type. `(np.float32, 28)` gives every row 28 numbers."""

PAGE_BYTES = 8128  # Even a page that does not compress fits one 8 KiB allocation in Redis.
_USERS_PER_BLOCK = 64


class Rows(Table):
    """Columns that the owner reads and writes in place, as `rows["name"]`.

    Nothing needs marking as changed: `save` finds the changed pages by their hashes. A column
    taken earlier is stale once the table has been resized. `user_columns` name the columns that
    hold user codes; `lookup` says that describing a user needs this table. A table with both is
    also stored by user, and a lookup loads only the rows of the users next to its own.
    """

    def __init__(
        self, name: str, columns: Columns, *, user_columns: Sequence[str] = (), lookup: bool = False
    ) -> None:
        super().__init__(name)
        self._user_columns = user_columns
        self.lookup = lookup
        self._length = 0
        self._arrays: dict[str, Array] = {
            column: np.zeros(0, dtype) for column, dtype in columns.items()
        }
        self._saved = {column: np.zeros(0, np.uint64) for column in columns}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, column: str) -> Array:
        return self._arrays[column][: self._length]

    def columns(self) -> dict[str, Array]:
        return {column: self[column] for column in self._arrays}

    def resize(self, length: int) -> None:
        """Cut the table, or extend it with rows of zeros."""
        for column, array in self._arrays.items():
            array[length : self._length] = 0
            self._arrays[column] = grown(array, length, sparse=bool(self.partial))
        self._length = length

    def append(self, **values: ArrayLike) -> None:
        """Add as many rows as the first argument has. Columns left out are zero."""
        start = self._length
        self.resize(start + np.shape(next(iter(values.values())))[0])
        for column, value in values.items():
            self[column][start:] = value

    def keep(self, rows: Array) -> None:
        """Keep only `rows`, given as a mask or as indices in the order wanted."""
        self.replace(**{column: values[rows] for column, values in self.columns().items()})

    def replace(self, **values: ArrayLike) -> None:
        """Hold these rows in place of the present ones."""
        self._arrays = {column: np.zeros_like(old[:0]) for column, old in self._arrays.items()}
        self._length = 0
        self.append(**values)

    def forget(self, users: Array) -> None:
        for column in self._user_columns:
            self.keep(~np.isin(self[column], users))

    def wanted(self, outline: int, reach: Reach) -> Wanted:
        if reach.user is not None and self.lookup and self._user_columns:
            return {by_user(self.name): [b"%d" % (reach.user // _USERS_PER_BLOCK)]}
        return {self.name: None} if reach.user is None or self.lookup else {}

    def load(self, outline: int, found: Mapping[str, Entries]) -> None:
        for block in found.get(by_user(self.name), {}).values():
            rows = np.frombuffer(block, self._row_type())
            self.append(**{column: rows[column] for column in self._arrays})
        if self.name not in found:
            return
        self.resize(outline)
        views = {column: self._bytes(column) for column in self._arrays}
        self._saved = {c: np.zeros(-(-len(v) // PAGE_BYTES), np.uint64) for c, v in views.items()}
        for key, packed in found[self.name].items():
            page = lz4.block.decompress(packed)
            column, number = key.decode().split(":")
            start = int(number) * PAGE_BYTES
            views[column][start : start + len(page)] = page
            self._saved[column][int(number)] = digests([page])[0]

    def save(self, changes: Changes) -> Any:
        for column, saved in self._saved.items():
            view = self._bytes(column)
            pages = [view[start : start + PAGE_BYTES] for start in range(0, len(view), PAGE_BYTES)]
            self._saved[column] = now = digests(pages)
            for number in np.flatnonzero(now != grown(saved, len(now))[: len(now)]).tolist():
                changes.put(self.name, _page_key(column, number), lz4.block.compress(pages[number]))
            for gone in range(len(now), len(saved)):
                changes.delete(self.name, _page_key(column, gone))
        changed = self.name in changes.puts or self.name in changes.deletes
        if changed and self.lookup and self._user_columns:
            self._save_by_user(changes)
        return self._length

    def _save_by_user(self, changes: Changes) -> None:
        rows = np.empty(len(self), self._row_type())
        for column, values in self.columns().items():
            rows[column] = values
        named = [self[column].astype(np.int64) // _USERS_PER_BLOCK for column in self._user_columns]
        # The block is in the high bits and the row in the low ones. A row is in a block only once.
        places = np.sort(np.concatenate([block << 32 | np.arange(len(self)) for block in named]))
        places = places[np.diff(places, prepend=places[:1] - 1) != 0]
        starts = np.flatnonzero(np.diff(places >> 32, prepend=(places[:1] >> 32) - 1))
        blocks = np.split(rows.view(f"V{rows.itemsize}")[places & 0xFFFFFFFF], starts)[1:]
        changes.drops.append(by_user(self.name))
        for number, block in zip((places[starts] >> 32).tolist(), blocks, strict=True):
            changes.put(by_user(self.name), b"%d" % number, block.tobytes())

    def _row_type(self) -> np.dtype[Any]:
        return np.dtype([(name, a.dtype, a.shape[1:]) for name, a in self._arrays.items()])

    def _bytes(self, column: str) -> memoryview:
        return self[column].reshape(-1).view(np.uint8).data


class UserRows(Rows):
    """A row for each user code. It is all zeros for a new user, and again once they retire."""

    def __init__(self, name: str, columns: Columns) -> None:
        super().__init__(name, columns)

    def fit_users(self, count: int) -> None:
        if count > len(self):
            self.resize(count)

    def retire(self, users: Array) -> None:
        for values in self.columns().values():
            values[users] = 0

    def forget(self, users: Array) -> None:
        self.retire(users)

    def wanted(self, outline: int, reach: Reach) -> Wanted:
        if reach.user is None:
            return {self.name: None}
        keys = []
        for column, array in self._arrays.items():
            row_bytes = array.itemsize * int(np.prod(array.shape[1:]))
            first, last = reach.user * row_bytes, (reach.user + 1) * row_bytes - 1
            keys += [
                _page_key(column, number)
                for number in range(first // PAGE_BYTES, last // PAGE_BYTES + 1)
            ]
        return {self.name: keys}


def by_user(name: str) -> str:
    """Name the bucket that holds a table's rows again, in blocks of users."""
    return f"{name}:by-user"


def _page_key(column: str, number: int) -> bytes:
    return f"{column}:{number}".encode()
