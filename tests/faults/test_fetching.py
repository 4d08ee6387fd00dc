"""Our own reading of record batches, against what other clients write and read."""

import random
import time
from contextlib import closing, suppress

import polars as pl
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from state.errors import UnavailableError
from stream.kafka.cluster import partitions_of
from stream.kafka.publisher import Publisher
from stream.kafka.tail import tail
from stream.kafka.wire import link, reading
from stream.kafka.wire.fetcher import Fetcher, OutOfRangeError
from stream.kafka.wire.link import Link
from stream.kafka.wire.reading import take
from tests.faults.deployment import PATIENCE_S

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def random_messages(seed, count):
    """Keys, values and headers, of sizes on both sides of each length of varint, or null."""
    chance = random.Random(seed)

    def text():
        return chance.choice([None, b"", *(chance.randbytes(2) * n for n in (1, 31, 32, 4100))])

    return [
        (text(), text(), [(f"h{n}é", text()) for n in range(chance.randrange(3))])
        for _ in range(count)
    ]


def as_taken(messages):
    headers = [[(key.encode(), value) for key, value in own] for _, _, own in messages]
    return [value or b"" for _, value, _ in messages], headers


def batch(first_offset, messages, codec=0, step=1):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 30)
    for place, (key, value, headers) in enumerate(messages):
        builder.append(place * step, 10 ** (12 - place % 13), key, value, headers)
    return first_offset.to_bytes(8) + bytes(builder.build()[8:])


def fetch_some(fetcher, offsets):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (fetched := fetcher.fetch(offsets)):
        assert time.monotonic() < deadline_s
    return fetched


def read_all(deployment, *, with_headers=False):
    """Return what each fetch gave, by partition, until the topic's end."""
    cluster = deployment.cluster
    topics = cluster.topics([deployment.topic])
    offsets, fetches = cluster.first_offsets(partitions_of(topics)), []
    ends = cluster.end_offsets(offsets)
    with closing(Link(cluster)) as own:
        fetcher = Fetcher(own, topics, with_headers=with_headers)
        while offsets != ends:
            fetched = fetch_some(fetcher, offsets)
            fetches.append({number: taken for (_, number), taken in fetched.items()})
            offsets |= {key: taken.end for key, taken in fetched.items()}
    return fetches


@pytest.mark.parametrize("start", [0, 7, 45, 118, 119])
def test_batches_are_read_from_any_offset_whatever_their_codecs_and_gaps(start):
    messages = random_messages(1, 50)
    data = b"".join(batch(25 * n, messages[10 * n : 10 * n + 10], n, step=2) for n in range(5))
    offsets = [25 * n + 2 * place for n in range(5) for place in range(10)]
    kept = [message for offset, message in zip(offsets, messages, strict=True) if offset >= start]
    taken = take(data, start, [], with_headers=True)
    assert (taken.end, taken.offsets.tolist()) == (119, [o for o in offsets if o >= start])
    assert (taken.values, taken.headers) == as_taken(kept)
    assert take(data, start, [], with_headers=False).values == taken.values


def test_a_batch_that_is_cut_off_is_left_for_the_next_fetch():
    first, second = (batch(n, [(b"key", b"value", [])]) for n in (4, 5))
    for size in range(len(first + second)):
        taken = take((first + second)[:size], 4, [], with_headers=False)
        assert (taken.end, taken.values) == ((5, [b"value"]) if size >= len(first) else (4, []))


def test_batches_that_unpack_to_much_are_taken_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(reading, "_MOST_UNPACKED_BYTES", 25_000)
    data = b"".join(batch(n, [(None, b"x" * 10_000, [])], codec=4) for n in range(9))
    taken = take(data, 0, [], with_headers=False)
    assert (taken.end, taken.offsets.tolist()) == (3, [0, 1, 2])


def test_damage_is_an_error_or_changes_only_what_it_struck():
    messages = [(b"key", b"value", [("name", b"text")])] * 5
    data, chance, refused = batch(0, messages) + batch(5, messages, codec=3), random.Random(2), 0
    for _ in range(3000):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.choice([0, 1, 0x7F, 0x80, 0xFF])
        refused += 1
        with suppress(ValueError):
            taken = take(bytes(damaged), 0, [], with_headers=chance.random() < 0.5)
            assert len(taken.offsets) == len(taken.values) <= 10
            refused -= 1
    assert refused > 300


def test_the_format_of_old_brokers_is_named():
    builder = LegacyRecordBatchBuilder(1, 0, 1000)
    builder.append(0, 0, None, b"{}")
    with pytest.raises(ValueError, match=r"format of Kafka 0\.10"):
        take(bytes(builder.build()), 0, [], with_headers=False)


def test_what_librdkafka_writes_is_read_with_each_codec(deploy):
    deployment, messages = deploy(), random_messages(3, 200)
    for codec in CODECS:
        producer = Producer(deployment.cluster.client_settings(compression_type=codec))
        for key, value, headers in messages:
            producer.produce(deployment.topic, value, key, headers=headers)
        assert not producer.flush(PATIENCE_S)
    taken = [fetched[0] for fetched in read_all(deployment, with_headers=True)]
    found = [v for part in taken for v in part.values], [h for part in taken for h in part.headers]
    assert found == as_taken(messages * len(CODECS))


def test_interleaved_transactions_are_read_as_librdkafka_reads_them(deploy):
    deployment, chance = deploy(), random.Random(4)
    cluster, topic = deployment.cluster, deployment.topic
    producers = [Producer(cluster.client_settings(transactional_id=f"{topic}{n}")) for n in "abc"]
    for producer in producers:
        producer.init_transactions(PATIENCE_S)
        producer.begin_transaction()
    for number in range(60):  # They are large, so that transactions span fetches.
        producer = chance.choice(producers)
        producer.produce(topic, b"%02d" % number * 150_000)
        producer.flush()
        if chance.random() < 0.3:
            chance.choice([producer.abort_transaction, producer.commit_transaction])(PATIENCE_S)
            producer.begin_transaction()
    for producer in producers:
        producer.abort_transaction(PATIENCE_S)
    deployment.produce([b"last"])

    expected = []
    with closing(Consumer(cluster.client_settings(group_id="tests"))) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        while not expected or expected[-1][1] != b"last":
            expected += [(m.offset(), m.value()) for m in [consumer.poll(PATIENCE_S)]]
    taken = [fetched[0] for fetched in read_all(deployment)]
    assert len(taken) > 3 and 10 < len(expected) < 50
    assert [pair for t in taken for pair in zip(t.offsets, t.values, strict=True)] == expected


def test_partitions_with_a_backlog_take_turns(deploy):
    deployment = deploy(partitions=8)
    for partition in range(8):
        deployment.produce([b"x" * 300_000] * 12, key=lambda _: None, partition=partition)
    fetches = read_all(deployment)
    assert {number for fetched in fetches[:3] for number in fetched} == {*range(8)}


def test_a_backlog_does_not_keep_another_topic_waiting(deploy):
    deployment = deploy(partitions=4)
    for partition in range(3):  # The fourth is never served.
        deployment.produce([b"x" * 300_000] * 30, key=lambda _: None, partition=partition)
    deployment.create("profiles")
    cluster, side = deployment.cluster, deployment.cluster.name("profiles")
    with closing(Publisher(cluster)) as publisher:
        publisher.publish(side, pl.DataFrame({"user": ["u" * 500_000]}))
    topics = cluster.topics([deployment.topic, side])
    offsets = dict.fromkeys(partitions_of(topics), 0)
    with closing(Link(cluster)) as own:
        fetcher = Fetcher(own, topics)
        for _ in range(2):
            offsets |= {key: taken.end for key, taken in fetch_some(fetcher, offsets).items()}
    assert offsets[side, 0] == 1


def test_an_offset_that_is_gone_is_an_error_which_tail_gets_over(deploy):
    deployment = deploy()
    cluster, key = deployment.cluster, (deployment.topic, 0)
    deployment.produce([b"%d" % number * 900_000 for number in range(9)], key=lambda _: None)
    tailed = tail(cluster, "events", from_start=True, follow=False)
    values = next(tailed)
    for deleting in deployment.admin.delete_records([TopicPartition(*key, 7)]).values():
        deleting.result(PATIENCE_S)
    values += [value for more in tailed for value in more]
    assert bytes(value[0] for value in values) == b"01278"
    with closing(Link(cluster)) as own, pytest.raises(OutOfRangeError, match="has offset 3"):
        fetcher = Fetcher(own, cluster.topics([deployment.topic]))
        fetch_some(fetcher, {key: 3})


def test_a_topic_that_is_made_again_is_not_read_as_the_old_one(deploy):
    deployment = deploy()
    topics = deployment.cluster.topics([deployment.topic])
    with closing(Link(deployment.cluster)) as own:
        fetcher = Fetcher(own, topics)
        assert not fetcher.fetch({(deployment.topic, 0): 0})
        deployment.admin.delete_topics([deployment.topic])[deployment.topic].result(PATIENCE_S)
        deployment.create("events")
        deployment.produce([b"new"])
        with pytest.raises(UnavailableError, match="made again"):
            fetch_some(fetcher, {(deployment.topic, 0): 0})


def test_answers_are_read_in_large_pieces(deploy, monkeypatch):
    """This rests on private names of kafka-python."""
    deployment, received, sizes = deploy(), link._received, []

    def noting(connection):
        data, error = received(connection)
        sizes.append(len(data))
        return data, error

    monkeypatch.setattr(link, "_received", noting)
    deployment.produce([b"x" * 500_000], key=lambda _: None)
    read_all(deployment)
    assert sum(sizes) > 500_000
