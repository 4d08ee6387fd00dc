"""A partitioned topic and its router, by hand, with a clock that the test advances."""

import polars as pl

from stream import journal
from stream.decode.decoder import events_decoder
from stream.journal import Record, Span, Topic
from tests.drive import NOW_US, Drive, frames

DAILY = ("features", "friendships", "activity", "rates")


class Partitions(Drive):
    def __init__(self, count, config=None, folder=None, now_us=NOW_US):
        super().__init__(config, folder)
        self.topic = Topic("events", "first", count)
        self.now_us = now_us
        self.ends = [0] * count

    def record(self, partition, events, start=None, at_end=False, rewound_from=None):
        """Make what a router would journal. By default, the events go at the partition's end."""
        start = self.ends[partition] if start is None else start
        self.ends[partition] = max(self.ends[partition], start + len(events))
        origin, lane = f"events partition {partition} offset", self.topic.lane(partition)
        span = Span(
            lane, origin, start, start + len(events), self.now_us if at_end else None, rewound_from
        )
        decoded = events and frames(events, events_decoder(self.config), origin, start, self.now_us)
        record = Record.holding(
            decoded or {}, arrival_us=self.now_us, topics=(self.topic,), spans=(span,)
        )
        return journal.decode(journal.encode(record))

    def send(self, partition, events):
        return self.apply(self.record(partition, events))

    def idle(self, seconds, partitions=None):
        """Let time pass, noting before and after that these partitions are at their end."""
        for step_s in (0, seconds):
            self.now_us += step_s * 1_000_000
            for partition in range(len(self.ends)) if partitions is None else partitions:
                self.apply(self.record(partition, [], at_end=True))
        return self

    def closed_days(self):
        return sorted({record["day"] for record in self.records("features")})


def standing(drive, names=DAILY):
    """The day-level records that stand, by output."""
    return {
        name: {r["id"]: r for r in sorted(drive.records(name), key=lambda r: r["version"])}
        for name in names
    }


def as_dicts(events):
    return events.with_columns(pl.col("ts").dt.epoch("s")).to_dicts()
