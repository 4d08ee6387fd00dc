"""A simulated campus as messages, and the results that any engine must get from them."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path

import polars as pl

from benchmarks.figures import BenchmarkError
from habitus import simulate
from habitus.simulator.calendar import TIMEZONE

SEED = 41
"""No model and no test was tuned on this."""
_CELL = ("user", "day", "type")


@dataclass(frozen=True)
class Due:
    """How many records the events up to the end of some day bring about."""

    events: int
    features_by_watermark: int
    """When a day closes for all users at once."""
    features_by_user: int
    """When each user's next event closes their day."""


class Workload:
    """Days of events in `folder`. On one more day each user comes once, which closes the rest."""

    def __init__(self, folder: Path, students: int, days: int) -> None:
        self.folder, self.campus = folder, simulate(students, days, seed=SEED)
        self.dates: list[date] = self.campus.context["day"].to_list()
        self.dates.append(self.dates[-1] + timedelta(days=1))
        self.due: list[Due] = []
        self._paths = [folder / f"{day}.parquet" for day in self.dates]
        users: set[str] = set()
        types: set[str] = set()
        count = user_days = 0
        for path, day, events in zip(self._paths, self.dates, self._days(), strict=True):
            lines = io.BytesIO()
            events.with_columns(pl.col("ts").dt.strftime("%Y-%m-%dT%H:%M:%SZ")).write_ndjson(lines)
            line = pl.Series(lines.getvalue().splitlines(), dtype=pl.Binary)
            events.select("user", "type", "value", day=day, line=line).write_parquet(path)
            present, closed = events["user"].unique(), user_days
            users.update(present)
            types.update(events["type"].unique())
            count, user_days = count + len(events), user_days + len(present)
            self.due.append(Due(count, closed, user_days - len(users)))
        self.types = sorted(types)
        self.events = count

    def __str__(self) -> str:
        return (
            f"{len(self.campus.profiles):,} simulated students, {len(self.dates) - 1} days, "
            f"{self.events:,} events"
        )

    def messages(self, day: int) -> list[tuple[str, bytes]]:
        """Return the key and the value of each event of a day."""
        return pl.read_parquet(self._paths[day], columns=["user", "line"]).rows()

    @cached_property
    def file(self) -> Path:
        """All of the events, as JSON Lines."""
        path = self.folder / "events.jsonl"
        with path.open("wb") as file:
            for day in range(len(self.dates)):
                file.writelines(line + b"\n" for _, line in self.messages(day))
        return path

    def check_features(self, who: str, lines: bytes) -> None:
        """Compare `features` records with a plain group-by. Zeros may be left out."""
        vectors = pl.Struct(dict.fromkeys(self.types, pl.List(pl.Float64)))
        records = pl.read_ndjson(
            lines, schema={"user": pl.String, "day": pl.String, "behaviors": vectors}
        )
        found = (
            records.unnest("behaviors")
            .unpivot(index=["user", "day"], variable_name="type")
            .select(*_CELL, count=pl.col("value").list.first(), sum=pl.col("value").list.last())
            .filter(pl.col("count") > 0)
            .with_columns(pl.col("sum").round(6))
        )
        if not found.sort(_CELL).equals(self._cells):
            raise BenchmarkError(f"the daily features of {who} differ from a group-by of the input")

    @cached_property
    def _cells(self) -> pl.DataFrame:
        return (
            pl.scan_parquet(self._paths[:-1])
            .group_by("user", pl.col("day").cast(pl.String), "type")
            .agg(count=pl.len().cast(pl.Float64), sum=pl.col("value").sum().round(6))
            .sort(_CELL)
            .collect()
        )

    def _days(self) -> Iterator[pl.DataFrame]:
        yield from self.campus.days()
        last = self.dates[-1]
        noon = pl.datetime(last.year, last.month, last.day, 12, time_zone=TIMEZONE)
        yield self.campus.profiles.select(
            id=pl.lit("last"),
            user="user",
            ts=noon.dt.convert_time_zone("UTC"),
            type=pl.lit("canteen"),
            value=pl.lit(1.0),
        )
