"""Producing messages, and knowing that the broker has them."""

import logging
import threading
from collections.abc import Sequence

import polars as pl
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from state.errors import UnavailableError
from stream.kafka.cluster import LARGEST_MESSAGE_BYTES, Cluster

log = logging.getLogger(__name__)

_DELIVERY_TIMEOUT_MS = 30_000
_ROWS_AT_ONCE = 10_000
# Small requests soon fill the five that may be in flight, and the client then spins. Whoever is
# in a hurry flushes.
_LINGER_MS = 50


class Publisher:
    """An ordered, idempotent producer. After an `UnavailableError`, close it and make another.

    Waits for the broker end early, with that error, once `stop` is set and it makes no progress.
    """

    def __init__(self, cluster: Cluster, stop: threading.Event | None = None) -> None:
        self._cluster = cluster
        self._stop = stop or threading.Event()
        self._failure: KafkaError | None = None
        self.oversized = 0
        """How many records were left out because their topic takes none so large."""
        settings = cluster.client_settings(
            enable_idempotence=True,
            linger_ms=_LINGER_MS,
            partitioner="murmur2_random",  # As Java clients partition.
            message_max_bytes=LARGEST_MESSAGE_BYTES,
            batch_size=cluster.batch_bytes(),  # The broker refuses a batch whole.
            message_timeout_ms=_DELIVERY_TIMEOUT_MS,
            delivery_report_only_error=True,
        )
        self._producer = Producer(settings | {"on_delivery": self._failed})

    def publish(self, topic: str, rows: pl.DataFrame, keys: pl.Series | None = None) -> None:
        """Queue each row as a JSON message."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            values = rows[part].to_struct().struct.json_encode().to_list()
            part_keys = [None] * len(values) if keys is None else keys[part].to_list()
            self._produce(topic, values, part_keys)

    def journal(self, message: bytes) -> None:
        """Append an encoded record to the journal, and wait until the broker has it."""
        oversized, topic = self.oversized, self._cluster.name("journal")
        self._produce(topic, [message], [None], partition=0)
        self.flush()
        if self.oversized > oversized:
            raise UnavailableError(f"{topic} needs a max.message.bytes of 17 MiB or more")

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
                    self._failed(error.args[0], None)
                break
        self._producer.poll(0)
        self._check()

    def _failed(self, error: KafkaError, message: Message | None) -> None:
        if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            self.oversized += 1
            log.error("A record was too large for its topic (%d so far)", self.oversized)
        else:
            self._failure = self._failure or error

    def _check(self, *, waiting: bool = False) -> None:
        if self._failure or (waiting and self._stop.is_set() and self._producer.flush(3)):
            cause = self._failure.str() if self._failure else "no answer"
            raise UnavailableError(f"cannot write to Kafka at {self._cluster.address}: {cause}")
