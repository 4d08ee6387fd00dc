"""One deployment's topics on a Kafka cluster, and the administration of them."""

import logging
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

log = logging.getLogger(__name__)

Partition = tuple[str, int]
TOPIC_MESSAGE_BYTES = 8 << 20
"""The `max.message.bytes` of the journal and the outputs. Hosted clusters seldom allow more."""
LARGEST_MESSAGE_BYTES = TOPIC_MESSAGE_BYTES - (64 << 10)
"""What we send at most, which leaves room for Kafka's own headers."""
TIMEOUT_MS = 10_000
FROZEN_MS = 15_000
"""A broker that is silent this long is left, in time to retry at another."""
_RECONNECTING_S = 3
_SPREADING_S = 0.5
_REFUSALS = {
    KafkaError._AUTHENTICATION: "refused the credentials",
    KafkaError._SSL: "failed the TLS handshake",
}
_CREATED = (kafka_errors.NoError, kafka_errors.TopicAlreadyExistsError)  # By another worker.
_ROOMY = {"max.message.bytes": str(TOPIC_MESSAGE_BYTES)}
# The journal is trimmed behind the checkpoints, and must lose nothing in any other way.
_KEPT = {
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "cleanup.policy": "delete",
    "unclean.leader.election.enable": "false",
}


class MissingTopicError(HabitusError):
    pass


class Cluster:
    """Connects at once, so that an address where nothing answers is found out at the start.

    kafka-python does the administration. librdkafka 2.16's admin client can crash the process
    when a group's coordinator moves.
    """

    def __init__(self, address: str, config: Config) -> None:
        self.servers = [server.strip().removeprefix("kafka://") for server in address.split(",")]
        self.address = ",".join(self.servers)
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
        return {"bootstrap_servers": self.servers, **security.for_kafka_python(self.security)}

    def client_settings(self, **settings: Any) -> dict[str, Any]:
        """Return settings for a confluent-kafka client. An `_` in a keyword stands for a dot."""
        return {
            "bootstrap.servers": self.address,
            "client.id": self.namespace,
            "allow.auto.create.topics": False,
            "reconnect.backoff.max.ms": 1000,
            "socket.timeout.ms": FROZEN_MS,
            "log_level": 2,  # It would log every failed reconnection; we log one line an outage.
            **security.for_confluent(self.security),
            **{key.replace("_", "."): value for key, value in settings.items()},
        }

    def create_own_topics(self) -> None:
        """Create those that are missing, with three copies where there are brokers for that."""
        wanted: dict[str, tuple[int, dict[str, str]]] = {  # -1 partitions: the broker's default.
            **{name: (-1, {}) for name in ("events", *SIDE_USERS)},
            **dict.fromkeys(self.outputs, (-1, _ROOMY)),
            "journal": (1, _ROOMY | _KEPT),
            "slots-live": (self._live_readers, {}),
            "slots-daily": (1, {}),
        }
        with self._administering() as admin:
            existing = set(admin.list_topics())
            copies = min(len(admin.describe_cluster()["brokers"]), 3)  # Kafka's default is 1.
            in_step = {"min.insync.replicas": str(max(copies - 1, 1))}
            missing = {
                self.name(name): {
                    "num_partitions": partitions,
                    "replication_factor": copies,
                    "configs": configs | in_step,
                }
                for name, (partitions, configs) in wanted.items()
                if self.name(name) not in existing
            }
            answers = admin.create_topics(missing, raise_errors=False)["topics"] if missing else []
            for answer in answers:
                problem = kafka_errors.for_code(answer["error_code"])
                if problem not in _CREATED:
                    raise problem(f"cannot create {answer['name']}: {answer['error_message']}")
            admin.wait_for_topics(missing, TIMEOUT_MS)

    def check_journal(self) -> None:
        """Warn of each setting by which a journal that someone else made can lose records."""
        name = self.name("journal")
        for key, value in self._configs([name], _KEPT)[name].items():
            if value != _KEPT[key]:
                log.warning("%s can lose records: set %s=%s, not %s", name, key, _KEPT[key], value)

    def topics(self, names: Sequence[str]) -> list[Topic]:
        """Describe topics, all of which must exist."""
        try:
            return self._describe(names)
        except MissingTopicError:  # Brokers hear of a new topic one by one.
            time.sleep(_SPREADING_S)
            return self._describe(names)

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

    def _describe(self, names: Sequence[str]) -> list[Topic]:
        side, topics = {self.name(name) for name in SIDE_USERS}, []
        with self._administering() as admin:
            found = {topic["name"]: topic for topic in admin.describe_topics(list(names))}
            for name in names:
                problem = kafka_errors.for_code(found[name]["error_code"])
                if problem is kafka_errors.UnknownTopicOrPartitionError:
                    raise MissingTopicError(f"Kafka at {self.address} has no topic {name}")
                if problem is not kafka_errors.NoError:
                    raise problem(name)
                if not (topic_id := found[name].get("topic_id")):  # Offsets are kept by this id.
                    raise HabitusError(
                        f"Kafka at {self.address} gives {name} no id; 2.8 or later is needed"
                    )
                topics.append(
                    Topic(name, str(topic_id), len(found[name]["partitions"]), name in side)
                )
        return topics

    def _configs(self, topics: Iterable[str], keys: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return settings by topic. A topic whose settings we may not see has none."""
        asked = [ConfigResource("topic", name, dict.fromkeys(keys)) for name in topics]
        with self._administering() as admin:
            found = admin.describe_configs(asked, config_filter="all").get("topic", {})
        return {name: {key: c["value"] for key, c in own.items()} for name, own in found.items()}

    def _offsets(self, specs: Mapping[Partition, int]) -> dict[Partition, int]:
        asked = {TopicPartition(*partition): spec for partition, spec in specs.items()}
        with self._administering() as admin:
            found = admin.list_partition_offsets(asked, timeout_ms=TIMEOUT_MS) if asked else {}
        return {partition: found[partition].offset for partition in specs}

    @contextmanager
    def _administering(self) -> Iterator[Any]:
        with self._lock, self.errors():
            # The client never looks again for a coordinator or a controller that has moved.
            metadata = self._admin._manager.cluster
            metadata._coordinators.clear()
            self._admin._controller_id = None
            try:
                yield self._admin
            except kafka_errors.UnknownBrokerIdError:
                metadata.request_update()  # It takes five minutes to hear of a broker's return.
                raise


def partitions_of(topics: Iterable[Topic]) -> list[Partition]:
    return [(topic.name, number) for topic in topics for number in range(topic.partitions)]
