"""How a deployment is doing, from its last commits and from Kafka's offsets."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from operators.days import SECOND_US, day_text, ts_text
from state.store import Store
from state.tables import Reach
from stream.engine.ledger import Tally
from stream.engine.reader import Reader
from stream.engine.stored import stored_config
from stream.scoring.registry import model_summaries

if TYPE_CHECKING:
    from stream.kafka.cluster import Cluster

STALE_S = 60
"""A reader is in trouble when its last commit, or the input that it had reached, is this old."""
MOST_LAG = 100_000


@dataclass(frozen=True)
class ReaderStatus:
    name: str
    owner: str | None
    committed_at: str | None
    lag_records: int | None
    """Journal records past its last commit. Known only with Kafka."""
    behind_s: float | None
    """How long ago the last record of its last commit was journalled."""
    oversized: int = 0
    """Outputs that it has left out, because their topics take none so large."""


@dataclass(frozen=True)
class PartitionLag:
    topic: str
    partition: int
    lag: int
    """Messages that no router has journalled yet."""


@dataclass(frozen=True)
class Status:
    healthy: bool
    problems: list[str]
    input: Tally
    rejected_sources: dict[str, list[str]]
    """Where the latest rejections of each kind came from."""
    watermark: str | None
    open_day: str | None
    state_bytes: int
    lag: int | None
    """The sum over `partitions`. Known only with Kafka."""
    partitions: list[PartitionLag]
    readers: list[ReaderStatus]
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What the operators report, such as `accuracy`. Live readers each report on their own users,
    who are a random sample, so the first one's figures stand for all."""
    models: list[dict[str, Any]] = field(default_factory=list)


def read_status(store: Store, cluster: "Cluster | None" = None) -> Status:
    """Take the same short time whatever the size of the state."""
    config, now_us = stored_config(store), time.time_ns() // 1000
    readers = [Reader(name, config, store, Reach(documents_only=True)) for name in config.readers]
    first_live, daily = readers[0], readers[-1]
    partitions, journal_end = _lags(cluster) if cluster else ([], None)
    lag = sum(partition.lag for partition in partitions) if cluster else None

    problems = []
    if any(reader.position.journal for reader in readers):
        problems = [problem for reader in readers if (problem := _problem(reader, now_us))]
    if lag and lag > MOST_LAG:
        problems.append(f"{lag:,} messages wait to be routed")

    figures = first_live.report()
    for heading, reported in daily.report().items():
        figures.setdefault(heading, {}).update(reported)
    return Status(
        healthy=not problems,
        problems=problems,
        input=daily.ledger.tally(),
        rejected_sources=daily.ledger.examples,
        watermark=_time(daily.watermark_us),
        open_day=day_text(daily.ledger.open_day) if daily.ledger.open_day else None,
        state_bytes=store.size_bytes(),
        lag=lag,
        partitions=partitions,
        readers=[_reader_status(reader, journal_end, now_us) for reader in readers],
        figures=figures,
        models=model_summaries(store),
    )


def _lags(cluster: "Cluster") -> tuple[list[PartitionLag], int]:
    """Return the lag of every partition that routers read, and the end of the journal."""
    (journal_end,) = cluster.end_offsets([(cluster.name("journal"), 0)]).values()
    routed = cluster.routed_offsets()
    ends = cluster.end_offsets(routed)
    lags = [PartitionLag(*key, max(ends[key] - routed[key], 0)) for key in sorted(routed)]
    return lags, journal_end


def _problem(reader: Reader, now_us: int) -> str | None:
    position = reader.position
    if position.owner is None:
        return f"nothing is running the {reader.name} reader"
    if (silent_s := (now_us - position.committed_at_us) // SECOND_US) > STALE_S:
        return f"the {reader.name} reader has not committed for {silent_s} s"
    if position.arrival_us and (behind_s := (now_us - position.arrival_us) // SECOND_US) > STALE_S:
        return f"the {reader.name} reader is {behind_s} s behind, or no router is running"
    return None


def _reader_status(reader: Reader, journal_end: int | None, now_us: int) -> ReaderStatus:
    position = reader.position
    return ReaderStatus(
        reader.name,
        position.owner,
        _time(position.committed_at_us),
        None if journal_end is None else journal_end - position.offset,
        round((now_us - position.arrival_us) / SECOND_US, 1) if position.arrival_us else None,
        position.oversized,
    )


def _time(ts_us: int) -> str | None:
    return ts_text(np.array([ts_us - ts_us % SECOND_US]))[0] if ts_us else None
