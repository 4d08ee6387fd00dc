"""A router's source partitions: where each is read from, and what is committed of it."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from state.errors import HabitusError
from stream.block import EventBlock
from stream.journal import Topic
from stream.kafka.clients import REFUSALS, poll
from stream.kafka.cluster import TIMEOUT_MS, Cluster, Partition, partitions_of
from stream.kafka.pacing import Pace
from stream.kafka.routing import Fetched

log = logging.getLogger(__name__)

_MOST_MESSAGES, _SLICE_MESSAGES = 20_000, 500


@dataclass
class _Owned:
    next_offset: int
    """The journal has acknowledged everything before this."""
    pace: Pace = field(default_factory=Pace)
    paused: bool = False
    rewound_from: int | None = None


class Sources:
    """A member of the routers' group.

    A committed offset carries a stamp: the ids of its topic and of the journal that holds what
    is before it, and the event time reached, by which routers keep pace with each other.
    A lane with no commit starts at its offset in `skipped`, or at its beginning.
    """

    def __init__(
        self,
        cluster: Cluster,
        topics: Sequence[Topic],
        journal: Topic,
        skipped: Mapping[str, int],
        on_gap: str,
    ) -> None:
        self._cluster, self._journal = cluster, journal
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
                enable_auto_offset_store=False,
                enable_partition_eof=True,
                auto_offset_reset="error",
                isolation_level="read_committed",
                fetch_queue_backoff_ms=10,
                queued_min_messages=_MOST_MESSAGES,
            )
        )
        self._consumer.subscribe([*self._topics], self._assigned, self._revoked, self._revoked)

    @property
    def pacing(self) -> bool:
        """Whether there is a backlog, and another partition that could run ahead of it."""
        return len(self._of_events) > 1 and self._slowest_us() is not None

    def fetch(self, *, with_headers: bool) -> dict[Partition, Fetched]:
        fetched: dict[Partition, Fetched] = {}
        for message in chain.from_iterable(self._slices()):
            error, offset = message.error(), message.offset()
            if error and error.code() != KafkaError._PARTITION_EOF:
                _raise_unless_passing(message, error)
                continue
            key = message.topic(), message.partition()
            # A rebalance during the poll may have taken the partition away, or rewound it.
            if key not in fetched and key in self._owned:
                fetched[key] = self._nothing(key)
            if (part := fetched.get(key)) is None or offset < part.end:
                continue
            if error:  # The end may lie past the last message, behind transaction markers.
                part.end = offset
                continue
            part.end = offset + 1
            part.offsets.append(offset)
            part.values.append(message.value() or b"")
            if with_headers:
                part.headers.append(message.headers())
        return {
            key: part
            for key, part in fetched.items()
            if part.end > part.start and key in self._owned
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
            if self._ends[key] - offset > _MOST_MESSAGES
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
        for key, state in self._owned.items():
            if state.pace.is_ahead(slowest_us, len(self._of_events)) != state.paused:
                state.paused = not state.paused
                switch = self._consumer.pause if state.paused else self._consumer.resume
                switch([TopicPartition(*key)])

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

    def _slices(self) -> Iterator[list[Any]]:
        """Poll in small slices, each of which uses the last one's memory while it is in cache."""
        yield (messages := poll(self._consumer, _SLICE_MESSAGES))
        for _ in range(_MOST_MESSAGES // _SLICE_MESSAGES - 1):
            if len(messages) == _SLICE_MESSAGES:
                yield (messages := self._consumer.consume(_SLICE_MESSAGES, 0))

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
        consumer.assign([TopicPartition(*key, state.next_offset) for key, state in owned.items()])
        consumer.resume(partitions)  # A pause outlives the assignment that it was made in.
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
    """The client gets over most errors by itself. It stops fetching after these."""
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise HabitusError(f"Kafka does not let the worker read {message.topic()}")
    if error.fatal() or error.code() in (KafkaError._AUTO_OFFSET_RESET, *REFUSALS):
        raise KafkaException(error)
    log.warning("router: %s", error.str())
