"""The input of an evaluation, sampled if it is large, and ready to be replayed many times."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from habitus.admission import admitting
from operators.days import DAY_US, day_text, local_us
from state.errors import InputError
from stream.config import Config
from stream.decode.texts import text_keys
from stream.engine.reader import Reader
from stream.files.intake import Progress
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
    """Rows as a decoder gives them, and the local `day`."""
    links: Sequence[pl.DataFrame]
    """The `identities` of those users. An id that is given up retires, and has no forecasts."""
    declared: pl.DataFrame
    """`user`, `friend`, and the day number `since` or null."""
    true_friends: pl.DataFrame | None
    overview: dict[str, Any]
    """What was read, and how much of it is used."""

    def play(self, reader: Reader) -> Iterator[tuple[str, pl.DataFrame]]:
        """Run the whole recording through the real engine, and yield what it publishes."""
        now_us = time.time_ns() // 1000
        frames = [{"identities": links} for links in self.links]
        frames += [{"friends": self.declared}]
        frames += [{"events": events} for events in self.events.iter_slices(_BATCH_EVENTS)]
        for each in frames:
            yield from reader.apply([file_record(now_us, each)])
        yield from reader.apply([file_record(now_us, at_end=True, final=True)])


def record(
    sources: Sequence[Source],
    config: Config,
    pair_sources: Mapping[str, Source],
    most_users: int | None,
    progress: Progress,
) -> Recording:
    """Read events, and the `friends` and `true_friends` of `pair_sources`."""
    rejected = Counter[str]()
    pairs = dict.fromkeys(["friends", *pair_sources], _PAIRS.to_frame())
    for name, source in pair_sources.items():
        with admitting([], config, friends=source) as listed:
            pairs[name] = pl.concat([pairs[name], *listed.frames("friends")], how="diagonal")
            rejected = sum(map(count_reasons, listed.frames("rejected")), rejected)
    with admitting(sources, config, progress) as admission:
        census, day_count = _census(admission.events("Counting"))
        users = _sample(census, day_count, most_users).implode()
        windows = admission.events("Sampling")
        events = pl.concat(window.filter(pl.col("user").is_in(users)) for window in windows)

    # With no id, an event is never a duplicate, so the models see all that the baselines see.
    events = events.with_columns(id=pl.lit(None, pl.String))
    days = local_us(events["ts_us"].to_numpy(), config.settings.timezone) // DAY_US
    overview = {
        "events": len(events),
        "users": events["user"].n_unique(),
        "all_events": int(census["events"].sum()),
        "all_users": len(census),
        "first_day": day_text(days.min()),
        "last_day": day_text(days.max()),
        "duplicates": admission.tally.duplicates,
        "rejected": dict((rejected + Counter(admission.tally.rejected)).most_common()),
    }
    links = [
        rows.filter(pl.col("previous").is_in(users)) for rows in admission.frames("identities")
    ]
    events = events.with_columns(day=days)
    return Recording(config, events, links, pairs["friends"], pairs.get("true_friends"), overview)


def _census(windows: Iterable[pl.DataFrame]) -> tuple[pl.DataFrame, int]:
    """Give each `user`'s `events` and `days` up to the end, and count the days with events."""
    parts, days = [], set[int]()
    for window in windows:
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
