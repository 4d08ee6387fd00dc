"""Who is live, and who is to be retired or forgotten."""

from collections.abc import Iterator

import numpy as np

from operators.base import Batch, Events, World
from state.arrays import Array, kernel
from state.tables import Rows

_FORGET_EVERY_DAYS = 64  # Forgetting rebuilds the operators' caches, so it is done in bulk.


class Population:
    """A user retires after `retention` of silence, and is forgotten after `history`."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._retention_days = max(world.settings.retention.days, 1)
        self._rows = world.scope.add(
            Rows("users.days", {"last_day": np.int32, "newest_day": np.int32})
        )

    def fit(self) -> None:
        """Give every table room for the users who have been given codes."""
        count = len(self._world.users)
        if count > len(self._rows):
            self._rows.resize(count)
        for table in self._world.scope:
            table.fit_users(count)

    def arrive(self, events: Events) -> None:
        """Note events as they arrive, so that their users are not forgotten."""
        np.maximum.at(self._rows["newest_day"], events.user, events.day)

    def enliven(self, events: Events) -> None:
        """Make the users of events live."""
        np.maximum.at(self._rows["last_day"], events.user, events.day)

    def in_turn(self, batch: Batch, strays: Array) -> Iterator[Batch]:
        """Make users live, yielding the batch in parts between which someone had to retire.

        Days may close long after their events came. So that this timing decides nothing, whoever
        comes back after `retention` is retired on the spot.
        """
        start, days = 0, np.where(strays, 0, batch.day)
        while start < len(batch):
            end = _enliven_until_return(
                self._rows["last_day"], batch.user, days, start, self._retention_days
            )
            if end > start:
                yield batch if end - start == len(batch) else batch[start:end]
            self._retire(batch.user[end : end + 1])
            start = end

    def newest_days(self) -> Array:
        """Return the day of each user's newest event. It may be 0 for one who has had none."""
        return self._rows["newest_day"]

    def anyone_live(self) -> bool:
        return bool(self._rows["last_day"].any())

    def live(self) -> Array:
        """Return the codes of the live users, ordered by key."""
        users = np.flatnonzero(self._rows["last_day"]).astype(np.int32)
        return users[np.argsort(self._world.users.keys[users])]

    def retire_silent(self, day: int) -> None:
        last_day = self._rows["last_day"]
        self._retire(np.flatnonzero((last_day > 0) & (last_day <= day - self._retention_days)))

    def retire_given_up(self, users: Array, day: int) -> None:
        """Retire ids that were given up for others on their first silent day: that is no churn."""
        last_day = self._rows["last_day"][users]
        self._retire(np.unique(users[(last_day > 0) & (last_day < day)]))

    def forget_departed(self, first_day: int, open_day: int) -> bool:
        """Do what falls due as time moves between two days. Tell whether anyone was forgotten."""
        if first_day // _FORGET_EVERY_DAYS == open_day // _FORGET_EVERY_DAYS:
            return False
        settings, newest_day = self._world.settings, self._rows["newest_day"]
        named = self._world.users.keys != 0
        newest_day[named & (newest_day == 0)] = open_day  # Known from side records alone.
        kept_days = max(settings.history.days, settings.late_horizon.days)
        departed = np.flatnonzero(
            named & (self._rows["last_day"] == 0) & (newest_day < open_day - kept_days)
        )
        if len(departed):
            self.forget(departed)
        return len(departed) > 0

    def forget(self, users: Array) -> None:
        """Remove users from every table, and free their codes."""
        for days in self._rows.columns().values():
            days[users] = 0
        for table in self._world.scope:
            table.forget(users)
        self._world.users.release(users)

    def _retire(self, users: Array) -> None:
        if len(users):
            self._rows["last_day"][users] = 0
            for table in self._world.scope:
                table.retire(users)


@kernel
def _enliven_until_return(
    last_day: Array, users: Array, days: Array, start: int, retention_days: int
) -> int:
    for event in range(start, len(users)):
        if 0 < last_day[users[event]] < days[event] - retention_days:
            return event
        last_day[users[event]] = max(last_day[users[event]], days[event])
    return len(users)
