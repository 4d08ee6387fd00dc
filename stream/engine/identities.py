"""Links from an id that someone had before logging in to the id that they have since."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from operators.base import World
from operators.days import DAY_US, local_us
from state.arrays import Array
from state.tables import Rows

USER_FIELDS = ("user", "previous")
"""The fields of an `identities` frame that name users."""

_LONGEST_CHAIN = 8


class Identities:
    """An event of a previous id belongs to the user whom that id was last linked to by its time.

    A link holds only for the events that follow it in the journal. The rows are sorted.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        columns = {"previous": np.int32, "since_us": np.int64, "user": np.int32}
        self._links = world.scope.add(
            Rows("gate.identities", columns, user_columns=USER_FIELDS, lookup=True)
        )

    def link(self, identities: pl.DataFrame) -> pl.DataFrame:
        """Take the links of an `identities` frame, and return its traits as profiles."""
        rows = identities.filter(pl.col("previous") != pl.col("user"))
        user, previous = (self._world.users.intern(rows[name].to_list()) for name in USER_FIELDS)
        since_us = rows["ts_us"].to_numpy()
        # Apps repeat a link on every page. Only an id that changes hands is worth sorting again.
        is_news = np.isin(previous, previous[self._step(previous, since_us) != user])
        if is_news.any():
            self._insert(previous=previous[is_news], since_us=since_us[is_news], user=user[is_news])
        return identities.filter(pl.col("attributes").map.len() > 0).drop("previous", "ts_us")

    def resolve(self, users: Array, ts_us: Array) -> Array:
        """Return the code of the user to whom each event belongs."""
        for _ in range(_LONGEST_CHAIN if len(self._links) else 0):
            users, before = self._step(users, ts_us), users
            if np.array_equal(users, before):
                break
        return users

    def with_previous(self, users: Sequence[str]) -> list[str]:
        """List these users, and then every id that leads to one of them."""
        codes = self._world.users.find(users)
        found = newest = codes[codes >= 0]
        while len(newest):
            leading = self._links["previous"][np.isin(self._links["user"], newest)]
            newest = np.setdiff1d(leading, found)
            found = np.append(found, newest)
        return [*users, *sorted(set(self._world.users.texts(found)) - set(users))]

    def given_up(self, day: int) -> Array:
        """Return the codes of the ids that were linked to a user before this day."""
        since_us = local_us(self._links["since_us"], self._world.settings.timezone)
        return self._links["previous"][since_us // DAY_US < day]

    def _step(self, users: Array, ts_us: Array) -> Array:
        """Follow one link."""
        previous, since_us = self._links["previous"], self._links["since_us"]
        first = np.searchsorted(previous, users, "left")
        last = np.searchsorted(previous, users, "right") - 1
        later = np.flatnonzero(last >= first)
        while len(later := later[since_us[last[later]] > ts_us[later]]):
            last[later] -= 1
            later = later[last[later] >= first[later]]
        linked, found = last >= first, users.copy()
        found[linked] = self._links["user"][last[linked]]
        return found

    def _insert(self, **new: Array) -> None:
        """New ids have high codes, so usually only the end of the table moves."""
        start = int(np.searchsorted(self._links["previous"], new["previous"].min()))
        moved = pl.DataFrame({name: self._links[name][start:] for name in new})
        merged = pl.concat([moved, pl.DataFrame(new)]).sort(
            "previous", "since_us", maintain_order=True
        )
        changes = merged.filter(pl.struct("previous", "user").rle_id().is_first_distinct())
        self._links.resize(start)
        self._links.append(**{column.name: column.to_numpy() for column in changes})
