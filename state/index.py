"""A hash index over records that have a distinct uint64 `key`.

The index is an array of slots, each holding a row number or `ABSENT`. It is always a cache.
"""

import numpy as np

from state.arrays import Array, inlined, kernel

ABSENT = -1


def build_index(rows: Array, capacity: int) -> Array:
    """Index `rows`, with room for at least `capacity` of them in all."""
    slots = np.full(2 << capacity.bit_length(), ABSENT, np.int32)
    _insert(slots, rows, np.arange(len(rows)))
    return slots


def capacity_of(slots: Array) -> int:
    return len(slots) // 2


def extend_index(slots: Array, rows: Array, added: Array) -> Array:
    """Return an index that also holds the rows numbered `added`."""
    if len(rows) > capacity_of(slots):
        return build_index(rows, len(rows))
    _insert(slots, rows, added)
    return slots


@inlined
def slot_of(slots: Array, rows: Array, key: np.uint64) -> int:
    """Return the slot that holds the row with `key`, or else the empty one that should."""
    last = len(slots) - 1
    scrambled = (key ^ (key >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    slot = np.int64(scrambled >> np.uint64(33)) & last
    while slots[slot] != ABSENT and rows[slots[slot]]["key"] != key:
        slot = (slot + 1) & last
    return int(slot)


@kernel
def find_rows(slots: Array, rows: Array, keys: Array) -> Array:
    """Return the number of the row with each key, or `ABSENT`."""
    found = np.empty(len(keys), np.int32)
    for place, key in enumerate(keys):
        found[place] = slots[slot_of(slots, rows, key)]
    return found


@kernel
def _insert(slots: Array, rows: Array, numbers: Array) -> None:
    for row in numbers:
        slots[slot_of(slots, rows, rows[row]["key"])] = row
