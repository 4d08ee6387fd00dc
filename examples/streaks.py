"""An operator of your own: how many days in a row each user has been active."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

import habitus

SCHEMA = {**habitus.RECORD, "day": pl.String, "days": pl.Int64}


class Options(habitus.Section, frozen=True):
    announce_every: int = 7


class Streaks(habitus.Operator):
    name = "streaks"
    emits = {"streaks": SCHEMA}

    def __init__(self, world: habitus.World) -> None:
        super().__init__(world)
        self.options = world.settings.section(self.name, Options)
        self.table = world.scope.add(habitus.UserRows("streaks.users", {"days": np.int32}))

    def on_day(self, day: habitus.Day, upstream: Mapping[str, habitus.Rows]) -> habitus.Outputs:
        if not len(day.events):  # A day with no events at all is missing data.
            return {}
        days = self.table["days"]
        active = np.isin(day.users, day.events.user)
        days[day.users] = np.where(active, days[day.users] + 1, 0)
        due = day.users[active & (days[day.users] % self.options.announce_every == 0)]
        announced = habitus.records(
            SCHEMA,
            id=pl.format("{}/{}", "day", "user"),
            version=1,
            user=self.world.users.texts(due),
            day=habitus.day_text(day.number),
            days=days[due],
        )
        return {"streaks": announced}

    def describe(self, user: int) -> dict[str, Any]:
        return {"streak": int(self.table["days"][user])}
