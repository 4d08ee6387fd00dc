"""What a day's events say about each user."""

from dataclasses import dataclass

import numpy as np

from operators.base import Events
from state.arrays import Array, distinct

FEATURES = 3
"""K: events made, distinct objects, events received."""


@dataclass(frozen=True)
class Roster:
    """The live users in the order of their keys. Sums and sweeps follow it, never the codes."""

    users: Array
    keys: Array
    place: Array
    """For each user code, its index in `users`, or -1."""

    @classmethod
    def of(cls, users: Array, all_keys: Array) -> "Roster":
        place = np.full(len(all_keys), -1, np.int64)
        place[users] = np.arange(len(users))
        return cls(users.astype(np.int32, copy=False), all_keys[users], place)

    def __len__(self) -> int:
        return len(self.users)


def active_users(roster: Roster, events: Events, min_value: float | None) -> Array:
    """Mark those who made any of `events`, and whose values add up to `min_value` if it is set."""
    actors = roster.place[events.user]
    active: Array = np.bincount(actors, minlength=len(roster)) > 0
    if min_value is not None:
        active &= np.bincount(actors, events.value, len(roster)) >= min_value
    return active


def daily_features(roster: Roster, events: Events) -> Array:
    """Return F: a row of log(1 + count) for each user."""
    actors = roster.place[events.user]
    has_object = events.object_key != 0
    objects = events.object_key[has_object]
    # Half of an object's hash is enough to tell one user's objects apart.
    visits = distinct(actors[has_object] << 32 | (objects >> 32).astype(np.int64))
    objects.sort()  # Searching for keys in rising order is several times faster.
    nearest = np.searchsorted(roster.keys, objects).clip(max=len(roster) - 1)
    recipients = nearest[roster.keys[nearest] == objects]

    counts = np.empty((len(roster), FEATURES))
    for feature, places in enumerate((actors, visits >> 32, recipients)):
        counts[:, feature] = np.bincount(places, minlength=len(roster))
    return np.log1p(counts, out=counts)
