"""Requests to single brokers, over kafka-python's connections, through changes of leader."""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from kafka import TopicPartition, errors
from kafka.future import Future
from kafka.net import KafkaConnectionManager, NetworkSelector

from stream.kafka.cluster import FROZEN_MS, Cluster

PATIENCE_S, STOPPING_PATIENCE_S = 30, 5
"""How long to go on with no progress."""
_BACKOFF_MS = 100

Result = TypeVar("Result")


class StuckError(Exception):
    """The brokers have made no progress for too long."""


class Link:
    """Has no thread of its own: bytes move only while a caller waits for an answer."""

    def __init__(self, cluster: Cluster, stop: threading.Event) -> None:
        self._stop, self._net = stop, NetworkSelector()
        self._brokers = KafkaConnectionManager(
            self._net,
            **cluster.kafka_python_settings(),
            client_id=cluster.namespace,
            request_timeout_ms=FROZEN_MS,
            reconnect_backoff_max_ms=1000,
        )
        self._metadata = self._brokers.cluster
        self._metadata.config["allow_auto_create_topics"] = False
        self._progress_s, self._trouble = 0.0, ""

    def patiently(self, attempt: Callable[[], Result]) -> Result:
        """Repeat `attempt`, with fresh metadata, for as long as Kafka's error may pass."""
        self._progress_s, self._trouble = time.monotonic(), "no answer"
        while True:
            try:
                self.answer(self._brokers.bootstrap_async(refresh=False))
                return attempt()
            except (errors.RetriableError, errors.UnknownBrokerIdError) as error:
                self._trouble = str(error)
                self._metadata.request_update()
                self._wait(Future())

    def ask(self, request: Any, broker: int | None = None) -> Future:
        """Send a request, by default to any broker."""
        return self._brokers.send(request, broker)

    def answer(self, asked: Future) -> Any:
        while not asked.is_done:
            self._wait(asked)
        if asked.failed():
            raise asked.exception
        return asked.value

    def leaders(self, topic: str) -> list[int]:
        """Return the leader of each partition, or -1 where there is none for now."""
        self.answer(self._metadata.add_topic(topic))
        if topic in self._metadata.unauthorized_topics:
            raise errors.TopicAuthorizationFailedError(topic)
        if not (partitions := self._metadata.partitions_for_topic(topic)):
            raise errors.UnknownTopicOrPartitionError(topic)
        keys = (TopicPartition(topic, number) for number in range(len(partitions)))
        return list(map(self._metadata.leader_for_partition, keys))

    def close(self) -> None:
        self._brokers.close()
        self._net.close()

    def _wait(self, asked: Future) -> None:
        patience_s = STOPPING_PATIENCE_S if self._stop.is_set() else PATIENCE_S
        if time.monotonic() - self._progress_s > patience_s:
            raise StuckError(self._trouble)
        self._net.poll(_BACKOFF_MS, asked)
