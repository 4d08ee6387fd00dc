"""A router: reads its share of the source partitions, and journals what it finds."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing

from stream import journal
from stream.config import Config
from stream.decode.decoder import SIDE_USERS
from stream.kafka.cluster import Cluster
from stream.kafka.duty import Duty
from stream.kafka.publisher import Publisher
from stream.kafka.routing import Routing
from stream.kafka.sources import Sources, Start

log = logging.getLogger(__name__)

_NOTE_EVERY_S = 1.0


class Router(Duty):
    """`start` applies to event partitions that no router has read before."""

    def __init__(
        self, config: Config, cluster: Cluster, event_topics: Sequence[str], start: Start
    ) -> None:
        super().__init__("router")
        self._config, self._cluster, self._start = config, cluster, start
        self._names = [*event_topics, *map(cluster.name, SIDE_USERS)]

    def serve(self) -> None:
        cluster = self._cluster
        journal_topic, *topics = described = cluster.topics([cluster.name("journal"), *self._names])
        routing = Routing(self._config, topics)
        with (
            closing(Publisher(cluster, self.stop)) as publisher,
            closing(Sources(cluster, topics, journal_topic, self._start)) as sources,
        ):
            next_note_s = 0.0
            while not self.stop.is_set():
                self.beat()
                fetched = sources.fetch(with_headers=getattr(routing, "wants_headers", False))
                if noting := time.monotonic() >= next_note_s:
                    next_note_s = time.monotonic() + _NOTE_EVERY_S
                    if cluster.topics([topic.name for topic in described]) != described:
                        log.info("router: a topic has grown or been made again; starting over")
                        return
                    sources.note_ends(fetched)
                if fetched:
                    now_us = time.time_ns() // 1000
                    for message in routing.encoded_records([*fetched.values()], now_us):
                        publisher.journal(message)
                        if sources.pacing:
                            sources.measure(journal.decode(message))
                sources.advance(fetched)
                if noting:
                    sources.commit()
                    self.report(None)
            sources.commit()
