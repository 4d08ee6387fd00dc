"""A router's source partitions: where each is read from, and what is committed of it."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from confluent_kafka import (
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from state.errors import HabitusError
from stream.block import EventBlock
from stream.journal import Topic
from stream.kafka.clients import REFUSALS
from stream.kafka.cluster import TIMEOUT_MS, Cluster, Partition, partitions_of
from stream.kafka.pacing import Pace
from stream.kafka.routing import Fetched
from stream.kafka.wire.fetcher import Fetcher

log = logging.getLogger(__name__)

_BACKLOG_MESSAGES, _MOST_NOTICES = 20_000, 100


@dataclass
class _Owned:
    next_offset: int
    """The journal has acknowledged everything before this."""
    pace: Pace = field(default_factory=Pace)
    paused: bool = False
    rewound_from: int | None = None


class Sources:
    """A member of the routers' group. Its consumer stays paused, and `fetcher` does the reading.

    A committed offset carries a stamp: the ids of its topic and of the journal that holds what
    is before it, and the event time reached, by which routers keep pace with each other.
    A lane with no commit starts at its offset in `skipped`, or at its beginning.
    """

    def __init__(
        self,
        cluster: Cluster,
        fetcher: Fetcher,
        topics: Sequence[Topic],
        journal: Topic,
        skipped: Mapping[str, int],
        on_gap: str,
    ) -> None:
        self._cluster, self._fetcher, self._journal = cluster, fetcher, journal
        self._skipped, self._on_gap = skipped, on_gap
        self._topics = {topic.name: topic for topic in topics}
        self._of_events = partitions_of(topic for topic in topics if not topic.side)
        self._owned: dict[Partition, _Owned] = {}
        self._ends: dict[Partition, int] = {}
        self._others_us: list[int] = []  # The times of other routers' backlogs.
        self._consumer = Consumer(
            cluster.client_settings(
                group_id=cluster.name("routers"),
                session_timeout_ms=cluster.session_timeout_ms,
                heartbeat_interval_ms=cluster.session_timeout_ms // 10,
                enable_auto_commit=False,
            )
        )
        self._consumer.subscribe([*self._topics], self._assigned, self._revoked, self._revoked)

    @property
    def pacing(self) -> bool:
        """Whether there is a backlog, and another partition that could run ahead of it."""
        return len(self._of_events) > 1 and self._slowest_us() is not None

    def fetch(self) -> dict[Partition, Fetched]:
        for message in self._consumer.consume(_MOST_NOTICES, 0):  # This runs any rebalance.
            if error := message.error():
                _raise_unless_passing(message, error)
        wanted = {key: s.next_offset for key, s in self._owned.items() if not s.paused}
        return {
            key: replace(self._nothing(key), **taken._asdict())
            for key, taken in self._fetcher.fetch(wanted).items()
        }

    def note_ends(self, fetched: dict[Partition, Fetched]) -> None:
        """Add a span for every partition, marking those that hold nothing more."""
        asked_us = time.time_ns() // 1000  # Taken first: the answer is at least this fresh.
        self._ends = self._cluster.end_offsets({*self._owned, *self._of_events})
        for key in self._owned:
            part = fetched.setdefault(key, self._nothing(key))
            if part.end >= self._ends[key]:
                part.at_end_us = asked_us
        others = self._committed([key for key in self._of_events if key not in self._owned])
        self._others_us = [
            time_us
            for key, (offset, time_us) in others.items()
            if self._ends[key] - offset > _BACKLOG_MESSAGES
        ]

    def measure(self, events: EventBlock) -> None:
        """Note how far in event time journalled events have taken their partitions."""
        for key, state in self._owned.items():
            ts_us = events.numbers["ts_us"][events.comes_from(self._nothing(key).origin)]
            if len(ts_us):
                state.pace.add(int(np.median(ts_us)), len(ts_us))

    def advance(self, fetched: dict[Partition, Fetched]) -> None:
        """Note that the journal has these messages, and pause or resume their partitions."""
        for key, part in fetched.items():
            self._owned[key].next_offset = part.end
        slowest_us = self._slowest_us()
        for state in self._owned.values():
            state.paused = state.pace.is_ahead(slowest_us, len(self._of_events))

    def commit(self) -> None:
        """A commit that is lost does no harm: readers cut what is journalled twice."""
        offsets = [
            TopicPartition(*key, state.next_offset, f"{self._ids(key[0])} {state.pace.time_us}")
            for key, state in self._owned.items()
        ]
        if offsets:
            self._consumer.commit(offsets=offsets, asynchronous=True)

    def close(self) -> None:
        self._consumer.close()

    def _slowest_us(self) -> int | None:
        backlogged = [
            state.pace.time_us
            for key, state in self._owned.items()
            if key in self._of_events and state.next_offset < self._ends.get(key, 0)
        ]
        return min([*backlogged, *self._others_us], default=None)

    def _nothing(self, key: Partition) -> Fetched:
        offset, rewound_from = self._owned[key].next_offset, self._owned[key].rewound_from
        return Fetched(self._topics[key[0]], key[1], offset, offset, rewound_from=rewound_from)

    def _ids(self, topic: str) -> str:
        return f"{self._topics[topic].id} {self._journal.id}"

    def _committed(self, keys: Sequence[Partition]) -> dict[Partition, tuple[int, int]]:
        """Return the offset and the event time of each partition that has a commit which holds."""
        asked, found = [TopicPartition(*key) for key in keys], {}
        for saved in self._consumer.committed(asked, TIMEOUT_MS / 1000) if asked else []:
            if saved.error:
                raise KafkaException(saved.error)
            # Kafka's own tools, which an operator may move the offsets with, leave no stamp.
            ids, _, time_us = (saved.metadata or f"{self._ids(saved.topic)} 0").rpartition(" ")
            if saved.offset >= 0 and ids == self._ids(saved.topic):
                found[saved.topic, saved.partition] = saved.offset, int(time_us)
        return found

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        keys = [(partition.topic, partition.partition) for partition in partitions]
        first, self._ends = self._cluster.first_offsets(keys), self._cluster.end_offsets(keys)
        committed, owned = self._committed(keys), {}
        for key in keys:
            if key in committed:
                offset, _ = committed[key]
                self._check_held(key, offset, first[key], self._ends[key])
            else:
                offset = self._skipped.get(self._topics[key[0]].lane(key[1]), 0)
            start = min(max(offset, first[key]), self._ends[key])
            owned[key] = _Owned(start, rewound_from=offset if offset > start else None)
        consumer.assign([TopicPartition(*key, OFFSET_END) for key in keys])
        consumer.pause(partitions)
        self._owned = owned
        log.info("router: reading %d partitions", len(owned))

    def _check_held(self, key: Partition, offset: int, first: int, end: int) -> None:
        """Name what the broker has dropped around a committed offset."""
        if offset < first:
            gap = f"offsets {offset} to {first - 1} were deleted before being read"
        elif offset > end:
            gap = f"the broker lost offsets {end} to {offset - 1} after they were read"
        else:
            return
        gap = f"{key[0]} partition {key[1]}: {gap}"
        if self._on_gap == "stop":
            raise HabitusError(f'{gap}; set on_gap = "continue" to go on without them')
        log.warning("router: %s", gap)

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._owned = {}


def _raise_unless_passing(message: Message, error: KafkaError) -> None:
    """The client gets over most errors by itself. No retry cures these."""
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise HabitusError(f"Kafka does not let the worker read {message.topic()}")
    if error.fatal() or error.code() in REFUSALS:
        raise KafkaException(error)
    log.warning("router: %s", error.str())
