"""Publishing rows as JSON messages, and records to the journal."""

import threading
from collections.abc import Callable
from functools import partial

import polars as pl

from state.errors import UnavailableError
from state.packed import Packed
from stream.decode.parsed import repeated
from stream.kafka.cluster import Cluster
from stream.kafka.wire.link import Link
from stream.kafka.wire.producer import Producer
from stream.kafka.wire.writing import Messages

_ROWS_AT_ONCE = 10_000


class Publisher:
    """Each call returns once Kafka has its messages. After an error, the next call connects anew.

    Waits for the broker end early, with an error, once `stop` is set and it makes no progress.
    A record that is too large for its topic is an error, unless there is an `on_oversized` to be
    told that topic.
    """

    def __init__(
        self,
        cluster: Cluster,
        stop: threading.Event | None = None,
        *,
        on_oversized: Callable[[str], None] | None = None,
    ) -> None:
        self._cluster, self._stop = cluster, stop
        self._on_oversized = on_oversized or self._refuse_oversized
        self._producer: Producer | None = None

    def publish(self, topic: str, rows: pl.DataFrame, keys: pl.Series | None = None) -> None:
        keys = repeated(None, len(rows)) if keys is None else keys
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            values = rows.slice(start, _ROWS_AT_ONCE).to_struct().struct.json_encode()
            part_keys = keys.slice(start, _ROWS_AT_ONCE)
            self._deliver(topic, Messages(Packed.of_column(part_keys), Packed.of_column(values)))

    def journal(self, message: bytes) -> None:
        """Append an encoded record to the journal."""
        messages = Messages(Packed.of_bytes([b""]), Packed.of_bytes([message]))
        self._deliver(self._cluster.name("journal"), messages)

    def close(self) -> None:
        if self._producer is not None:
            self._producer.close()
        self._producer = None

    def _deliver(self, topic: str, messages: Messages) -> None:
        self._producer = self._producer or Producer(Link(self._cluster, self._stop))
        try:
            self._producer.deliver(topic, messages, partial(self._on_oversized, topic))
        except BaseException:
            self.close()
            raise

    def _refuse_oversized(self, topic: str) -> None:
        raise UnavailableError(
            f"cannot write to {topic} at {self._cluster.address}: "
            "a record is too large for its max.message.bytes"
        )
