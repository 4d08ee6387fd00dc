"""Requests to single brokers, over kafka-python's connections, through changes of leader."""

import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from kafka import TopicPartition, errors
from kafka.future import Future
from kafka.net import KafkaConnectionManager, NetworkSelector

from state.errors import HabitusError, UnavailableError
from stream.kafka.cluster import FROZEN_MS, TIMEOUT_MS, Cluster, Partition

PATIENCE_S, STOPPING_PATIENCE_S = 30, 5
"""How long to go on with no progress."""
BACKOFF_MS = 100
_NEVER_MS = 100 * 365 * 24 * 3_600_000
_LARGEST_ANSWER_BYTES, _READ_BYTES = 100 << 20, 1 << 20

Result = TypeVar("Result")


class StuckError(Exception):
    """The brokers have made no progress for too long."""


class Link:
    """Has no thread of its own: bytes move only while a caller waits. `stop` shortens its waits."""

    def __init__(self, cluster: Cluster, stop: threading.Event | None = None) -> None:
        self._address, self._stop = cluster.address, stop or threading.Event()
        self._net = NetworkSelector()
        self._brokers = _Brokers(
            self._net,
            **cluster.kafka_python_settings(),
            client_id=cluster.namespace,
            receive_message_max_bytes=_LARGEST_ANSWER_BYTES,
            request_timeout_ms=FROZEN_MS,
            reconnect_backoff_max_ms=1000,
            # After a long pause, it would close a connection under the request that ends the pause.
            connections_max_idle_ms=_NEVER_MS,
        )
        self._metadata = self._brokers.cluster
        self._metadata.config["allow_auto_create_topics"] = False
        self._progress_s, self._trouble = 0.0, ""

    @contextmanager
    def errors(self, failed: str) -> Iterator[None]:
        """Turn kafka-python's errors into ours, which begin with `failed`."""
        try:
            yield
        except errors.AuthorizationError as error:
            raise HabitusError(f"{failed} at {self._address}: no authorization: {error}") from error
        except (errors.KafkaError, StuckError) as error:
            raise UnavailableError(f"{failed} at {self._address}: {error}") from error

    def patiently(self, attempt: Callable[[], Result]) -> Result:
        """Repeat `attempt`, with fresh metadata, for as long as Kafka's error may pass."""
        self._progress_s, self._trouble = time.monotonic(), "no answer"
        while True:
            try:
                self.answer(self._brokers.bootstrap_async(refresh=False))
                return attempt()
            except (errors.RetriableError, errors.UnknownBrokerIdError) as error:
                self._trouble = str(error)
                self.refresh()
                self._wait(Future())

    def ask(self, request: Any, broker: int | None = None) -> Future:
        """Send a request, by default to any broker."""
        return self._brokers.send(request, broker)

    def answer(self, asked: Future) -> Any:
        """Wait for an answer, within `patiently`."""
        while not asked.is_done:
            self._wait(asked)
        if asked.failed():
            raise asked.exception
        return asked.value

    def await_any(self, asked: Sequence[Future]) -> None:
        """Wait briefly, or until one of these is answered."""
        first = Future()
        for future in asked:
            future.add_both(lambda _: first.is_done or first.success(None))
        self._net.poll(BACKOFF_MS, first)

    def leaders(self, topic: str) -> dict[int, int]:
        """Return each partition's leader, or -1 if it has none. A missing topic has no entries."""
        self.answer(self._metadata.add_topic(topic))
        if topic in self._metadata.unauthorized_topics:
            raise errors.TopicAuthorizationFailedError(topic)
        leaders = {
            number: self._metadata.leader_for_partition(TopicPartition(topic, number))
            for number in self._metadata.partitions_for_topic(topic) or ()
        }
        if min(leaders.values(), default=-1) < 0:
            self.refresh()
        return leaders

    def leader_epoch(self, partition: Partition) -> int:
        return int(self._metadata.leader_epoch_for_partition(TopicPartition(*partition)))

    def topic_id(self, topic: str) -> str:
        return str(self._metadata.topic_id(topic))

    def refresh(self) -> None:
        """Have the metadata fetched again in the course of the next waits."""
        self._metadata.request_update()

    def close(self) -> None:
        self._brokers.close()
        self._net.close()

    def _wait(self, asked: Future) -> None:
        patience_s = STOPPING_PATIENCE_S if self._stop.is_set() else PATIENCE_S
        if time.monotonic() - self._progress_s > patience_s:
            raise StuckError(self._trouble)
        self._net.poll(BACKOFF_MS, asked)


class _Brokers(KafkaConnectionManager):  # type: ignore[misc]
    def least_loaded_node(self) -> Any:
        """Ask the broker that spoke last. One that is frozen would seem the least loaded."""
        ready = [each for each in self.least_used_connections() if not each.paused]
        latest = max(ready, key=lambda each: each.transport.last_read, default=None)
        return latest.node_id if latest else super().least_loaded_node()

    async def _build_transport(self, node: Any, timeout_at: float | None = None) -> Any:
        # The TLS handshake has no time limit of its own.
        building = self.call_soon(super()._build_transport, node, timeout_at)
        transport = await self.wait_for(building, TIMEOUT_MS)
        # It would read 4 KiB at a time, and after each read wait for the interpreter lock.
        transport._sock_recv = partial(_received, transport._sock)
        return transport


def _received(connection: socket.socket) -> tuple[bytes, Exception | None]:
    chunks = []
    try:
        while chunk := connection.recv(_READ_BYTES):
            chunks.append(chunk)
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        return b"".join(chunks), None
    except OSError as error:
        return b"", errors.KafkaConnectionError(error)
    return b"", errors.KafkaConnectionError("the broker hung up")
