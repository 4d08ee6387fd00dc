"""A router: reads its share of the source partitions, and journals what it finds."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Literal

from state.errors import UnavailableError
from stream import journal
from stream.config import Config
from stream.decode.decoder import SIDE_USERS
from stream.duty import Duty
from stream.journal import Topic
from stream.kafka.clients import client_errors
from stream.kafka.cluster import Cluster, MissingTopicError, partitions_of
from stream.kafka.publisher import Publisher
from stream.kafka.routing import Routing
from stream.kafka.sources import Sources
from stream.kafka.wire.fetcher import Fetcher
from stream.kafka.wire.link import Link

log = logging.getLogger(__name__)

Start = Literal["earliest", "latest"]
_CHECK_EVERY_S = 1.0
# Days wait for a note that the side topics are idle. In a backlog many days pass in a second.
_BACKLOG_NOTE_EVERY_S, _BACKLOG_MESSAGES = 0.1, 1000


class Router(Duty):
    """`start` applies to event topics that no router has read, as they are when this one starts."""

    def __init__(
        self, config: Config, cluster: Cluster, event_topics: Sequence[str], start: Start
    ) -> None:
        super().__init__("router")
        self._config, self._cluster, self._start = config, cluster, start
        self._names = [*event_topics, *map(cluster.name, SIDE_USERS)]
        self._skipped: dict[str, int] | None = None

    def serve(self) -> None:
        cluster = self._cluster
        journal_topic, *topics = described = self._describe()
        if self._skipped is None:
            self._skipped = self._unread_ends(topics) if self._start == "latest" else {}
        routing, on_gap = Routing(self._config, topics), self._config.engine.on_gap
        with (
            client_errors(self.name),
            closing(Publisher(cluster, self.stop)) as publisher,
            closing(Link(cluster, self.stop)) as link,
            closing(
                Sources(
                    cluster,
                    Fetcher(link, topics, with_headers=routing.wants_headers),
                    topics,
                    journal_topic,
                    self._skipped,
                    on_gap,
                )
            ) as sources,
        ):
            next_check_s = next_note_s = 0.0
            while not self.stop.is_set():
                self.beat()
                fetched = sources.fetch()
                now_s = time.monotonic()
                if checking := now_s >= next_check_s:
                    next_check_s = now_s + _CHECK_EVERY_S
                    if self._describe() != described:
                        log.info("router: a topic has grown or been made again; starting over")
                        return
                if checking or now_s >= next_note_s:
                    next_note_s = math.inf
                    sources.note_ends(fetched)
                if sum(len(part.values) for part in fetched.values()) >= _BACKLOG_MESSAGES:
                    next_note_s = min(next_note_s, now_s + _BACKLOG_NOTE_EVERY_S)
                if fetched:
                    now_us = time.time_ns() // 1000
                    for message in routing.encoded_records([*fetched.values()], now_us):
                        publisher.journal(message)
                        if sources.pacing:
                            sources.measure(journal.decode(message).events)
                sources.advance(fetched)
                if checking:
                    sources.commit()
                    self.report(None)
            sources.commit()

    def _describe(self) -> list[Topic]:
        try:
            return self._cluster.topics([self._cluster.name("journal"), *self._names])
        except MissingTopicError as error:  # It was there at the start, and may be made again.
            raise UnavailableError(str(error)) from error

    def _unread_ends(self, topics: Sequence[Topic]) -> dict[str, int]:
        """Return ends by lane, so that a partition that is added or made again is read whole."""
        read = {name for name, _ in self._cluster.routed_offsets()}
        unread = {t.name: t for t in topics if not t.side and t.name not in read}
        ends = self._cluster.end_offsets(partitions_of(unread.values()))
        return {unread[name].lane(number): end for (name, number), end in ends.items()}
