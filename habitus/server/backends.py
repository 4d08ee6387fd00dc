"""What lies behind the API: the engine in this process, or workers on Kafka."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Protocol

from confluent_kafka import Consumer, TopicPartition

from habitus.server.bodies import Pushed
from state.errors import UnavailableError
from state.store import Store
from stream import erasure
from stream.broadcast import Broadcast, Subscription
from stream.config import Config
from stream.embedded import Engine
from stream.journal import Record
from stream.kafka.clients import poll
from stream.kafka.cluster import Cluster, partitions_of
from stream.kafka.publisher import Publisher
from stream.kafka.send import event_messages, journal_records
from stream.status import Status, read_status

_QUEUE_PATIENCE_S = 10
_MESSAGES_PER_POLL = 5000


class Backend(Protocol):
    topic: str
    """The source whose `[input]` layout pushed events have."""
    outputs: tuple[str, ...]
    broadcast: Broadcast
    runs_readers: bool
    """Whether their troubles are this server's. On Kafka, pushes go on while workers are away."""

    def push(self, pushed: Pushed, *, wait: bool) -> None:
        """Return once the rows are durable."""

    def erase(self, user: str) -> None:
        """Return once the store holds nothing of the user."""

    def status(self) -> Status: ...

    def subscribe(self, name: str) -> AbstractContextManager[Subscription]:
        """Follow an output from now on."""

    def check(self) -> None:
        """Raise if the server cannot go on."""


class Embedded:
    runs_readers = True

    def __init__(self, config: Config, store: Store, engine: Engine, broadcast: Broadcast) -> None:
        self._store, self._engine, self.broadcast = store, engine, broadcast
        self.topic = f"{config.engine.namespace}.events"
        self.outputs = tuple(name for name in config.outputs if name != "scores")

    def push(self, pushed: Pushed, *, wait: bool) -> None:
        self._engine.push(Record.holding(pushed.frames, arrival_us=pushed.arrival_us), wait=wait)

    def erase(self, user: str) -> None:
        self._engine.erase(user)

    def status(self) -> Status:
        return replace(read_status(self._store), lag=self._engine.waiting_rows)

    def subscribe(self, name: str) -> AbstractContextManager[Subscription]:
        return self.broadcast.subscribe(name)

    def check(self) -> None:
        self._engine.check()


class OnKafka:
    """Holds no state, so any number of servers may share one deployment."""

    runs_readers = False

    def __init__(self, cluster: Cluster, store: Store, topic: str | None) -> None:
        self._cluster, self._store, self.broadcast = cluster, store, Broadcast()
        self.outputs = cluster.outputs
        cluster.create_own_topics()
        self.topic = cluster.topics([topic or cluster.name("events")])[0].name
        self._publishing, self._following = threading.Lock(), threading.Lock()
        self._publisher = Publisher(cluster)
        self._followers: dict[str, threading.Thread] = {}

    def push(self, pushed: Pushed, *, wait: bool) -> None:
        if not self._publishing.acquire(timeout=_QUEUE_PATIENCE_S):
            raise UnavailableError(f"Kafka at {self._cluster.address} is not taking events")
        try:
            self._publish(pushed)
        finally:
            self._publishing.release()

    def erase(self, user: str) -> None:
        erasure.erase(user, self._store, self._cluster)

    def status(self) -> Status:
        return read_status(self._store, self._cluster)

    @contextmanager
    def subscribe(self, name: str) -> Iterator[Subscription]:
        """One consumer serves all subscribers of an output, for as long as there are any."""
        with self.broadcast.subscribe(name) as subscription:
            with self._following:
                if name not in self._followers:
                    arguments = name, self._consumer_at_end(name)
                    self._followers[name] = threading.Thread(target=self._follow, args=arguments)
                    self._followers[name].start()
            yield subscription

    def check(self) -> None:
        """An outage of Kafka or of the store passes by itself."""

    def close(self) -> None:
        with self._publishing:
            self._publisher.close()

    def _publish(self, pushed: Pushed) -> None:
        for name, rows in pushed.frames.items():
            if name == "events":
                self._publisher.publish(self.topic, event_messages(rows), rows["user"])
            else:
                for message in journal_records(name, rows, pushed.arrival_us):
                    self._publisher.journal(message)

    def _consumer_at_end(self, name: str) -> Consumer:
        cluster = self._cluster
        ends = cluster.end_offsets(partitions_of(cluster.topics([cluster.name(name)])))
        settings = cluster.client_settings(
            group_id=cluster.name("subscribers"),  # Required, though no group is joined.
            enable_auto_commit=False,
            auto_offset_reset="error",
            fetch_queue_backoff_ms=10,
        )
        consumer = Consumer(settings)
        consumer.assign([TopicPartition(*partition, end) for partition, end in ends.items()])
        return consumer

    def _follow(self, name: str, consumer: Consumer) -> None:
        while True:
            messages = poll(consumer, _MESSAGES_PER_POLL)
            failed = any(message.error() for message in messages)
            if messages and not failed:
                self.broadcast.publish(name, [message.value() or b"" for message in messages])
            with self._following:
                if failed or not self.broadcast.subscribers(name):
                    if failed:  # Subscribers connect again, and so learn of the gap.
                        self.broadcast.end(name)
                    del self._followers[name]
                    break
        consumer.close()
