"""Reading a topic for a person to look at."""

from collections.abc import Iterator
from contextlib import closing

from kafka import KafkaConsumer, TopicPartition

from stream.kafka.cluster import Cluster


def tail(cluster: Cluster, name: str, *, from_start: bool, follow: bool) -> Iterator[list[bytes]]:
    """Yield the messages of one of the deployment's topics, in batches. Join no group."""
    (topic,) = cluster.topics([cluster.name(name.removeprefix(cluster.name("")))])
    partitions = [TopicPartition(topic.name, number) for number in range(topic.partitions)]
    ends = cluster.end_offsets(partitions)
    starts = cluster.first_offsets(partitions) if from_start else ends
    settings = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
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
