"""The time from an event to its next action, under a steady load."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import numpy as np
import polars as pl

from benchmarks.bench import Bench
from benchmarks.engines import ALL_OPERATORS, PLAIN_SETTINGS, SAME_WORK, Engine, Running
from benchmarks.figures import FLAT, BenchmarkError, Report
from benchmarks.peers.install import BYTEWAX, QUIX
from benchmarks.processes import HABITUS, timed
from benchmarks.throughput import LONG, warm_up
from benchmarks.workload import Workload

EVENTS_PER_S = 5_000
_TICK_S = 0.002
_P99 = "p99, ms"
_QUIET = pl.col("share_of_day") >= 0.5
_CLOSING = pl.col("share_of_day") < 0.4
_FIRST_TERM_DAYS = 4
_OUTCOMES = 200
_TASK = """
[[terms]]
name = "first"
start = {0}
end = {1}

[[terms]]
name = "second"
start = {2}
end = {3}

[tasks.grade]
kind = "regression"
observe_days = 3
"""


class Load:
    """Plays whole days at a steady rate, after the first `day` days have been sent as a backlog.

    An event's latency runs from when it was due to be sent, so that a stall of the generator
    hides nothing, to the broker's stamp on its next action. The stamps are read afterwards: no
    listener competes for the cores. They are whole milliseconds, and are taken at their middle.
    """

    def __init__(self, running: Running, work: Workload, day: int) -> None:
        warm_up(running, work, day)
        self.day = day
        self._running, self._work, self._earlier = running, work, work.due[day - 1].events
        self._producer = running.topics.producer(linger_ms=0)
        self._sent: list[pl.DataFrame] = []
        self._producer.list_topics(running.topics.name("events"))  # Connects.
        time.sleep(1)  # An idempotent producer can take half a second to get its id.

    def play_day(self) -> None:
        if self.day >= len(self._work.dates) - 1:
            raise BenchmarkError("the simulated days ran out: raise --size, or lower --repeats")
        messages, topic = self._work.messages(self.day), self._running.topics.name("events")
        started_s, sent = time.time(), 0
        while sent < len(messages):
            due = int((time.time() - started_s) * EVENTS_PER_S) + 1
            for key, value in messages[sent:due]:
                self._producer.produce(topic, value, key)
            sent = due
            self._producer.poll(0)
            time.sleep(_TICK_S)
        number = np.arange(len(messages))
        times = {"due_s": started_s + number / EVENTS_PER_S, "share_of_day": number / len(number)}
        users = [key for key, _ in messages]
        self._sent.append(pl.DataFrame({"user": users, "day": self.day, **times}))
        self.day += 1

    def latencies(self) -> pl.DataFrame:
        """Return `day`, `share_of_day`, `due_s` and `ms` for each event that was played."""
        self._producer.flush()
        due = self._work.due[self.day - 1]
        self._running.await_outputs(due)
        self._running.check_counts(due)
        stamps = [(m.key(), m.timestamp()[1]) for m in self._running.topics.read("next-action")]
        answers = pl.DataFrame(stamps[self._earlier :], ["user", "at_ms"], orient="row")
        nth = pl.int_range(pl.len()).over("user")
        return (
            pl.concat(self._sent)
            .with_columns(nth=nth)
            .join(answers.with_columns(pl.col("user").cast(pl.String), nth=nth), ["user", "nth"])
            .with_columns(ms=pl.col("at_ms") + 0.5 - pl.col("due_s") * 1000)
        )


def _add(report: Report, who: str, latencies: pl.DataFrame) -> None:
    for measure, percent in ((_P99, 99), ("median, ms", 50)):
        report.add(measure, who, float(np.percentile(latencies["ms"].to_numpy(), percent)))


def latency(bench: Bench, report: Report) -> None:
    """The p99 from event to next action at 5,000 events a second, against the better peer.

    The work is that of `stream`, with the peers tuned for latency. Each repeat is one simulated
    day, of which the second half counts: by then the day before has closed. `Load` says what is
    timed.
    """
    work, peers = bench.workload(*LONG), bench.available([QUIX, BYTEWAX], report)
    engines: list[Engine] = [SAME_WORK, *peers]
    for engine in engines:
        with Running(engine, work, bench.kafka.address, bench.folder(), prompt=True) as running:
            load = Load(running, work, day=2)
            for _ in range(bench.repeats):
                load.play_day()
            for day in load.latencies().filter(_QUIET).partition_by("day"):
                _add(report, engine.name, day)
    if peers:
        best, peer = min((report.median(_P99, peer.name), peer.name) for peer in peers)
        ratio = report.median(_P99, SAME_WORK.name) / best
        report.at_most(f"p99, Habitus over {peer}", ratio, must=2, aim=1)


def busy_latency(bench: Bench, report: Report) -> None:
    """The same p99 during a day close and a re-scoring, against our own quiet p99.

    All operators run, and HUBS is first trained on a short term. The first 40% of a day holds
    the close of the day before, and its second half is quiet. Then `habitus score` scores every
    user, starting as a day closes; all events from its start to its end count.
    """
    work = bench.workload(*LONG)
    report.notes.append(str(work))
    dates = (work.dates[day] for day in (0, _FIRST_TERM_DAYS - 1, _FIRST_TERM_DAYS, -1))
    engine = replace(ALL_OPERATORS, settings=PLAIN_SETTINGS + _TASK.format(*dates))
    outcomes = work.campus.outcomes.head(_OUTCOMES).select("user", "grade", term=pl.lit("first"))
    with (
        Running(engine, work, bench.kafka.address, bench.folder()) as running,
        ThreadPoolExecutor(1) as background,
    ):

        def run(command: str) -> tuple[float, float]:
            started_s = time.time()
            options = ["--kafka", bench.kafka.address] if command == "score" else []
            timed([*HABITUS, command, "grade", "--state", running.state, *options], running.folder)
            return started_s, time.time()

        rows = ((row["user"], msgspec.json.encode(row)) for row in outcomes.to_dicts())
        running.topics.send(rows, topic="outcomes")
        load = Load(running, work, day=_FIRST_TERM_DAYS + 2)
        run("train")
        for _ in range(bench.repeats):
            load.play_day()
        undisturbed = pl.col("day") < load.day
        scorings = []
        for _ in range(bench.repeats):
            scoring = background.submit(run, "score")
            while not scoring.done():
                load.play_day()
            scorings.append(scoring.result())
        latencies = load.latencies()

    for day in latencies.filter(undisturbed).partition_by("day"):
        _add(report, "quiet", day.filter(_QUIET))
        _add(report, "day close", day.filter(_CLOSING))
    for started_s, ended_s in scorings:
        during = pl.col("due_s").is_between(started_s, ended_s)
        _add(report, "day close and re-scoring", latencies.filter(during))
        report.add("seconds", "habitus score", ended_s - started_s)
    for busy in ("day close", "day close and re-scoring"):
        ratio = report.median(_P99, busy) / report.median(_P99, "quiet")
        report.at_most(f"p99, {busy} over quiet", ratio, must=3, aim=FLAT)
