"""Keeping erased users from coming back with old input."""

import secrets
from dataclasses import replace

import numpy as np

from operators.base import Batch
from state.arrays import Array, mix
from state.scope import Scope
from state.tables import Rows

REASON = "erased: the user has been erased"


class Tombstones:
    """Holds, for each erased id, only a salted hash and the time of the erasure."""

    def __init__(self, scope: Scope) -> None:
        self._salt = scope.add(Rows("gate.salt", {"salt": np.uint64}))
        self._rows = scope.add(Rows("gate.erased", {"hash": np.uint64, "at_us": np.int64}))

    def __bool__(self) -> bool:
        return len(self._rows) > 0

    def add(self, keys: Array, at_us: int) -> None:
        if not len(self._salt):  # No output depends on it, so replays may draw another.
            self._salt.append(salt=np.array([secrets.randbits(64)], np.uint64))
        self._rows.append(hash=self._hashes(keys), at_us=at_us)
        self._rows.keep(np.lexsort((-self._rows["at_us"], self._rows["hash"])))

    def erased_at_us(self, keys: Array) -> Array:
        """Return when each id, given by its key, was last erased, or 0."""
        hashes, stored = self._hashes(keys), self._rows["hash"]
        found = np.searchsorted(stored, hashes).clip(max=len(stored) - 1)
        return np.where(stored[found] == hashes, self._rows["at_us"][found], 0)

    def without_erased_objects(self, batch: Batch) -> Batch:
        gone = batch.ts_us <= self.erased_at_us(batch.object_key)
        return replace(batch, object_key=batch.object_key * ~gone)

    def _hashes(self, keys: Array) -> Array:
        salt = self._salt["salt"][0]
        hashes: Array = mix(mix(keys, salt), salt)
        return hashes
