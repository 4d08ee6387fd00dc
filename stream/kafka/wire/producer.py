"""Handing record batches to their partitions' leaders: in order, and each stored once."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from kafka import errors
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest

from state.arrays import Array
from stream.kafka.cluster import TIMEOUT_MS, TOPIC_MESSAGE_BYTES, Partition
from stream.kafka.wire.link import Link
from stream.kafka.wire.writing import Messages, Stamp

_BATCH_BYTES, _REQUEST_BYTES = 1_000_000, 32 << 20
_ALL_IN_STEP = -1
_LAST_VERSION = 9  # As kafka-python's own producer sends. Later ones know topics by their ids.
_SEQUENCES = 1 << 31
_STORED = (errors.NoError, errors.DuplicateSequenceNumberError)
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)

_Topic = ProduceRequest.TopicProduceData
_Part = _Topic.PartitionProduceData


@dataclass
class _Lane:
    """These change only on a broker's answer, so a batch that is sent again is the same batch."""

    batch_bytes: int
    sequence: int = 0


class Producer:
    """After an error a batch is in doubt, and the next could pass for it: make another producer.

    A partition has one batch in flight at a time, so none can overtake another.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lanes: dict[Partition, _Lane] = {}
        self._identity: tuple[int, int] | None = None

    def deliver(self, topic: str, messages: Messages, on_oversized: Callable[[], None]) -> None:
        """Return once all replicas in step have the messages, less those too large for `topic`."""
        with self._link.errors(f"cannot write to {topic}"):
            partitions = self._link.patiently(partial(self._count_partitions, topic))
            waiting = messages.by_partition(partitions)
            for number in waiting:
                first = _Lane(min(_BATCH_BYTES, _REQUEST_BYTES // partitions))
                self._lanes.setdefault((topic, number), first)
            while waiting:
                self._link.patiently(partial(self._send, topic, messages, waiting, on_oversized))

    def close(self) -> None:
        self._link.close()

    def _count_partitions(self, topic: str) -> int:
        if not (leaders := self._link.leaders(topic)):
            raise errors.UnknownTopicOrPartitionError
        return len(leaders)

    def _identify(self) -> tuple[int, int]:
        request = InitProducerIdRequest(
            transactional_id=None,
            transaction_timeout_ms=TIMEOUT_MS,
            producer_id=-1,
            producer_epoch=-1,
            max_version=4,
        )
        answer = self._link.answer(self._link.ask(request))
        if answer.error_code:
            raise errors.for_code(answer.error_code)
        return answer.producer_id, answer.producer_epoch

    def _send(
        self,
        topic: str,
        messages: Messages,
        waiting: dict[int, Array],
        on_oversized: Callable[[], None],
    ) -> None:
        """Send each partition's next batch, and take what is settled off its `waiting` rows."""
        self._identity = self._identity or self._identify()
        batches, counts = {}, {}
        for number, rows in waiting.items():
            lane = self._lanes[topic, number]
            stamp, now_ms = Stamp(*self._identity, lane.sequence), time.time_ns() // 1_000_000
            batches[number], counts[number] = messages.batch(rows, lane.batch_bytes, stamp, now_ms)

        troubles = []
        for number, outcome in self._exchange(topic, batches).items():
            lane, settled = self._lanes[topic, number], 0
            if isinstance(outcome, _STORED):
                settled = counts[number]
                lane.sequence = (lane.sequence + settled) % _SEQUENCES
            elif not isinstance(outcome, _TOO_LARGE):
                troubles.append(outcome)
            elif counts[number] > 1:  # A broker refuses a batch whole.
                lane.batch_bytes = len(batches[number]) // 2
            else:
                settled = 1
                on_oversized()
            if len(rest := waiting.pop(number)[settled:]):
                waiting[number] = rest
        if troubles:
            raise min(troubles, key=lambda trouble: trouble.retriable)

    def _exchange(self, topic: str, batches: dict[int, memoryview]) -> dict[int, Any]:
        """Ask all the leaders at once. Return each partition's error, which may be `NoError`."""
        leaders, outcomes = self._link.leaders(topic), {}
        by_leader = defaultdict(list)
        for number, batch in batches.items():
            outcomes[number] = errors.LeaderNotAvailableError()
            if len(batch) > TOPIC_MESSAGE_BYTES:  # Far past that, a broker would just hang up.
                outcomes[number] = errors.MessageSizeTooLargeError()
            elif leaders.get(number, -1) >= 0:
                by_leader[leaders[number]].append(_Part(index=number, records=batch))

        asked = {
            leader: self._link.ask(_request(topic, parts), leader)
            for leader, parts in by_leader.items()
        }
        for leader, parts in by_leader.items():
            try:
                for part in self._link.answer(asked[leader]).responses[0].partition_responses:
                    outcomes[part.index] = errors.for_code(part.error_code)()
            except errors.KafkaError as error:
                outcomes |= {part.index: error for part in parts}
        return outcomes


def _request(topic: str, parts: list[Any]) -> Any:
    return ProduceRequest(
        transactional_id=None,
        acks=_ALL_IN_STEP,
        timeout_ms=TIMEOUT_MS,
        topic_data=[_Topic(name=topic, partition_data=parts)],
        max_version=_LAST_VERSION,
    )
