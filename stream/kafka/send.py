"""Producing events from files, in time order."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import polars as pl

from operators.days import ts_text
from stream.config import Config
from stream.decode.attributes import as_columns
from stream.decode.decoder import EVENT_FIELDS, SIDE_USERS
from stream.decode.parsed import MARK
from stream.files.intake import Intake, Progress
from stream.files.sources import Source
from stream.journal import PLACE, Record, encode
from stream.kafka.cluster import LARGEST_MESSAGE_BYTES, Cluster
from stream.kafka.publisher import Publisher
from stream.rejections import count_reasons

_MARKED = pl.lit(1, pl.Int8).alias(MARK)


@dataclass(frozen=True)
class Sent:
    read: int
    sent: int
    rejected: dict[str, int]


def send(
    events: Sequence[Source],
    side: Mapping[str, Source],
    config: Config,
    cluster: Cluster,
    topic: str | None,
    *,
    final: bool,
    progress: Progress,
) -> Sent:
    """Send each good row as one message, keyed by user.

    Messages are marked as native, so that a worker reads them the same whatever its `[input]`.
    Rejections and identity links have no topic, and go straight to the journal.
    With `final`, workers close the last day once they have read all that was sent.
    """
    now_us = time.time_ns() // 1000
    rejected: Counter[str] = Counter()
    with tempfile.TemporaryFile() as scratch, closing(Publisher(cluster)) as publisher:
        intake = Intake(events, side, config, scratch, now_us, progress)
        cluster.create_own_topics()
        topics = cluster.topics([topic or cluster.name("events"), *map(cluster.name, side)])

        # Side records are in before any event can close a day.
        for name, rows in (frame for frames in intake.others for frame in frames.items()):
            if name == "rejected":
                rejected += count_reasons(rows)
            if name in SIDE_USERS:
                keys = rows.get_column("user", default=None)
                publisher.publish(cluster.name(name), _side_messages(rows), keys)
            else:
                for record in journal_records(name, rows, now_us):
                    publisher.journal(record)
        for rows in intake.events("Sending"):
            publisher.publish(topics[0].name, event_messages(rows), rows["user"])

        if final:
            lanes = {(t.name, p): t.lane(p) for t in topics for p in range(t.partitions)}
            ends = {lanes[key]: end for key, end in cluster.end_offsets(lanes).items()}
            publisher.journal(encode(Record(arrival_us=now_us, final=ends)))
    return Sent(intake.rows_read, intake.rows_read - rejected.total(), dict(rejected.most_common()))


def journal_records(name: str, rows: pl.DataFrame, now_us: int) -> Iterator[bytes]:
    """Encode rows as records that each fit in a message."""
    record = encode(Record(arrival_us=now_us, frames={name: rows}))
    if len(record) < LARGEST_MESSAGE_BYTES // 2 or len(rows) == 1:
        yield record
        return
    for half in rows.iter_slices((len(rows) + 1) // 2):
        yield from journal_records(name, half, now_us)


def event_messages(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(ts=ts_text(rows["ts_us"])).select(_MARKED, *EVENT_FIELDS)


def _side_messages(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.drop(*PLACE).select(_MARKED, pl.all()).with_columns(pl.col(pl.Int32).cast(pl.Date))
    if "attributes" not in rows.columns:
        return rows
    return rows.drop("attributes").hstack(as_columns(rows["attributes"]))
