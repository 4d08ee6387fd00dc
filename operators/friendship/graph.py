"""The present friendships, and their history: the adjacency matrix A of the HUBS paper."""

from typing import Any

import numpy as np
import polars as pl

from operators.base import World
from operators.days import day_text
from operators.friendship.threshold import Verdict
from operators.friendship.totals import Totals, pair_code, users_of
from state.arrays import Array, distinct
from state.tables import DayLog, Rows

_USERS = ("user", "friend")
_COLUMNS = dict.fromkeys((*_USERS, "since", "count"), np.int32)


class Graph:
    """Each friendship is held once, with the smaller id as `user`, and began at day `since`."""

    def __init__(self, world: World) -> None:
        self._users = world.users
        self.present = world.scope.add(
            Rows("friendship.friends", _COLUMNS, user_columns=_USERS, lookup=True)
        )
        """Ordered by `since`, then by ids."""
        self._changes = world.scope.add(
            DayLog(
                "friendship.changes",
                {**_COLUMNS, "friends": np.bool_},
                hot_days=0,
                keep_days=world.settings.history.days,
                user_columns=_USERS,
            )
        )

    def update(self, day: int, verdict: Verdict, totals: Totals) -> Rows | None:
        """Start and end friendships. Return those that changed, ordered by ids, if any did."""
        present = self.present
        pairs = pair_code(present["user"], present["friend"])
        present["count"][:] = totals.largest_counts(pairs)
        stays = _among(pairs, verdict.may_stay)
        new_pairs = distinct(verdict.may_start[~_among(verdict.may_start, np.sort(pairs))])
        if stays.all() and not len(new_pairs):
            return None

        changes = self._changes[day]
        changes.append(**{name: values[~stays] for name, values in present.columns().items()})
        first, second = users_of(new_pairs)
        in_order = (self._users.texts(first) < self._users.texts(second)).to_numpy()
        changes.append(
            user=np.where(in_order, first, second),
            friend=np.where(in_order, second, first),
            since=day,
            count=totals.largest_counts(new_pairs),
            friends=True,
        )
        ids = pl.DataFrame({name: self._users.texts(changes[name]) for name in _USERS})
        changes.keep(ids.select(pl.arg_sort_by(_USERS)).to_series().to_numpy())
        present.keep(stays)
        present.append(**{name: changes[name][changes["friends"]] for name in _COLUMNS})
        return changes

    def on(self, day: int) -> tuple[Array, Array]:
        """Return `user` and `friend` for the friendships that stood once `day` had closed.

        It works back from the present, so a friendship may have begun before the oldest kept day.
        The state must have been loaded with its history.
        """
        stood = [(self.present, self.present["since"] <= day)]
        for later in self._changes.days():
            if later > day:
                changes = self._changes[later]
                stood.append((changes, ~changes["friends"] & (changes["since"] <= day)))
        user, friend = (
            np.concatenate([rows[name][mask] for rows, mask in stood]) for name in _USERS
        )
        return user, friend

    def friends_of(self, user: int) -> list[dict[str, Any]]:
        """List a user's friends, the highest count first."""
        present = self.present
        rows = np.flatnonzero((present["user"] == user) | (present["friend"] == user))
        others = self._users.texts(present["user"][rows] + present["friend"][rows] - user)
        friends = zip(present["count"][rows].tolist(), others, present["since"][rows], strict=True)
        return [
            {"user": other, "count": count, "since": day_text(since)}
            for count, other, since in sorted(friends, key=lambda row: (-row[0], row[1]))
        ]


def _among(values: Array, ordered: Array) -> Array:
    return np.searchsorted(ordered, values) < np.searchsorted(ordered, values, "right")
