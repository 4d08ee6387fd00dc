"""Reading a topic for a person to look at."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing

from kafka import KafkaConsumer, TopicPartition

from stream.journal import Topic
from stream.kafka.cluster import Cluster, MissingTopicError

log = logging.getLogger(__name__)


def tail(cluster: Cluster, name: str, *, from_start: bool, follow: bool) -> Iterator[list[bytes]]:
    """Yield the messages of one of the deployment's topics, in batches. Join no group."""
    name = name.removeprefix(cluster.name(""))
    topic = _find(cluster, cluster.name(name), wait=follow and name in cluster.outputs)
    partitions = [TopicPartition(topic.name, number) for number in range(topic.partitions)]
    ends = cluster.end_offsets(partitions)
    starts = cluster.first_offsets(partitions) if from_start else ends
    settings = {
        "isolation_level": "read_committed",
        "auto_offset_reset": "earliest",
        "allow_auto_create_topics": False,
    }
    with (
        cluster.errors(),
        closing(KafkaConsumer(**cluster.kafka_python_settings(), **settings)) as consumer,
    ):
        consumer.assign(partitions)
        for partition in partitions:
            consumer.seek(partition, starts[partition])
        while follow or any(consumer.position(p) < ends[p] for p in partitions):
            batches = consumer.poll(timeout_ms=500, max_records=5000).values()
            if values := [message.value or b"" for batch in batches for message in batch]:
                yield values
            else:
                cluster.end_offsets(partitions)  # A poll is as silent when the broker is gone.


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
