"""Our own record batches and their delivery, against other clients and a real broker."""

import json
import random
import threading
import time
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from confluent_kafka import Consumer, TopicPartition
from kafka import errors
from kafka.future import Future
from kafka.partitioner.default import murmur2
from kafka.protocol.producer import ProduceRequest
from kafka.record.default_records import DefaultRecordBatchBuilder

from state.errors import UnavailableError
from state.packed import Packed
from stream.kafka.publisher import Publisher
from stream.kafka.wire import link, producer
from stream.kafka.wire.writing import Messages, Stamp
from tests.faults.deployment import wait_for


def random_bytes(seed, sizes, count):
    chance = random.Random(seed)
    return [chance.randbytes(chance.choice(sizes)) for _ in range(count)]


def numbered(start, stop):
    return pl.DataFrame({"number": range(start, stop)})


def numbers(deployment):
    return [json.loads(value)["number"] for value in deployment.messages("events")]


@pytest.fixture
def deployment(deploy):
    return deploy()


@pytest.fixture
def publisher(deployment):
    with closing(Publisher(deployment.cluster)) as publisher:
        yield publisher


@pytest.fixture
def lose_answers(monkeypatch):
    """Let the broker store each batch, and put the listed errors in place of its next answers."""
    ask, losses = link.Link.ask, []

    def lossy(self, request, broker=None):
        asked = ask(self, request, broker)
        if not losses or not isinstance(request, ProduceRequest):
            return asked
        self.answer(asked)
        return Future().failure(losses.pop())

    monkeypatch.setattr(link.Link, "ask", lossy)
    return losses.extend


@pytest.mark.parametrize("count", [1, 64, 65, 9000])
def test_a_batch_is_byte_for_byte_that_of_kafka_python(count):
    sizes = [0, 1, 55, 63, 64, 65, 200] + [8191, 8192, 1 << 20] * (count < 100)
    keys, values = random_bytes(1, sizes[:7], count), random_bytes(2, sizes, count)
    twin = DefaultRecordBatchBuilder(2, 0, False, 77, 3, 2**31 - 1, 1 << 30)
    for offset, (key, value) in enumerate(zip(keys, values, strict=True)):
        twin.append(offset, 1_800_000_000_000, key or None, value, [])
    messages = Messages(Packed.of_bytes(keys), Packed.of_bytes(values))
    stamp = Stamp(77, 3, 2**31 - 1)
    batch, taken = messages.batch(np.arange(count), 1 << 30, stamp, 1_800_000_000_000)
    expected = bytes(twin.build())
    assert taken == count
    assert (batch[:12], batch[16:]) == (expected[:12], expected[16:])  # Brokers set the rest.


def test_a_batch_keeps_to_its_size_but_takes_at_least_one_message():
    messages = Messages(Packed.of_bytes([b"k"] * 50), Packed.of_bytes([b"v" * 100] * 50))
    for most_bytes in range(0, 7000, 97):
        batch, taken = messages.batch(np.arange(50), most_bytes, Stamp(0, 0, 0), 0)
        assert taken == 1 or len(batch) <= most_bytes
        assert taken >= min(max(most_bytes // 150, 1), 50)


@pytest.mark.parametrize("partitions", [1, 2, 7, 48])
def test_keys_go_where_java_clients_put_them(partitions):
    keys = random_bytes(3, range(40), 500)
    shared = Messages(Packed.of_bytes(keys), Packed.of_bytes(keys)).by_partition(partitions)
    expected = {}
    for row, key in enumerate(keys):
        expected.setdefault((murmur2(key) & 0x7FFFFFFF) % partitions if key else 0, []).append(row)
    assert {partition: rows.tolist() for partition, rows in shared.items()} == expected


def test_another_client_reads_each_key_in_order_from_its_own_partition(deploy):
    deployment = deploy(partitions=5)
    users = [f"学生 {number % 97}" for number in range(25_000)]
    keys = iter(users)
    deployment.produce([b"{}"] * 97, key=lambda _: next(keys), partitioner="murmur2")
    rows = numbered(0, len(users)).with_columns(user=pl.Series(users), pad=pl.lit("x\n" * 200))
    with closing(Publisher(deployment.cluster)) as publisher:
        publisher.publish(deployment.topic, rows, rows["user"])

    read, settings = [], deployment.cluster.client_settings(group_id="tests", check_crcs=True)
    with closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(deployment.topic, number, 0) for number in range(5)])
        wait_for(lambda: read.extend(consumer.consume(30_000, 0.1)) or len(read) >= 25_097, "all")
    assert len({(message.key(), message.partition()) for message in read}) == 97
    found = sorted(((m.key().decode(), json.loads(m.value())) for m in read), key=lambda x: x[0])
    expected = rows.sort("user", maintain_order=True).to_dicts()
    assert [pair for pair in found if pair[1]] == [(row["user"], row) for row in expected]


def test_a_batch_whose_answer_is_lost_is_stored_once(deployment, publisher, lose_answers):
    publisher.publish(deployment.topic, numbered(0, 5))
    lose_answers([errors.KafkaConnectionError(), errors.RequestTimedOutError()])
    publisher.publish(deployment.topic, numbered(5, 10))
    publisher.publish(deployment.topic, numbered(10, 15))
    assert numbers(deployment) == [*range(15)]


def test_the_batch_after_a_failure_is_not_taken_for_a_repeat(deployment, publisher, lose_answers):
    lose_answers([errors.UnknownError()])
    with pytest.raises(UnavailableError, match=f"cannot write to {deployment.topic}"):
        publisher.publish(deployment.topic, numbered(0, 5))
    publisher.publish(deployment.topic, numbered(5, 10))
    assert numbers(deployment) == [*range(10)]


def test_sequence_numbers_wrap_as_the_broker_expects(deployment, publisher, monkeypatch):
    lane = producer._Lane
    monkeypatch.setattr(producer, "_Lane", lambda size: lane(size, 2**31 - 7))
    for start in range(0, 20, 5):
        publisher.publish(deployment.topic, numbered(start, start + 5))
    assert numbers(deployment) == [*range(20)]


def test_a_publisher_learns_of_topics_after_a_long_pause(deployment, publisher, monkeypatch):
    publisher.publish(deployment.topic, numbered(0, 5))
    deployment.create("scores")
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 570)
    for name in ("events", "scores"):
        publisher.publish(deployment.cluster.name(name), numbered(5, 10))
    assert numbers(deployment) == [*range(10)] and len(deployment.messages("scores")) == 5


def test_a_missing_topic_is_named_and_not_made(deployment, monkeypatch):
    monkeypatch.setattr(link, "STOPPING_PATIENCE_S", 0.5)
    (stop := threading.Event()).set()
    topic = deployment.cluster.name("absent")
    with pytest.raises(UnavailableError, match=f"cannot write to {topic} .*UnknownTopic"):
        Publisher(deployment.cluster, stop).publish(topic, numbered(0, 5))
    assert topic not in deployment.admin.list_topics(timeout=10).topics
