"""What topics hold, and what happens to them."""

import json
import time
from collections import Counter
from contextlib import closing

import numpy as np
import polars as pl
import psutil
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from operators.days import HOUR_US
from state.errors import HabitusError
from stream.config import Config
from stream.journal import Topic, decode
from stream.kafka.publisher import Publisher
from stream.kafka.routing import Fetched, Routing
from stream.scoring.outputs import publish_scores
from stream.status import read_status
from tests.faults.deployment import PATIENCE_S, Deployment, write_lines
from tests.faults.events import crowd, daily, day_text, event, first_hour
from tests.faults.results import standing


@pytest.fixture(scope="module")
def running(tmp_path_factory, kafka, redis):
    """One worker for the tests that leave its days open."""
    foreign = {"BROKER_URL": redis.url, "APP_VERSION": "1.2.3"}  # Faust must not heed these.
    with Deployment(tmp_path_factory.mktemp("run"), kafka, redis.url, env=foreign) as deployment:
        deployment.start()
        deployment.produce(daily(crowd(3), [0, 1]))
        deployment.catch_up(first_hour(1))
        yield deployment


def outcome(deployment, values):
    """Produce, and return the change in the ledger and the new rejections by offset."""
    before, first = deployment.ledger().tally(), len(deployment.messages("rejected"))
    deployment.produce(values, key=lambda _: None)
    deployment.catch_up()
    rejected = map(json.loads, deployment.messages("rejected")[first:])
    return deployment.ledger().tally().since(before), {r["source"]: r for r in rejected}


def test_a_worker_makes_no_folder_and_opens_no_port(running):
    assert not [path for path in running.folder.iterdir() if path.is_dir()]
    connections = psutil.Process(running.workers[0].process.pid).net_connections()
    assert connections and psutil.CONN_LISTEN not in {found.status for found in connections}


def test_undecodable_messages_are_rejected_with_bytes_offset_and_reason(running):
    bad, first = [b'{"user": "\xff\xfe"}', b'{"user": "u1", "ts', b"[1, 2]"], running.sent
    tally, rejected = outcome(running, [*bad, event("u1", 1)])
    found = [rejected[f"{running.topic} partition 0 offset {first + n}"] for n in range(3)]
    assert [r["raw"] for r in found] == [b.decode(errors="backslashreplace") for b in bad]
    reasons = [r["reason"].partition(":")[0] for r in found]
    assert reasons == ["bad encoding", "not JSON", "wrong JSON type"]
    assert (tally.read, tally.applied) == (4, 1)


def test_a_null_value_is_counted_and_passed_even_as_the_last_record(running):
    tally, _ = outcome(running, [None, event("u2", 1), None])
    assert (tally.applied, tally.rejected) == (1, {"empty message": 2})
    running.await_no_lag()


def test_an_event_dated_2099_is_rejected_and_makes_nothing_late(running):
    stray = json.dumps({"user": "u1", "ts": "2099-01-01T00:00:00Z", "type": "gym"}).encode()
    tally, _ = outcome(running, [stray, *daily(crowd(10), [1])])
    assert (tally.applied, tally.late, tally.rejected) == (10, 0, {"future ts": 1})
    assert running.ledger().open_day * 24 == first_hour(1)


def test_a_mended_rejection_can_be_sent_again(running):
    _, rejected = outcome(running, [event("mended", 0, value="8.5 EUR")])
    (raw,) = (record["raw"] for record in rejected.values())
    tailed = running.cli("tail", "rejected", "--no-follow").stdout
    assert raw in [r["raw"] for r in standing(tailed.splitlines()).values()]
    mended = write_lines(running.folder / "mended.jsonl", [raw.replace(" EUR", "").encode()])
    duplicates = running.ledger().duplicates
    for _ in range(2):
        running.cli("send", mended)
        running.sent += 1
    running.catch_up()
    assert running.ledger().duplicates == duplicates + 1
    assert [r["behaviors"]["gym"] for r in running.features("mended")] == [[1, 8.5]]


def test_an_aborted_transaction_is_not_read_and_leaves_no_lag(running):
    before = running.ledger().tally()
    for abort in (False, True, False, True):
        with running.transaction(abort=abort) as producer:
            producer.produce(running.topic, event("u1", 1))
    running.sent += 2
    running.await_no_lag()
    tally, _ = outcome(running, [event("u1", 1)])
    assert running.ledger().tally().since(before).applied == 3 and not tally.rejected


def test_oversized_messages_are_reported_and_block_nothing(deploy):
    deployment = deploy()
    for name in ("small", "rejected", "next-action"):
        deployment.create(name, max_message_bytes=3000)
    large = event("u" * 4000, 0)
    path = write_lines(deployment.folder / "large.jsonl", [large])
    sent = deployment.cli("send", path, "--topic", deployment.cluster.name("small"), check=False)
    assert sent.returncode == 1 and "too large" in sent.stderr.splitlines()[-1]

    deployment.produce([large, b"x" * 5000, b"small", *daily(crowd(300), [0])])
    deployment.produce([b" " * (5 << 20)], message_max_bytes=8 << 20, compression_type="lz4")
    worker = deployment.start()
    deployment.catch_up()
    assert deployment.ledger().rejected == {"not JSON": 2, "too large": 1}
    assert len(standing(deployment.messages("next-action"))) == 300
    assert [r["raw"] for r in standing(deployment.messages("rejected")).values()] == ["small"]
    assert f"too large for {deployment.cluster.name('rejected')} (2 so far)" in worker.log
    readers = read_status(deployment.store).readers
    assert {reader.name: reader.oversized for reader in readers} == {"live": 1, "daily": 2}


def test_scores_that_are_too_large_fail_their_job(deploy):
    deployment = deploy()
    deployment.create("scores", max_message_bytes=3000)
    with pytest.raises(HabitusError, match=r"\.scores at .*too large"):
        publish_scores(pl.DataFrame({"user": ["u" * 4000]}), deployment.cluster)


def test_batches_fit_a_topic_outside_the_namespace(deploy):
    foreign, deployment = deploy(), deploy()
    foreign.create("small", max_message_bytes=3000)
    topic = foreign.cluster.name("small")
    with closing(Publisher(deployment.cluster)) as publisher:
        publisher.publish(topic, pl.DataFrame({"number": range(2000)}))
    assert len(foreign.messages("small")) == 2000


def test_a_gap_left_by_retention_is_named_and_stops_the_worker_or_not(deploy):
    deployment = deploy()
    worker = deployment.start()
    deployment.produce(daily(crowd(10), [0]))
    deployment.await_no_lag()
    deployment.stop(worker)
    deployment.produce(daily(crowd(10), [1, 2]))
    for deleting in deployment.admin.delete_records(
        [TopicPartition(deployment.topic, 0, 15)]
    ).values():
        deleting.result(PATIENCE_S)

    strict = deployment.start(env={"HABITUS_ON_GAP": "stop"})
    assert deployment.ended(strict) == 1
    assert f"error: {deployment.topic} partition 0: offsets 10 to 14" in strict.log
    lenient = deployment.start()
    deployment.wait(lambda: deployment.ledger().accepted == 25, "the rest")
    assert "offsets 10 to 14" in lenient.log
    (lost,) = standing(deployment.messages("rejected")).values()
    assert lost["reason"].startswith("lost: offsets 10 to 14")


def test_a_topic_made_again_with_fewer_or_more_records_hides_none(deploy):
    deployment = deploy()
    deployment.produce(daily(crowd(4), [0]))
    deployment.sent = 0  # These are before the worker's start.
    worker = deployment.start("--from", "latest")
    deployment.logged(worker, "router: reading")
    deployment.produce(daily(crowd(20), [0]))
    deployment.catch_up()
    for day, users in [(1, 5), (2, 50)]:
        deployment.admin.delete_topics([deployment.topic])[deployment.topic].result(PATIENCE_S)
        if day == 1:
            deployment.logged(worker, f"has no topic {deployment.topic}")
        deployment.create("events")
        deployment.produce(daily(crowd(users), [day]))
        deployment.catch_up(first_hour(day))
    tally = deployment.ledger().tally()
    assert (tally.read, tally.applied, tally.late) == (75, 75, 0)


def test_a_router_interleaves_partitions_by_time_and_keeps_the_order_of_each():
    topic, hours = Topic("events", "id", 2), [(1, 5, 3, 6), (2, 4)]
    fetched = [
        Fetched(topic, n, 0, len(own), np.arange(len(own)), [event("u", 0, hour) for hour in own])
        for n, own in enumerate(hours)
    ]
    (message,) = Routing(Config({}), [topic]).encoded_records(fetched, time.time_ns() // 1000)
    journalled = decode(message).events.to_frame()["ts_us"] // HOUR_US % 24
    assert journalled.to_list() == [1, 2, 4, 5, 3, 6]


def test_more_partitions_and_any_key_leave_each_user_one_history(deploy):
    deployment, users = deploy(partitions=2), crowd(12)
    worker = deployment.start("--from", "latest")
    deployment.logged(worker, "router: reading")
    deployment.produce(daily(users, [0, 1]))
    deployment.catch_up()
    growing = deployment.admin.create_partitions([NewPartitions(deployment.topic, 4)])
    growing[deployment.topic].result(PATIENCE_S)
    deployment.wait(lambda: deployment.cluster.topics([deployment.topic])[0].partitions == 4, "4")
    for partitioner in ("murmur2", "consistent"):  # The second is CRC32.
        deployment.produce(daily(users, [2]), partitioner=partitioner)
    deployment.produce(daily(users, [2]), key=lambda _: None, sticky_partitioning_linger_ms=0)
    deployment.produce(daily(users, [3]))
    deployment.catch_up(first_hour(3))

    assert all(deployment.cluster.end_offsets((deployment.topic, n) for n in range(4)).values())
    records = standing(deployment.messages("features")).values()
    counts = Counter((record["day"], record["behaviors"]["gym"][0]) for record in records)
    assert counts == {(day_text(0), 1): 12, (day_text(1), 1): 12, (day_text(2), 3): 12}
