"""Reading partitions from their leaders, at offsets that the caller keeps."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any
from uuid import UUID

from kafka import errors
from kafka.future import Future
from kafka.protocol.consumer import FetchRequest

from state.errors import HabitusError, UnavailableError
from stream.journal import Topic
from stream.kafka.cluster import Partition
from stream.kafka.wire.link import BACKOFF_MS, Link
from stream.kafka.wire.reading import Taken, take

_FETCH_BYTES, _LEAST_PARTITION_BYTES = 3 << 20, 1 << 20
_BROKER_WAIT_MS = 500
_READ_COMMITTED = 1
_LAST_VERSION = 13
"""It names topics by their ids, so that one that is made again cannot pass for the old."""

_Topic = FetchRequest.FetchTopic


class OutOfRangeError(UnavailableError):
    def __init__(self, partition: Partition, offset: int) -> None:
        super().__init__(f"{partition[0]} partition {partition[1]} no longer has offset {offset}")
        self.partition = partition


class Fetcher:
    """Each leader has one request out at a time, so that a quiet or lost one delays no other."""

    def __init__(self, link: Link, topics: Iterable[Topic], *, with_headers: bool = False) -> None:
        self._link, self._with_headers = link, with_headers
        self._topics = {topic.name: topic for topic in topics}
        self._names = {UUID(topic.id): name for name, topic in self._topics.items()}
        self._asked: dict[int, tuple[Future, dict[Partition, int]]] = {}
        self._resting_until_s: dict[int, float] = {}
        self._served_at_s: defaultdict[str | Partition, float] = defaultdict(lambda: -math.inf)

    def fetch(self, offsets: Mapping[Partition, int]) -> dict[Partition, Taken]:
        """Wait briefly, and return what has come of the committed messages from `offsets` on."""
        with self._link.errors("cannot read from Kafka"):
            for leader, own in self._link.patiently(partial(self._by_leader, offsets)).items():
                is_resting = time.monotonic() < self._resting_until_s.get(leader, -math.inf)
                if leader not in self._asked and not is_resting:
                    self._asked[leader] = self._link.ask(self._request(own), leader), own
            self._link.await_any([asked for asked, _ in self._asked.values()])

            taken = {}
            for leader in [leader for leader, (asked, _) in self._asked.items() if asked.is_done]:
                asked, own = self._asked.pop(leader)
                for key, part in self._answers(leader, asked):
                    if own[key] == offsets.get(key) and (found := self._take(key, own[key], part)):
                        taken[key] = found
                        self._served_at_s[key] = self._served_at_s[key[0]] = time.monotonic()
        return taken

    def _by_leader(self, offsets: Mapping[Partition, int]) -> dict[int, dict[Partition, int]]:
        """A broker fills its answer in the order asked, so topics and partitions take turns."""
        leaders = {name: self._link.leaders(name) for name in {name for name, _ in offsets}}
        shares: dict[int, dict[Partition, int]] = defaultdict(dict)
        served_at_s = self._served_at_s
        for name, number in sorted(offsets, key=lambda k: (served_at_s[k[0]], served_at_s[k])):
            if number in leaders[name] and self._link.topic_id(name) != self._topics[name].id:
                raise UnavailableError(f"{name} has been deleted and made again")
            if (leader := leaders[name].get(number, -1)) >= 0:
                shares[leader][name, number] = offsets[name, number]
        return shares

    def _request(self, offsets: Mapping[Partition, int]) -> Any:
        parts, counts = defaultdict(list), Counter(name for name, _ in offsets)
        for (name, number), offset in offsets.items():
            share = max(_FETCH_BYTES // counts[name], _LEAST_PARTITION_BYTES)
            parts[name].append(
                _Topic.FetchPartition(
                    partition=number,
                    fetch_offset=offset,
                    partition_max_bytes=share,
                    # Without this, a broker that has stopped leading would go on answering.
                    current_leader_epoch=self._link.leader_epoch((name, number)),
                )
            )
        return FetchRequest(
            max_wait_ms=_BROKER_WAIT_MS,
            min_bytes=1,
            max_bytes=_FETCH_BYTES,
            isolation_level=_READ_COMMITTED,
            topics=[
                _Topic(topic=name, topic_id=UUID(self._topics[name].id), partitions=own)
                for name, own in parts.items()
            ],
            max_version=_LAST_VERSION,
        )

    def _answers(self, leader: int, asked: Future) -> list[tuple[Partition, Any]]:
        """List each partition's answer. After an error that may pass, look for leaders again."""
        topics = asked.value.responses if asked.succeeded() else []
        answers = [
            ((t.topic or self._names[t.topic_id], p.partition_index), p)
            for t in topics
            for p in t.partitions
        ]
        if asked.failed() and not asked.retriable():
            raise asked.exception
        if not answers or any(part.error_code for _, part in answers):
            self._resting_until_s[leader] = time.monotonic() + BACKOFF_MS / 1000
            self._link.refresh()
        return answers

    def _take(self, key: Partition, start: int, part: Any) -> Taken | None:
        place, problem = f"{key[0]} partition {key[1]}", errors.for_code(part.error_code)
        if problem is errors.OffsetOutOfRangeError:
            raise OutOfRangeError(key, start)
        if part.error_code and not problem.retriable:
            raise problem(place)
        if part.error_code or not part.records:
            return None
        aborted = [(t.producer_id, t.first_offset) for t in part.aborted_transactions or ()]
        try:
            taken = take(part.records, start, aborted, with_headers=self._with_headers)
        except ValueError as error:
            raise HabitusError(f"cannot read {place} from offset {start} on: {error}") from error
        return taken if taken.end > start else None
