"""A router: reads its share of the source partitions, and journals what it finds."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Literal

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from state.errors import HabitusError
from stream.config import Config
from stream.decode.decoder import SIDE_USERS
from stream.journal import Topic
from stream.kafka.cluster import TIMEOUT_MS, Cluster
from stream.kafka.duty import Duty, poll
from stream.kafka.publisher import Publisher
from stream.kafka.routing import Fetched, Routing

log = logging.getLogger(__name__)

Start = Literal["earliest", "latest"]
SESSION_TIMEOUT_S = 10
_NOTE_EVERY_S = 1.0
_MOST_MESSAGES = 20_000


class Router(Duty):
    """`start` applies to event partitions that no router has read before."""

    def __init__(
        self, config: Config, cluster: Cluster, event_topics: Sequence[str], start: Start
    ) -> None:
        super().__init__("router")
        self._config, self._cluster, self._start = config, cluster, start
        self._names = [*event_topics, *map(cluster.name, SIDE_USERS)]

    def serve(self) -> None:
        cluster = self._cluster
        journal, *topics = described = cluster.topics([cluster.name("journal"), *self._names])
        routing = Routing(self._config, topics)
        with (
            closing(Publisher(cluster, self.stop)) as publisher,
            closing(_Sources(cluster, topics, journal, self._start)) as sources,
        ):
            next_note_s = 0.0
            while not self.stop.is_set():
                fetched = sources.fetch()
                if noting := time.monotonic() >= next_note_s:
                    next_note_s = time.monotonic() + _NOTE_EVERY_S
                    if cluster.topics([topic.name for topic in described]) != described:
                        log.info("router: a topic has grown or been made again; starting over")
                        return
                    sources.note_ends(fetched)
                if fetched:
                    for record in routing.encoded_records([*fetched.values()], _now_us()):
                        publisher.journal(record)
                    sources.advance(fetched)
                if noting:
                    sources.commit()
                    self.report(None)
            sources.commit()


class _Sources:
    """This router's partitions, and how far the journal has acknowledged each."""

    def __init__(
        self, cluster: Cluster, topics: Sequence[Topic], journal: Topic, start: Start
    ) -> None:
        self._cluster, self._journal, self._start = cluster, journal, start
        self._topics = {topic.name: topic for topic in topics}
        self._next: dict[tuple[str, int], int] = {}
        self._consumer = Consumer(
            cluster.client_settings(
                group_id=cluster.name("routers"),
                session_timeout_ms=SESSION_TIMEOUT_S * 1000,
                heartbeat_interval_ms=1000,
                enable_auto_commit=False,
                enable_partition_eof=True,
                auto_offset_reset="error",
                isolation_level="read_committed",
                fetch_queue_backoff_ms=10,
            )
        )
        self._consumer.subscribe([*self._topics], self._assigned, self._revoked, self._revoked)

    def fetch(self) -> dict[tuple[str, int], Fetched]:
        fetched: dict[tuple[str, int], Fetched] = {}
        messages: list[Any] = poll(self._consumer, _MOST_MESSAGES)
        for message in messages:
            error, offset = message.error(), message.offset()
            if error and error.code() != KafkaError._PARTITION_EOF:
                _raise_unless_passing(message, error)
                continue
            key = message.topic(), message.partition()
            # A rebalance during the poll may have taken the partition away, or rewound it.
            if key not in fetched and key in self._next:
                fetched[key] = self._nothing(key)
            if (part := fetched.get(key)) is None or offset < part.end:
                continue
            if error:  # The end may lie past the last message, behind transaction markers.
                part.end = offset
            else:
                part.end = offset + 1
                part.offsets.append(offset)
                part.values.append(message.value() or b"")
        return {key: part for key, part in fetched.items() if part.end > part.start}

    def note_ends(self, fetched: dict[tuple[str, int], Fetched]) -> None:
        """Add a span for every partition, marking those that hold nothing more."""
        asked_us = _now_us()  # Taken first: the answer is at least this fresh.
        for key, end in self._cluster.end_offsets(self._next).items():
            part = fetched.setdefault(key, self._nothing(key))
            if part.end >= end:
                part.at_end_us = asked_us

    def advance(self, fetched: dict[tuple[str, int], Fetched]) -> None:
        self._next |= {key: part.end for key, part in fetched.items()}

    def commit(self) -> None:
        """A commit that is lost does no harm: readers cut what is journalled twice."""
        if self._next:
            offsets = [
                TopicPartition(*key, offset, self._stamp(key[0]))
                for key, offset in self._next.items()
            ]
            self._consumer.commit(offsets=offsets, asynchronous=True)

    def close(self) -> None:
        self._consumer.close()

    def _nothing(self, key: tuple[str, int]) -> Fetched:
        return Fetched(self._topics[key[0]], key[1], self._next[key], self._next[key])

    def _stamp(self, topic: str) -> str:
        """Say which topic a committed offset is of, and which journal holds what is before it."""
        return f"{self._topics[topic].id} {self._journal.id}"

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        keys = [(partition.topic, partition.partition) for partition in partitions]
        first, end = self._cluster.first_offsets(keys), self._cluster.end_offsets(keys)
        starts = {}
        for saved in consumer.committed(partitions, TIMEOUT_MS / 1000) if keys else []:
            key = saved.topic, saved.partition
            if saved.error:
                raise KafkaException(saved.error)
            if saved.offset >= 0 and saved.metadata in (None, "", self._stamp(saved.topic)):
                starts[key] = min(max(saved.offset, first[key]), end[key])
            elif self._start == "latest" and not self._topics[saved.topic].side:
                starts[key] = end[key]
            else:
                starts[key] = first[key]
        consumer.assign([TopicPartition(*key, offset) for key, offset in starts.items()])
        self._next = starts
        log.info("router: reading %d partitions", len(starts))

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._next = {}


def _raise_unless_passing(message: Message, error: KafkaError) -> None:
    """The client gets over most errors by itself. It stops fetching after these."""
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise HabitusError(f"Kafka does not let the worker read {message.topic()}")
    if error.fatal() or error.code() == KafkaError._AUTO_OFFSET_RESET:
        raise KafkaException(error)
    log.warning("router: %s", error.str())


def _now_us() -> int:
    return time.time_ns() // 1000
