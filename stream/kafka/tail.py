"""Reading a topic for a person to look at."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing

from stream.journal import Topic
from stream.kafka.cluster import Cluster, MissingTopicError, partitions_of
from stream.kafka.wire.fetcher import Fetcher, OutOfRangeError
from stream.kafka.wire.link import Link

log = logging.getLogger(__name__)

_CHECK_EVERY_S = 1.0


def tail(cluster: Cluster, name: str, *, from_start: bool, follow: bool) -> Iterator[list[bytes]]:
    """Yield the messages of one of the deployment's topics, in batches. Join no group."""
    name = name.removeprefix(cluster.name(""))
    topic = _find(cluster, cluster.name(name), wait=follow and name in cluster.outputs)
    partitions = partitions_of([topic])
    ends = cluster.end_offsets(partitions)
    offsets = cluster.first_offsets(partitions) if from_start else dict(ends)
    with closing(Link(cluster)) as link:
        fetcher, next_check_s = Fetcher(link, [topic]), time.monotonic() + _CHECK_EVERY_S
        while follow or any(offsets[key] < ends[key] for key in partitions):
            try:
                fetched = fetcher.fetch(offsets)
            except OutOfRangeError as error:
                offsets |= cluster.first_offsets([error.partition])
                continue
            for key, taken in fetched.items():
                offsets[key] = taken.end
                yield taken.values
            if not fetched and time.monotonic() >= next_check_s:
                next_check_s = time.monotonic() + _CHECK_EVERY_S
                cluster.end_offsets(partitions)  # A fetch is as silent when the broker is gone.


def _find(cluster: Cluster, name: str, *, wait: bool) -> Topic:
    """Describe a topic, and with `wait` allow for a first worker that has yet to create it."""
    announced = False
    while True:
        try:
            return cluster.topics([name])[0]
        except MissingTopicError as error:
            if not wait:
                raise
            if not announced:
                log.warning("%s; waiting for a worker to create it", error)
            announced = True
            time.sleep(0.5)
