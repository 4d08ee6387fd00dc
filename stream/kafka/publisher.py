"""Producing messages, and knowing that the broker has them."""

import threading
from collections.abc import Callable, Sequence

import polars as pl
from confluent_kafka import KafkaError, KafkaException, Producer

from state.errors import HabitusError, UnavailableError
from stream.kafka.clients import REFUSALS
from stream.kafka.cluster import LARGEST_MESSAGE_BYTES, Cluster

_DELIVERY_TIMEOUT_MS = 30_000
_ROWS_AT_ONCE = 10_000
# Small requests soon fill the five that may be in flight, and the client then spins. Whoever is
# in a hurry flushes.
_LINGER_MS = 50


class Publisher:
    """An ordered, idempotent producer. After an error, close it and make another.

    Waits for the broker end early, with an error, once `stop` is set and it makes no progress.
    `also` is a topic to be written that may lie outside the namespace. A record that is too large
    for its topic is an error, unless there is an `on_oversized` to be told that topic.
    """

    def __init__(
        self,
        cluster: Cluster,
        stop: threading.Event | None = None,
        *,
        also: str | None = None,
        on_oversized: Callable[[str], None] | None = None,
    ) -> None:
        self._cluster, self._on_oversized = cluster, on_oversized
        self._stop = stop or threading.Event()
        self._failure: HabitusError | None = None
        settings = cluster.client_settings(
            enable_idempotence=True,
            linger_ms=_LINGER_MS,
            partitioner="murmur2_random",  # As Java clients partition.
            message_max_bytes=LARGEST_MESSAGE_BYTES,
            batch_size=cluster.batch_bytes(also),  # The broker refuses a batch whole.
            message_timeout_ms=_DELIVERY_TIMEOUT_MS,
            delivery_report_only_error=True,
        )
        settings["on_delivery"] = lambda error, message: self._failed(error, message.topic())
        self._producer = Producer(settings)

    def publish(self, topic: str, rows: pl.DataFrame, keys: pl.Series | None = None) -> None:
        """Queue each row as a JSON message."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            values = rows[part].to_struct().struct.json_encode().to_list()
            part_keys = [None] * len(values) if keys is None else keys[part].to_list()
            self._produce(topic, values, part_keys)

    def journal(self, message: bytes) -> None:
        """Append an encoded record to the journal, and wait until the broker has it."""
        self._produce(self._cluster.name("journal"), [message], [None], partition=0)
        self.flush()

    def flush(self) -> None:
        """Wait until the broker has acknowledged everything queued."""
        while self._producer.flush(2 if self._stop.is_set() else 0.5):
            self._check(waiting=True)
        self._check()

    def close(self) -> None:
        """Drop whatever has not been acknowledged."""
        self._producer.purge()
        self._producer.close()

    def _produce(
        self,
        topic: str,
        values: Sequence[str | bytes],
        keys: Sequence[str | None],
        partition: int = -1,
    ) -> None:
        produce = self._producer.produce
        for value, key in zip(values, keys, strict=True):
            while True:
                try:
                    produce(topic, value, key, partition)
                except BufferError:
                    self.flush()
                    continue
                except KafkaException as error:
                    self._failed(error.args[0], topic)
                break
        self._producer.poll(0)
        self._check()

    def _failed(self, error: KafkaError, topic: str) -> None:
        oversized, cause = error.code() == KafkaError.MSG_SIZE_TOO_LARGE, error.str()
        if oversized and self._on_oversized:
            self._on_oversized(topic)
        elif not self._failure:
            kind = HabitusError if error.code() in REFUSALS else UnavailableError
            cause = "a record is too large for its max.message.bytes" if oversized else cause
            self._failure = kind(f"cannot write to {topic} at {self._cluster.address}: {cause}")

    def _check(self, *, waiting: bool = False) -> None:
        if self._failure:
            raise self._failure
        if waiting and self._stop.is_set() and self._producer.flush(3):
            raise UnavailableError(f"cannot write to Kafka at {self._cluster.address}: no answer")
