"""Keeps side records with the days from which they hold."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from operators.attributes.facts import Facts
from operators.attributes.terms import term_named
from operators.base import Day, Operator, Outputs, World
from operators.days import day_number
from state.tables import Rows

_SWEEP_EVERY_DAYS = 16


class Attributes(Operator):
    """Each attribute stands on its own: a record changes only those that it names."""

    name = "attributes"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.profiles = Facts(world.scope, "attributes.profiles", ("user", "name", "day"))
        """A value holds from its `day` until the user's next value of that name."""
        self.outcomes = Facts(world.scope, "attributes.outcomes", ("user", "term", "name"))
        """`day` is the term's end or, for a term that the settings lack, the day of arrival."""
        self.context = Facts(world.scope, "attributes.context", ("day", "name"))

    def on_side(self, name: str, rows: pl.DataFrame, next_day: int) -> None:
        if name == "profiles":
            as_of = pl.col("as_of")
            self.profiles.put(
                rows.with_columns(day=as_of.fill_null(next_day), dated=as_of.is_not_null())
            )
        elif name == "outcomes":
            terms = {text: term_named(self.world.settings, text) for text in rows["term"].unique()}
            ends = {text: day_number(t.end) if t else next_day for text, t in terms.items()}
            self.outcomes.put(rows.with_columns(day=pl.col("term").replace_strict(ends)))
        elif name == "context":
            self.context.put(rows)

    def on_day(self, day: Day, upstream: Mapping[str, Rows]) -> Outputs:
        if day.number % _SWEEP_EVERY_DAYS:
            return {}
        first_kept = day.number - self.world.settings.history.days
        arrived_before_any_close = self.outcomes["day"] == 0
        self.outcomes["day"][arrived_before_any_close] = day.number
        for facts in (self.outcomes, self.context):
            facts.drop(facts["day"] < first_kept)
        since = pl.col("day")
        superseded = since < since.filter(since <= first_kept).max().over("user", "name")
        profiles = pl.DataFrame(self.profiles.columns())
        self.profiles.drop(profiles.select(superseded.fill_null(False)).to_series().to_numpy())
        return {}

    def describe(self, user: int) -> dict[str, Any]:
        profile, outcomes = (f.frame(f["user"] == user) for f in (self.profiles, self.outcomes))
        described = {
            "profile": dict(sorted(dict(profile.select("name", "value").iter_rows()).items())),
            "outcomes": outcomes.sort("day", "term", "name")
            .select("term", "value", task="name")
            .to_dicts(),
        }
        return {key: value for key, value in described.items() if value}
