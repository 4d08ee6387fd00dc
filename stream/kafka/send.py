"""Producing events from files, in time order."""

import tempfile
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import polars as pl

from operators.days import ts_text
from state.errors import HabitusError
from stream.config import Config
from stream.decode.decoder import EVENT_FIELDS
from stream.files.intake import Intake, Progress
from stream.files.sources import Source
from stream.journal import PLACE, Record, encode
from stream.kafka.cluster import Cluster
from stream.kafka.publisher import Publisher
from stream.rejections import count_reasons

_REJECTIONS_PER_RECORD = 50  # At their largest, this many still fit in one journal message.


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
    """Send each good row as one message, keyed by user. Bad rows go to the journal, as rejections.

    With `final`, workers close the last day once they have read all that was sent.
    """
    now_us = time.time_ns() // 1000
    rejected: Counter[str] = Counter()
    with tempfile.TemporaryFile() as scratch, closing(Publisher(cluster)) as publisher:
        intake = Intake(events, side, config, scratch, now_us, progress)
        cluster.create_own_topics()
        topics = cluster.topics([topic or cluster.name("events"), *map(cluster.name, side)])

        for name, rows in (frame for frames in intake.others for frame in frames.items()):
            if name == "rejected":
                rejected += count_reasons(rows)
                for part in rows.iter_slices(_REJECTIONS_PER_RECORD):
                    publisher.journal(encode(Record(arrival_us=now_us, frames={name: part})))
            else:
                keys = rows.get_column("user", default=None)
                publisher.publish(cluster.name(name), _side_messages(rows), keys)
        publisher.flush()  # Side records are in before any event can close a day.
        for rows in intake.events("Sending"):
            publisher.publish(topics[0].name, _event_messages(rows, config), rows["user"])
        publisher.flush()
        if publisher.oversized:
            raise HabitusError(f"{publisher.oversized:,} rows were too large for their topic")

        if final:
            lanes = {(t.name, p): t.lane(p) for t in topics for p in range(t.partitions)}
            ends = {lanes[key]: end for key, end in cluster.end_offsets(lanes).items()}
            publisher.journal(encode(Record(arrival_us=now_us, final=ends)))
    return Sent(intake.rows_read, intake.rows_read - rejected.total(), dict(rejected.most_common()))


def _event_messages(rows: pl.DataFrame, config: Config) -> pl.DataFrame:
    """Give each field its own name and its name under `[input]`, as workers may expect either."""
    names = {field: field for field in EVENT_FIELDS}
    names |= {getattr(config.engine.input, field): field for field in EVENT_FIELDS}
    return rows.with_columns(ts=ts_text(rows["ts_us"])).select(
        pl.col(field).alias(name) for name, field in names.items()
    )


def _side_messages(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.drop(*PLACE).with_columns(pl.col(pl.Int32).cast(pl.Date))
    if "attributes" not in rows.columns:
        return rows
    free = pl.from_dicts(rows["attributes"].to_list(), infer_schema_length=None)
    return rows.drop("attributes").hstack(free.get_columns())
