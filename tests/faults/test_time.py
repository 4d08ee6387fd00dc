"""Event time on real partitions."""

import json
import time
from datetime import UTC, datetime, timedelta

from stream import journal
from stream.kafka import pacing, sources
from stream.kafka.router import Router
from stream.kafka.wire import fetcher
from tests.faults.deployment import write_lines
from tests.faults.events import crowd, daily, day_text, event, first_hour
from tests.faults.results import DAY_LEVEL, assert_same, standing


def pass_notes(deployment, seconds):
    """Wait until the daily reader has taken in this much of the wall clock."""
    until_us = time.time_ns() // 1000 + seconds * 10**6
    deployment.wait(lambda: deployment.position().arrival_us > until_us, "time to pass")


def test_an_empty_and_a_quiet_partition_hold_no_day_open(deploy):
    deployment = deploy(partitions=3)
    deployment.produce([event("silent", 0)], partition=1)
    deployment.produce(daily(crowd(5), range(4)), partition=0)
    deployment.start()
    deployment.catch_up(first_hour(3))
    assert [record["day"] for record in deployment.features("silent")] == [day_text(0)]
    forecasts = standing(deployment.messages("activity")).values()
    assert any((r["user"], r["day"]) == ("silent", day_text(3)) for r in forecasts)


def test_a_replay_of_old_events_rests_and_a_paused_backfill_closes_no_day(deploy, feed):
    deployment = deploy(feed.settings, idle_after="1s")
    deployment.produce(feed.lines)
    deployment.start()
    found = deployment.results(feed)
    assert_same(found, feed.clean, (*DAY_LEVEL, "next-action"))

    started_s, before = time.monotonic(), deployment.position().offset
    pass_notes(deployment, 3)
    assert deployment.ledger() == found.ledger
    notes = deployment.position().offset - before
    assert notes <= time.monotonic() - started_s + 20  # One a second, and commits trail by 15 s.

    deployment.cli(
        "send", write_lines(deployment.folder / "last.jsonl", feed.lines[-1:]), "--final"
    )
    deployment.catch_up((found.ledger.open_day + 1) * 24)


def test_a_quiet_night_closes_the_day_on_a_live_stream(deploy):
    # The day that ended at the last midnight closes 10 s from now, by the wall clock alone.
    now = datetime.now(UTC)
    zone = "Etc/GMT+12" if now.hour < 1 else "UTC"
    since = timedelta(hours=now.hour + 12 * (zone != "UTC"), minutes=now.minute, seconds=now.second)
    lateness = f"{since.seconds + 10}s"
    deployment = deploy(timezone=zone, lateness=lateness, idle_after="1s")
    stamps = [now - since - timedelta(minutes=5), *[now] * 3]
    messages = [{"user": "owl", "ts": ts.isoformat(), "type": "gym"} for ts in stamps]
    deployment.produce([json.dumps(message).encode() for message in messages])
    deployment.start()
    deployment.catch_up()
    (closed,) = deployment.wait(lambda: deployment.features("owl"), "the day to close")
    assert closed["behaviors"]["gym"][0] == 1 and deployment.ledger().late == 0


def test_a_slow_partition_with_a_backlog_is_not_idle_and_nothing_is_late(deploy):
    deployment = deploy(partitions=2, idle_after="1s")
    deployment.produce(daily(crowd(5), range(20)), partition=0)
    deployment.produce([event("slow", 0)], partition=1)
    # Consumers cannot read past an open transaction, so this partition's backlog waits.
    with deployment.transaction() as producer:
        for day in range(1, 20):
            producer.produce(deployment.topic, event("slow", day), partition=1)
        producer.flush()
        deployment.start()
        deployment.catch_up()
        pass_notes(deployment, 3)
        assert deployment.ledger().open_hour < first_hour(1)
    deployment.sent += 19
    deployment.catch_up(first_hour(19))
    tally = deployment.ledger().tally()
    assert (tally.applied, tally.late) == (deployment.sent, 0)


def test_pacing_bounds_the_events_that_wait_for_a_slower_partition(deploy, monkeypatch):
    allowance, batch, days = 2000, 500, 200
    monkeypatch.setattr(pacing, "EVENTS_AHEAD", 2 * allowance)
    monkeypatch.setattr(pacing, "_LEAST_SHARE", 0)
    monkeypatch.setattr(sources, "_BACKLOG_MESSAGES", batch)
    monkeypatch.setattr(fetcher, "_FETCH_BYTES", 1)  # A fetch is then one batch.
    deployment = deploy(partitions=2)
    deployment.produce(daily(crowd(400), range(days)), partition=0, batch_num_messages=batch)
    deployment.produce(daily(crowd(100), range(days)), partition=1, batch_num_messages=batch)
    deployment.cluster.create_own_topics()
    router = Router(deployment.config, deployment.cluster, [deployment.topic], "earliest")
    router.start()
    try:
        deployment.await_no_lag()
    finally:
        router.stop.set()
        router.join()

    reached, most_waiting = {0: 0, 1: 0}, 0  # The offsets, from which the days follow.
    records = list(map(journal.decode, deployment.messages("journal")))
    for record in records:
        for span in record.spans:
            if span.origin.startswith(deployment.topic):
                reached[int(span.lane[-1])] = span.end
        closed = min(reached[0] // 400, reached[1] // 100)
        most_waiting = max(most_waiting, sum(reached.values()) - 500 * closed)
    events = sum(len(record.events) for record in records)
    assert events == sum(reached.values()) == deployment.sent
    assert most_waiting <= 2 * allowance + 4 * batch
