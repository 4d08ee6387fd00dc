"""One deployment's topics on a Kafka cluster, and the administration of them."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient
from kafka import KafkaAdminClient, TopicPartition
from kafka import errors as kafka_errors
from kafka.admin import ConfigResource, OffsetSpec

from state.errors import HabitusError, SettingsError, UnavailableError
from stream.config import Config
from stream.decode.decoder import SIDE_USERS
from stream.journal import Topic
from stream.kafka import security

Partition = tuple[str, int]
LARGEST_MESSAGE_BYTES = 16 << 20
TIMEOUT_MS = 10_000
_RECONNECTING_S = 3
_REFUSALS = {
    KafkaError._AUTHENTICATION: "refused the credentials",
    KafkaError._SSL: "failed the TLS handshake",
}
_BATCH_BYTES = 1_000_000
_ROOMY = {"max.message.bytes": str(LARGEST_MESSAGE_BYTES + (1 << 20))}


class MissingTopicError(HabitusError):
    pass


class Cluster:
    """Connects at once, so that an address where nothing answers is found out at the start."""

    def __init__(self, address: str, config: Config) -> None:
        self.address = address.removeprefix("kafka://")
        self.namespace = config.engine.namespace
        self.outputs = config.outputs
        self.security = config.engine.kafka
        self.session_timeout_ms = config.engine.session_timeout.us // 1000
        self._live_readers = config.engine.live_readers
        self._lock = threading.Lock()
        settings = self.kafka_python_settings()
        self._probe()
        with self.errors():
            try:
                self._admin = KafkaAdminClient(
                    **settings,
                    bootstrap_timeout_ms=TIMEOUT_MS,
                    request_timeout_ms=TIMEOUT_MS,
                    reconnect_backoff_max_ms=1000,
                )
            except ValueError as error:
                raise SettingsError(f"kafka: expected host:port, got {address!r}") from error

    def name(self, topic: str) -> str:
        return f"{self.namespace}.{topic}"

    def kafka_python_settings(self) -> dict[str, Any]:
        return {
            "bootstrap_servers": self.address.split(","),
            **security.for_kafka_python(self.security),
        }

    def client_settings(self, **settings: Any) -> dict[str, Any]:
        """Return settings for a confluent-kafka client. An `_` in a keyword stands for a dot."""
        return {
            "bootstrap.servers": self.address,
            "client.id": self.namespace,
            "allow.auto.create.topics": False,
            "reconnect.backoff.max.ms": 1000,
            "log_level": 2,  # It would log every failed reconnection; we log one line an outage.
            **security.for_confluent(self.security),
            **{key.replace("_", "."): value for key, value in settings.items()},
        }

    def create_own_topics(self) -> None:
        """Create those that are missing. The broker's defaults hold where nothing is needed."""
        # The journal is trimmed behind the checkpoints, and never by age.
        kept = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
        wanted: dict[str, dict[str, Any]] = {
            **{name: {} for name in ("events", *SIDE_USERS)},
            **{name: {"configs": _ROOMY} for name in self.outputs},
            "journal": {"num_partitions": 1, "configs": _ROOMY | kept},
            "slots-live": {"num_partitions": self._live_readers},
            "slots-daily": {"num_partitions": 1},
        }
        with self._administering() as admin:
            existing = set(admin.list_topics())
            for name, options in wanted.items():
                if self.name(name) not in existing:
                    try:
                        admin.create_topics({self.name(name): options}, wait_for_metadata=True)
                    except kafka_errors.TopicAlreadyExistsError:  # Another worker was quicker.
                        admin.wait_for_topics([self.name(name)])

    def topics(self, names: Sequence[str]) -> list[Topic]:
        """Describe topics, all of which must exist."""
        with self._administering() as admin:
            found = {topic["name"]: topic for topic in admin.describe_topics(list(names))}
            for name in names:
                problem = kafka_errors.for_code(found[name]["error_code"])
                if problem is kafka_errors.UnknownTopicOrPartitionError:
                    raise MissingTopicError(f"Kafka at {self.address} has no topic {name}")
                if problem is not kafka_errors.NoError:
                    raise problem(name)
        side = {self.name(name) for name in SIDE_USERS}
        return [
            Topic(name, str(found[name]["topic_id"]), len(found[name]["partitions"]), name in side)
            for name in names
        ]

    def batch_bytes(self) -> int:
        """Return the size of the largest batch that every one of our topics takes."""
        key = "max.message.bytes"
        with self._administering() as admin:
            own = [name for name in admin.list_topics() if name.startswith(self.name(""))]
            asked = [ConfigResource("topic", name, {key: None}) for name in own]
            found = admin.describe_configs(asked, config_filter="all").get("topic", {})
        return min([_BATCH_BYTES, *(int(c[key]["value"]) for c in found.values() if c)])

    def first_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(dict.fromkeys(partitions, OffsetSpec.EARLIEST))

    def end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Return the ends, which lie past any open transaction."""
        return self._offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))

    def routed_offsets(self) -> dict[Partition, int]:
        """Return what the routers' group has committed."""
        return {key: offset for key, (offset, _) in self.committed("routers").items()}

    def committed(self, group: str) -> dict[Partition, tuple[int, str]]:
        """Return each offset that one of our groups has committed, with its stamp."""
        with self._administering() as admin:
            saved = admin.list_group_offsets(self.name(group))[self.name(group)]
        return {  # confluent-kafka stores a stamp with the end mark of a C string.
            tuple(key): (place.offset, (place.metadata or "").rstrip("\0"))
            for key, place in saved.items()
            if place.offset >= 0
        }

    def trim_journal(self, needed_offset: int, needed_since_ms: int) -> None:
        """Delete the records that are before both the offset and the time."""
        journal = (self.name("journal"), 0)
        recent = self._offsets({journal: needed_since_ms})[journal]
        with self._administering() as admin:
            keep_from = needed_offset if recent < 0 else min(needed_offset, recent)
            admin.delete_records({TopicPartition(*journal): keep_from})

    def close(self) -> None:
        self._admin.close()

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn kafka-python's errors into ours."""
        try:
            yield
        except kafka_errors.KafkaError as error:
            # The client's own errors, such as finding no leader, pass whatever it says of them.
            if error.retriable or not isinstance(error, kafka_errors.BrokerResponseError):
                raise UnavailableError(f"cannot reach Kafka at {self.address}: {error}") from error
            raise HabitusError(f"Kafka at {self.address} refused: {error}") from error

    def _probe(self) -> None:
        """Say why there is no connection, which kafka-python keeps to its log."""
        errors: list[KafkaError] = []
        settings = self.client_settings()
        settings.update(error_cb=errors.append, log_level=0)
        client = AdminClient(settings)
        answer, started_s = client.describe_cluster(), time.monotonic()
        while not answer.done() or answer.exception():
            client.poll(0.02)
            for error in errors:
                if refusal := _REFUSALS.get(error.code()):
                    raise HabitusError(f"Kafka at {self.address} {refusal}: {error.str()}")
            if time.monotonic() - started_s > (_RECONNECTING_S if errors else TIMEOUT_MS / 1000):
                cause = errors[0].str() if errors else "no answer"
                raise UnavailableError(
                    f"cannot reach Kafka at {self.address}: {cause}; "
                    "check the address, and whether it needs TLS or SASL under [kafka]"
                )

    def _offsets(self, specs: Mapping[Partition, int]) -> dict[Partition, int]:
        asked = {TopicPartition(*partition): spec for partition, spec in specs.items()}
        with self._administering() as admin:
            found = admin.list_partition_offsets(asked, timeout_ms=TIMEOUT_MS) if asked else {}
        return {partition: found[partition].offset for partition in specs}

    @contextmanager
    def _administering(self) -> Iterator[Any]:
        with self._lock, self.errors():
            yield self._admin


def partitions_of(topics: Iterable[Topic]) -> list[Partition]:
    return [(topic.name, number) for topic in topics for number in range(topic.partitions)]
