"""The input of an evaluation, sampled if it is large, and ready to be replayed many times."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from operators.base import ReaderName
from operators.days import DAY_US, day_text, local_us
from state.errors import InputError
from stream.config import Config
from stream.decode.texts import text_keys
from stream.engine.reader import Reader
from stream.files.intake import Intake, Progress
from stream.files.runner import file_record
from stream.files.sources import Source
from stream.rejections import count_reasons

MOST_WORK = 4_000_000
"""Events plus user-days. Above this, users are sampled."""

_BATCH_EVENTS = 65_536
_PAIRS = pl.Schema({"user": pl.String, "friend": pl.String, "since": pl.Int32})


@dataclass(frozen=True)
class Recording:
    """All the events of the chosen users, in time order, with no duplicates."""

    config: Config
    events: pl.DataFrame
    """Rows as the journal holds them, and the local `day`."""
    declared: pl.DataFrame
    """`user`, `friend`, and the day number `since` or null."""
    true_friends: pl.DataFrame | None
    overview: dict[str, Any]
    """What was read, and how much of it is used."""

    def reader(self, name: ReaderName, models: Sequence[str], **changes: Any) -> Reader:
        """Make a blank reader of those `models` that are on. `changes` amend tables of settings."""
        table = self.config.table
        amended = {section: {**table.get(section, {}), **keys} for section, keys in changes.items()}
        operators = [model for model in models if model in self.config.engine.operators]
        return Reader(name, Config(table | amended | {"operators": operators, "live_readers": 1}))

    def play(self, reader: Reader) -> Iterator[tuple[str, pl.DataFrame]]:
        """Run the whole recording through the real engine, and yield what it publishes."""
        now_us = time.time_ns() // 1000
        if len(self.declared):
            yield from reader.apply([file_record(now_us, frames={"friends": self.declared})])
        for events in self.events.iter_slices(_BATCH_EVENTS):
            yield from reader.apply([file_record(now_us, frames={"events": events})])
            if reader.ledger.rejected:  # The models would be judged on events that they never saw.
                raise InputError(f"cannot replay the events: {', '.join(reader.ledger.rejected)}")
        yield from reader.apply([file_record(now_us, at_end=True, final=True)])


def record(
    sources: Sequence[Source],
    config: Config,
    pair_sources: Mapping[str, Source],
    most_users: int | None,
    progress: Progress,
) -> Recording:
    """Read events, and the `friends` and `true_friends` of `pair_sources`."""
    now_us, rejected = time.time_ns() // 1000, Counter[str]()

    def read(events: Sequence[Source], side: Mapping[str, Source]) -> Intake:
        intake = Intake(events, side, config, scratch, now_us, progress)
        for rows in _frames(intake, "rejected"):
            rejected.update(count_reasons(rows))
        return intake

    with tempfile.TemporaryFile() as scratch:
        pairs = {
            name: pl.concat(
                [_PAIRS.to_frame(), *_frames(read([], {"friends": source}), "friends")],
                how="diagonal",
            )
            for name, source in pair_sources.items()
        }
        intake = read(sources, {})
        census, day_count = _census(intake)
        users = _sample(census, day_count, most_users)
        rows = pl.concat(
            window.filter(pl.col("user").is_in(users.implode()))
            for window in intake.events("Sampling")
        )

    events = _without_duplicates(rows, config.settings.late_horizon.us)
    days = local_us(events["ts_us"].to_numpy(), config.settings.timezone) // DAY_US
    overview = {
        "events": len(events),
        "users": len(users),
        "all_events": int(census["events"].sum()),
        "all_users": len(census),
        "first_day": day_text(days.min()),
        "last_day": day_text(days.max()),
        "duplicates": len(rows) - len(events),
        "rejected": dict(rejected.most_common()),
    }
    declared = pairs.get("friends", _PAIRS.to_frame())
    events = events.with_columns(day=days)
    return Recording(config, events, declared, pairs.get("true_friends"), overview)


def _frames(intake: Intake, name: str) -> list[pl.DataFrame]:
    return [frames[name] for frames in intake.others if name in frames]


def _census(intake: Intake) -> tuple[pl.DataFrame, int]:
    """Give each `user`'s `events` and `days` up to the end, and count the days with events."""
    parts, days = [], set[int]()
    for window in intake.events("Counting"):
        dated = window.select("user", day=pl.col("ts_us") // DAY_US)
        parts.append(dated.group_by("user").agg(pl.col("day").min(), events=pl.len()))
        days.update(dated["day"].unique())
    if not parts:
        raise InputError("there are no events to evaluate on")
    totals = pl.col("events").sum(), (max(days) - pl.col("day").min()).alias("days")
    return pl.concat(parts).group_by("user").agg(totals), len(days)


def _sample(census: pl.DataFrame, day_count: int, most_users: int | None) -> pl.Series:
    """Choose users by the hash of their id, so that every run takes the same ones."""
    if most_users is None:
        work = int((census["events"] + census["days"].clip(day_count)).sum())
        most_users = -(-len(census) * MOST_WORK // work)
    # Not the first by key: friendship and nowcasts draw their own samples from its bits.
    order = text_keys("sample/" + census["user"]).argsort()
    return census["user"].gather(order[:most_users])


def _without_duplicates(events: pl.DataFrame, horizon_us: int) -> pl.DataFrame:
    """Drop repeats here and not in the engine, so that baselines see what the models see."""
    if events.select(pl.struct("user", "id").hash().n_unique()).item() < len(events):
        since_us = pl.col("ts_us").diff().over("user", "id")
        events = events.filter(since_us.is_null() | (since_us > horizon_us))
    return events.with_columns(id_key=pl.lit(0, pl.UInt64))
