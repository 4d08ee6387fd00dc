"""Telling an event that has come before."""

import numpy as np

from state.arrays import Array, inlined, kernel
from state.prefetch import prefetch
from state.scope import Scope
from state.tables import DayLog

_ENTRY = np.dtype([("key", np.uint64), ("day", np.int32)])
_FULL, _REBUILT = 0.7, 0.35  # Shares of the index's slots in use.
_AHEAD = 16


class SeenEvents:
    """Remembers the key of each event for as long as its day can take late events."""

    def __init__(self, scope: Scope, horizon_days: int) -> None:
        self._log = scope.add(DayLog("gate.seen", {"key": np.uint64}, hot_days=horizon_days))
        self._index: Array = np.zeros(0, _ENTRY)  # An open-addressing cache of the log.
        self._used = 0

    def admit(self, keys: Array, days: Array, oldest_day: int) -> Array:
        """Mark the keys not seen since `oldest_day`, and remember them. Key 0 is always new."""
        if self._used + len(keys) > _FULL * len(self._index):
            self._rebuild(len(keys))
        is_new = _insert(self._index, keys, days, oldest_day)
        remembered = is_new & (keys != 0)
        self._used += int(remembered.sum())
        self._log.append(days[remembered], key=keys[remembered])
        return is_new

    def _rebuild(self, coming: int) -> None:
        logged = {day: self._log[day]["key"] for day in self._log.days()}
        self._used = sum(map(len, logged.values()))
        self._index = np.zeros(max(1 << 16, int((self._used + coming) / _REBUILT)), _ENTRY)
        for day, keys in logged.items():
            # The log may still hold an expired use of a key; the later day replaces it.
            _insert(self._index, keys, np.full(len(keys), day, np.int32), day)


@inlined
def _home(index: Array, key: np.uint64) -> int:
    return int(np.int64(key >> np.uint64(33))) * len(index) >> 31


@kernel
def _insert(index: Array, keys: Array, days: Array, oldest_day: int) -> Array:
    is_new = np.ones(len(keys), np.bool_)
    for event, key in enumerate(keys):
        prefetch(index, _home(index, keys[min(event + _AHEAD, len(keys) - 1)]), 0)
        if key == 0:
            continue
        slot = _home(index, key)
        while index[slot]["key"] != 0 and index[slot]["key"] != key:
            slot = slot + 1 if slot + 1 < len(index) else 0
        if index[slot]["key"] == key and index[slot]["day"] >= oldest_day:
            is_new[event] = False
        else:
            index[slot]["key"], index[slot]["day"] = key, days[event]
    return is_new
