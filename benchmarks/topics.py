"""The topics of one measurement."""

import uuid
from collections.abc import Iterable, Iterator
from typing import Any, Self

from confluent_kafka import Consumer, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from benchmarks.figures import BenchmarkError

LARGE_BATCH = 10_000
_TIMEOUT_S = 60


class Topics:
    """`events`, `next-action` and `features` in a new namespace, which is deleted afterwards.

    The broker stamps each output with the time at which it stored it.
    """

    def __init__(self, address: str, partitions: int = 1) -> None:
        self.address, self.namespace = address, f"bench-{uuid.uuid4().hex[:8]}"
        self._client: dict[str, Any] = {"bootstrap.servers": address, "log_level": 2}
        self._admin = AdminClient(self._client)
        stamped = {"message.timestamp.type": "LogAppendTime"}
        wanted = [
            NewTopic(self.name("events"), partitions),
            *(NewTopic(self.name(name), 1, config=stamped) for name in ("next-action", "features")),
        ]
        for created in self._admin.create_topics(wanted).values():
            created.result()
        self._consumer = Consumer(
            self._client | {"group.id": self.name("harness"), "fetch.queue.backoff.ms": 10}
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()
        names = self._admin.list_topics(timeout=_TIMEOUT_S).topics
        own = [name for name in names if self.namespace in name]
        for deleted in self._admin.delete_topics(own).values():
            deleted.result()

    def name(self, topic: str) -> str:
        return f"{self.namespace}.{topic}"

    def producer(self, batch: int = LARGE_BATCH, linger_ms: int = 100) -> Producer:
        return Producer(
            self._client
            | {
                "enable.idempotence": True,
                "batch.num.messages": batch,
                "linger.ms": linger_ms,
                "queue.buffering.max.messages": 0,
                "queue.buffering.max.kbytes": 4 << 20,
            }
        )

    def send(
        self,
        messages: Iterable[tuple[str, bytes]],
        batch: int = LARGE_BATCH,
        topic: str = "events",
    ) -> None:
        """Produce uncompressed batches of at most `batch` messages, and wait for the broker."""
        producer, name = self.producer(batch), self.name(topic)
        for key, value in messages:
            producer.produce(name, value, key)
        producer.flush()

    def count(self, topic: str) -> int:
        """Count the messages of a topic that has one partition."""
        partition = TopicPartition(self.name(topic), 0)
        return self._consumer.get_watermark_offsets(partition, timeout=_TIMEOUT_S)[1]

    def read(self, topic: str) -> Iterator[Message]:
        left = self.count(topic)
        self._consumer.assign([TopicPartition(self.name(topic), 0, 0)])
        while left:
            if not (messages := self._consumer.consume(min(left, LARGE_BATCH), _TIMEOUT_S)):
                raise BenchmarkError(f"could not read {topic} to its end")
            for message in messages:
                if error := message.error():
                    raise KafkaException(error)
                yield message
            left -= len(messages)
        self._consumer.unassign()
