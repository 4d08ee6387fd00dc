"""The friendship operator: count the day's meetings, judge the pairs, publish what changed."""

import logging
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, ClassVar

import msgspec
import polars as pl

from operators.base import RECORD, Day, Operator, Outputs, Schema, World, records
from operators.days import SECOND_US, day_text
from operators.friendship.counts import Counts
from operators.friendship.graph import Graph
from operators.friendship.meetings import MOST_COMPANY
from operators.friendship.options import Options
from operators.friendship.threshold import AutomaticThreshold, Verdict, by_count
from operators.friendship.visits import Visits
from state.tables import Document, Rows

logger = logging.getLogger(__name__)

FRIENDSHIPS: Schema = {
    **RECORD,
    "friend": pl.String,
    "day": pl.String,
    "friends": pl.Boolean,
    "count": pl.Int64,
}


class Progress(msgspec.Struct):
    first_day: int | None = None
    """The earliest day with an event of any type."""
    last_day: int = 0
    crowded_visits: int = 0
    """The visits that were in a crowd when their day closed, and so made no pairs."""


class Friendship(Operator):
    """Infers who is friends with whom from who is at one place at one time."""

    name = "friendship"
    emits: ClassVar[Mapping[str, Schema]] = {"friendships": FRIENDSHIPS}

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._options = options = world.settings.section("friendship", Options)
        world.scope.settings |= {
            "friendship.types": None if options.types is None else sorted(set(options.types)),
            "friendship.window": f"{options.window.us / SECOND_US:.12g}s",
            "friendship.horizon": f"{options.horizon.days}d",
        }
        self.progress = world.scope.add(Document("friendship.progress", Progress()))
        self.visits = Visits(world, options)
        self.counts = Counts(world, options, self.visits)
        self.graph = Graph(world)
        self.automatic = AutomaticThreshold(world.scope)

    def restore(self) -> None:
        if self.visits.restore():  # Those who are forgotten for their age have no visits left.
            self.counts.rebuild(self.progress.value.last_day)

    def on_day(self, day: Day, upstream: Mapping[str, Rows]) -> Outputs:
        if self._options.types == ():
            return {}
        progress = self.progress.value
        first_day = int(day.late.day.min(initial=day.number))
        if progress.first_day is not None:
            first_day = min(first_day, progress.first_day)
        progress.first_day, progress.last_day = first_day, day.number

        if self.counts.last_day != day.number - 1:  # Days were skipped, or this is the first.
            self.counts.rebuild(day.number - 1)
        if len(day.late):
            self.counts.correct(self.visits.counted(day.late))
        self._report_crowds(day.number, self.counts.advance(self.visits.counted(day.events)))
        verdict = self._judge(days_seen=day.number - first_day + 1)
        changes = self.graph.update(day.number, verdict, self.counts.real)
        return {} if changes is None else {"friendships": self._records(day.number, changes)}

    def erase(self, user_text: str, key: int) -> None:
        """Forget the user as a place: those who wrote to them no longer met there."""
        self.visits.erase_object(key)

    def shared(self) -> Rows:
        """Return each present friendship once, as `user` and `friend`."""
        return self.graph.present

    def describe(self, user: int) -> dict[str, Any]:
        return {"friends": self.graph.friends_of(user)}

    def _judge(self, days_seen: int) -> Verdict:
        threshold, horizon_days = self._options.threshold, self._options.horizon.days
        if threshold == "auto":
            return self.automatic.judge(self.counts)
        return by_count(
            self.counts, threshold, Fraction(min(days_seen, horizon_days), horizon_days)
        )

    def _report_crowds(self, day: int, visits: int) -> None:
        if not visits:
            return
        progress = self.progress.value
        logger.log(
            # A home page is a crowd every day: one warning is enough.
            logging.INFO if progress.crowded_visits else logging.WARNING,
            "%s: friendship counts no pairs for %d visits in a crowd of over %d others",
            day_text(day),
            visits,
            MOST_COMPANY,
        )
        progress.crowded_visits += visits

    def _records(self, day: int, changes: Rows) -> pl.DataFrame:
        user = pl.col("user")
        return records(
            FRIENDSHIPS,
            user=self.world.users.texts(changes["user"]),
            friend=self.world.users.texts(changes["friend"]),
            id=pl.format("{}/{}:{}/{}", "day", user.str.len_chars(), user, "friend"),
            version=1,
            day=day_text(day),
            friends=changes["friends"],
            count=changes["count"],
        )
