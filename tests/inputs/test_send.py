"""`send`, a real broker and the routing of a worker that has no settings."""

from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
from confluent_kafka import Consumer, TopicPartition

from stream import journal
from stream.config import Config
from stream.kafka.cluster import Cluster
from stream.kafka.routing import Fetched, Routing
from stream.kafka.send import send
from tests.drive import NOW_US

SEGMENT = Path(__file__).parents[2] / "examples" / "segment.jsonl"


def test_links_go_to_the_journal_and_the_rest_to_their_topics(kafka, namespace):
    config = Config({"namespace": namespace, "input": {"preset": "segment"}})
    context = pl.DataFrame({"day": ["2026-03-16"], "rain": [1.5]})
    with closing(Cluster(kafka.address, config)) as cluster:
        sent = send(
            [SEGMENT], {"context": context}, config, cluster, None, final=False, progress=print
        )
        topics = cluster.topics([cluster.name(name) for name in ("journal", "events", "context")])
    with closing(Consumer({"bootstrap.servers": kafka.address, "group.id": namespace})) as consumer:
        consumer.assign([TopicPartition(t.name, p, 0) for t in topics for p in range(t.partitions)])
        messages = consumer.consume(sent.sent, 30)
    links, *sources = ([m.value() for m in messages if m.topic() == t.name] for t in topics)
    fetched = [
        Fetched(topic, 0, 0, len(values), np.arange(len(values)), values)
        for topic, values in zip(topics[1:], sources, strict=True)
    ]
    (record,) = map(
        journal.decode, Routing(Config({}), topics[1:]).encoded_records(fetched, NOW_US)
    )
    assert sorted(record.events.to_frame().select("id", "user").rows()) == [
        ("m1", "3f9a"),
        ("m3", "ann"),
        ("m4", "3f9a"),
    ]
    assert record.frames["context"]["attributes"].to_list() == [{"rain": "1.5"}]
    identities = journal.decode(*links).frames["identities"]
    assert identities.select("previous", "user").rows() == [("3f9a", "ann")]
