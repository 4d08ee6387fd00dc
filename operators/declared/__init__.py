"""Friendships that are declared, and not inferred."""

from typing import Any

import numpy as np
import polars as pl

from operators.base import Operator, World
from operators.days import day_text
from state.tables import Rows


class Declared(Operator):
    """Keeps each declared pair once, with the first day on which it holds."""

    name = "declared"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        columns = {"user": np.int32, "friend": np.int32, "since": np.int32}
        self._pairs = world.scope.add(
            Rows("declared.pairs", columns, user_columns=("user", "friend"), lookup=True)
        )

    def on_side(self, name: str, rows: pl.DataFrame, next_day: int) -> None:
        if name != "friends":
            return
        new = rows.select(
            pl.min_horizontal("user", "friend").alias("user"),
            pl.max_horizontal("user", "friend").alias("friend"),
            pl.col("since").fill_null(next_day),
        )
        pairs = pl.concat([pl.DataFrame(self._pairs.columns()), new])
        earliest = pairs.group_by("user", "friend", maintain_order=True).min()
        self._pairs.replace(**{column.name: column.to_numpy() for column in earliest})

    def shared(self) -> Rows:
        """Return `user`, `friend` and the day number `since`."""
        return self._pairs

    def describe(self, user: int) -> dict[str, Any]:
        first, second, since = (self._pairs[column] for column in ("user", "friend", "since"))
        own = (first == user) | (second == user)
        friends = self.world.users.texts(np.where(first == user, second, first)[own])
        return {
            "declared_friends": [
                {"user": friend, "since": day_text(day) if day else None}
                for friend, day in sorted(zip(friends, since[own].tolist(), strict=True))
            ]
        }
