"""A slot: one reader, fed from the journal topic, with its outputs and its checkpoints."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

from state.errors import HabitusError, StateError
from state.store import Store
from stream import journal
from stream.checkpoints import Checkpoints
from stream.config import Config
from stream.duty import RETRY_S, Duty
from stream.engine.reader import Reader
from stream.engine.stored import Position, stored_position
from stream.kafka.clients import client_errors, poll
from stream.kafka.cluster import Cluster
from stream.kafka.publisher import Publisher

log = logging.getLogger(__name__)

JOURNAL_MARGIN_S = 24 * 3600
"""The journal is kept this far behind the checkpoints, to repair a store that loses commits."""
_TRIM_EVERY_S = 600
_MOST_RECORDS = 64
_BATCH_BYTES = 1 << 20
_BACKLOG_BYTES = 256 << 10
_FETCHED_AHEAD_KB = 8192
_GATHERING_S = 0.05
"""Once it has caught up, the daily reader lets records gather: every batch has a fixed cost."""
_FROM_FILES = "began with files"


class Slot(Duty):
    def __init__(self, name: str, config: Config, cluster: Cluster, store: Store) -> None:
        super().__init__(f"{name} reader")
        self._reader_name, self._config, self._cluster, self._store = name, config, cluster, store
        self._group = f"readers.{name}"
        self._next_trim_s = 0.0
        self._paused = False

    def serve(self) -> None:
        self.beat(computing=True)
        reader = Reader(self._reader_name, self._config, self._store)
        stamp = self._check_against_witness(reader)
        self._claim(reader.position)
        log.info("%s: starting at journal offset %d", self.name, reader.position.offset)
        left_out = partial(self._count_oversized, reader.position)
        with (
            client_errors(self.name),
            closing(Publisher(self._cluster, self.stop, on_oversized=left_out)) as publisher,
            closing(self._journal_from(reader.position.offset)) as consumer,
            Checkpoints(
                self, reader, self._store, partial(self._witness, consumer, stamp)
            ) as checkpoints,
        ):
            while not self.stop.is_set():
                self.beat()
                messages = [] if self._pause_if_stuck() else poll(consumer, _MOST_RECORDS)
                for records, end in _batches(messages):
                    checkpoints.prepare_for(records)
                    self._apply(records, reader, publisher)
                    reader.position.offset, reader.position.arrival_us = end, records[-1].arrival_us
                if self._reader_name == "daily" and 0 < len(messages) < _MOST_RECORDS:
                    self.stop.wait(_GATHERING_S)
                checkpoints.take_if_due(catching_up=sum(map(len, messages)) >= _BACKLOG_BYTES)
                self._trim_if_due()
            checkpoints.take_last()

    def _apply(self, records: list[journal.Record], reader: Reader, publisher: Publisher) -> None:
        self.beat(computing=True)
        for name, rows in reader.apply(records):
            publisher.publish(self._cluster.name(name), rows, rows.get_column("user", default=None))
            self.beat(computing=True)

    def _count_oversized(self, position: Position, topic: str) -> None:
        position.oversized += 1
        log.error(
            "%s: left out a record that is too large for %s (%d so far)",
            *(self.name, topic, position.oversized),
        )

    def _pause_if_stuck(self) -> bool:
        """Read on through a short outage of the store. In a long one, changes would pile up."""
        since_s = self.health().trouble_since_s
        if not since_s or time.monotonic() - since_s < self._cluster.session_timeout_ms / 1000:
            self._paused = False
            return False
        if not self._paused:
            log.warning("%s: paused until a commit is stored", self.name)
        self._paused = True
        self.stop.wait(RETRY_S)
        return True

    def _witness(self, consumer: Consumer, stamp: str, offset: int) -> None:
        place = TopicPartition(self._cluster.name("journal"), 0, offset, stamp)
        consumer.commit(offsets=[place], asynchronous=True)

    def _check_against_witness(self, reader: Reader) -> str:
        """Report what the store has lost of the commits that Kafka saw. Return the next stamp."""
        journal_key, position = (self._cluster.name("journal"), 0), reader.position
        offset, stamp = self._cluster.committed(self._group).get(journal_key, (0, ""))
        stored = bool(reader.world.scope.commit_id)
        if not stored and stamp == _FROM_FILES:
            raise StateError(
                f"the store has lost the {self.name}'s state, which began with files that the "
                "journal lacks; restore a backup, or start again in a new namespace"
            )
        # Another owner may have committed since the state was loaded.
        if stored_position(self._store, self._reader_name).offset < offset:
            log.warning(
                "%s: the store has lost %s, up to journal offset %d; replaying the journal",
                *(self.name, "commits" if stored else "all its state", offset),
            )
        return _FROM_FILES if stored and position.journal is None else stamp

    def _claim(self, position: Position) -> None:
        """Tie the state to this journal, which must hold all that the state lacks."""
        (topic,) = self._cluster.topics([self._cluster.name("journal")])
        key = topic.name, 0
        if position.journal not in (None, topic.id):
            raise StateError(
                f"the state was built from another {topic.name}; use the Kafka cluster that it "
                "belongs to, or move it with `habitus backup` and `habitus restore --detach`"
            )
        first, end = self._cluster.first_offsets([key])[key], self._cluster.end_offsets([key])[key]
        if not first <= position.offset <= end:
            raise StateError(
                f"the {self.name}'s state is at offset {position.offset} of {topic.name}, which "
                f"holds {first} to {end}; restore the store, or start again in a new namespace"
            )
        position.journal = topic.id

    def _journal_from(self, offset: int) -> Consumer:
        settings = self._cluster.client_settings(
            group_id=self._cluster.name(self._group),  # It is never joined.
            session_timeout_ms=self._cluster.session_timeout_ms,  # It bounds `close`.
            enable_auto_commit=False,
            auto_offset_reset="error",
            fetch_queue_backoff_ms=10,
            max_partition_fetch_bytes=_BATCH_BYTES,
            queued_max_messages_kbytes=_FETCHED_AHEAD_KB,
        )
        consumer = Consumer(settings)
        consumer.assign([TopicPartition(self._cluster.name("journal"), 0, offset)])
        return consumer

    def _trim_if_due(self) -> None:
        if self._reader_name != "daily" or time.monotonic() < self._next_trim_s:
            return
        self._next_trim_s = time.monotonic() + _TRIM_EVERY_S
        try:
            positions = (stored_position(self._store, name) for name in self._config.readers)
            oldest = min(positions, key=lambda position: position.offset)
            since_ms = oldest.arrival_us // 1000 - JOURNAL_MARGIN_S * 1000
            self._cluster.trim_journal(oldest.offset, max(since_ms, 0))
        except HabitusError as error:
            log.warning("%s: the journal was not trimmed: %s", self.name, error)


def _batches(messages: list[Message]) -> Iterator[tuple[list[journal.Record], int]]:
    """Group the records into batches, each with the offset that follows it."""
    records, size = [], 0
    for message in messages:
        if error := message.error():
            raise KafkaException(error)
        records.append(journal.decode(message.value() or b""))
        size += len(message)
        if size >= _BATCH_BYTES or message is messages[-1]:
            yield records, (message.offset() or 0) + 1
            records, size = [], 0
