"""Events per second, from a backlog in Kafka and from a file."""

import signal
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.engines import ALL_OPERATORS, PLAIN_SETTINGS, SAME_WORK, Engine, Habitus, Running
from benchmarks.figures import FLAT, PER_CPU_S, BenchmarkError, Cost, Report
from benchmarks.peers.install import BYTEWAX, FLINK, QUIX
from benchmarks.processes import HABITUS, Meter, timed
from benchmarks.topics import LARGE_BATCH
from benchmarks.workload import Workload
from habitus.simulator.calendar import TIMEZONE
from stream import journal
from stream.config import Config
from stream.kafka.cluster import Cluster

SHORT = (4_000, 21)
LONG = (10_000, 28)
"""Students and days. The short campus keeps the slower peers within seconds."""
_WARM_UP_DAYS = 3
_LARGEST_BACKLOG = 3_000_000
_LAST_NOTES_S = 2.5
"""Days close only once a router has noted, after their events, that the side topics are idle."""


def drain(
    bench: Bench,
    engine: Engine,
    work: Workload,
    batch: int = LARGE_BATCH,
    warm_up_days: int = _WARM_UP_DAYS,
) -> tuple[int, Cost]:
    """Return how many events were timed, and their cost. Raise if the results are wrong.

    The engine starts and works through the first days untimed. It is then paused while the rest
    is produced, so that it finds a full backlog and has fetched none of it. Wall time runs from
    its waking until the broker holds its last output. CPU time covers all its processes, and for
    Habitus also Redis and the wait for the last commit. The broker's CPU counts for nobody.
    """
    wall_s = cpu_s = 0.0
    with Running(engine, work, bench.kafka.address, bench.folder()) as running:
        warm_up(running, work, warm_up_days, batch)
        for days in _backlogs(work, warm_up_days):
            with running.paused():
                running.topics.send(_messages(work, days), batch)
                cpu_s -= running.meter.cpu_s()
                wall_s -= time.perf_counter()
            running.await_outputs(work.due[days[-1]])
            wall_s += time.perf_counter()
            running.await_stored(work.due[days[-1]])
            cpu_s += running.meter.cpu_s()
        running.check_counts(work.due[-1])
        if not isinstance(engine, Habitus) or engine.settings == PLAIN_SETTINGS:
            records = (message.value() or b"" for message in running.topics.read("features"))
            work.check_features(engine.name, b"\n".join(records))
        timed_events = work.events - work.due[warm_up_days - 1].events
        return timed_events, Cost(wall_s, cpu_s, running.meter.peak_gb)


def warm_up(running: Running, work: Workload, days: int, batch: int = LARGE_BATCH) -> None:
    running.topics.send(_messages(work, range(days)), batch)
    running.await_outputs(work.due[days - 1])
    running.await_stored(work.due[days - 1])


def _messages(work: Workload, days: Iterable[int]) -> Iterator[tuple[str, bytes]]:
    for day in days:
        yield from work.messages(day)


def _backlogs(work: Workload, first_day: int) -> Iterator[range]:
    """Split the days so that no pause is long enough for an engine to lose its group."""
    for day in range(first_day, len(work.due)):
        events = work.due[day].events - work.due[first_day - 1].events
        if events >= _LARGEST_BACKLOG or day == len(work.due) - 1:
            yield range(first_day, day + 1)
            first_day = day + 1


def _race(
    bench: Bench,
    report: Report,
    engines: Sequence[Engine],
    work: Workload,
    batch: int = LARGE_BATCH,
    warm_up_days: int = _WARM_UP_DAYS,
) -> None:
    """Let the engines take turns, so that a slow spell of the machine falls on all alike."""
    report.notes.append(str(work))
    for repeat in range(bench.repeats):
        for engine in engines:
            key = engine, work, batch, repeat
            if key not in bench.drained:
                bench.drained[key] = drain(bench, engine, work, batch, warm_up_days)
            report.add_rates(engine.name, *bench.drained[key])
    report.notes.append("Daily features and the numbers of records agree.")


def _against_python_peers(
    bench: Bench,
    report: Report,
    ours: Habitus,
    batch: int,
    must: float,
    aim: float,
    shape: tuple[int, int] = SHORT,
) -> None:
    peers = bench.available([QUIX, BYTEWAX], report)
    _race(bench, report, [ours, *peers], bench.workload(*shape), batch)
    report.outpaces(ours.name, [peer.name for peer in peers], must, aim)


def stream(bench: Bench, report: Report) -> None:
    """Daily features and a next action per event, against Quix Streams and Bytewax.

    Each engine is one process, on one partition of one JSON event per message, in producer
    batches of up to 1 MB. The peers keep first-order counts per user, and do not look for
    duplicates or late events. `drain` says what is timed.
    """
    _against_python_peers(bench, report, SAME_WORK, LARGE_BATCH, must=3, aim=5)


def long_stream(bench: Bench, report: Report) -> None:
    """The same as `stream`, on a campus with over three times the events."""
    _against_python_peers(bench, report, SAME_WORK, LARGE_BATCH, must=3, aim=5, shape=LONG)


def small_batches(bench: Bench, report: Report) -> None:
    """The same as `stream`, in producer batches of 10 events."""
    _against_python_peers(bench, report, SAME_WORK, 10, must=2, aim=5)


def all_operators(bench: Bench, report: Report) -> None:
    """All five operators, against the peers' figures of `stream`."""
    _against_python_peers(bench, report, ALL_OPERATORS, LARGE_BATCH, must=1.5, aim=3)


def flink(bench: Bench, report: Report) -> None:
    """Daily features alone, against a tumbling window in Flink SQL.

    The method is that of `stream`, with more events. A third of them are the warm-up, so that
    Java has compiled its hot code.
    """
    ours, peers = Habitus("Habitus, features", ("features",)), bench.available([FLINK], report)
    _race(bench, report, [ours, *peers], bench.workload(*LONG), warm_up_days=LONG[1] // 3)
    report.outpaces(ours.name, [peer.name for peer in peers], must=1, aim=2)


def workers(bench: Bench, report: Report) -> None:
    """Total CPU per event with three workers, against one.

    All operators run on six partitions, by the method of `stream`. The three workers share two
    live readers and the daily one, and each runs a router. The lone worker has one live reader.
    """
    one = replace(ALL_OPERATORS, name="one worker", partitions=6)
    three = replace(one, name="three workers", workers=((),) * 3, live_readers=2)
    _race(bench, report, [one, three], bench.workload(*SHORT))
    ratio = report.median(PER_CPU_S, one.name) / report.median(PER_CPU_S, three.name)
    report.at_most("CPU per event, three workers over one", ratio, must=1.3, aim=FLAT)


def ceilings(bench: Bench, report: Report) -> None:
    """What a router can journal, and what the live and the daily reader can each read.

    Three workers have one `--role` each, with all operators. After a warm-up they are paused, a
    backlog is produced, and they are woken one after another. The router's time ends at the stamp
    of the last journal record with events, and a reader's at its last output.
    """
    roles = ("router", "live", "daily")
    engine = replace(ALL_OPERATORS, workers=tuple(("--role", role) for role in roles))
    work = bench.workload(*LONG)
    due, events = work.due[-1], work.events - work.due[_WARM_UP_DAYS - 1].events
    report.notes.append(str(work))
    for _ in range(bench.repeats):
        with Running(engine, work, bench.kafka.address, bench.folder()) as running:
            warm_up(running, work, _WARM_UP_DAYS)
            for process in running.processes:
                process.send(signal.SIGSTOP)
            running.topics.send(_messages(work, range(_WARM_UP_DAYS, len(work.due))))
            for role, process in zip(roles, running.processes, strict=True):
                cpu_s, woken_s = running.meter.cpu_s(), time.time()
                process.send(signal.SIGCONT)
                if role == "router":
                    ended_s = _journalled_at_s(running, work.events)
                else:
                    topic = "next-action" if role == "live" else "features"
                    running.await_output(topic, running.outputs(due)[topic])
                    ended_s = time.time()
                    _await_commit(running, role, work.events)
                process.send(signal.SIGSTOP)
                cost = Cost(ended_s - woken_s, running.meter.cpu_s() - cpu_s, 0.0)
                report.add_rates(role, events, cost)
            running.check_counts(due)


def _await_commit(running: Running, reader: str, events: int) -> None:
    running.meter.wait(lambda: running.stored(reader) >= events, "the last commit", every_s=0.1)


def _journalled_at_s(running: Running, events: int) -> float:
    topics, router = running.topics, running.processes[0]
    with closing(Cluster(topics.address, Config({"namespace": topics.namespace}))) as cluster:
        Meter([router]).wait(
            lambda: sum(cluster.routed_offsets().values()) >= events, "the router", every_s=0.1
        )
    time.sleep(_LAST_NOTES_S)
    router.send(signal.SIGSTOP)
    return max(
        message.timestamp()[1] / 1000
        for message in topics.read("journal")
        if journal.decode(message.value() or b"").events
    )


def backfill(bench: Bench, report: Report) -> None:
    """Daily features and next actions from a file to files, all JSON Lines, against Bytewax.

    Both keep durable state. Whole commands are timed, and the time that each takes on the
    first 100 events is subtracted as its start-up.
    """
    work, peers = bench.workload(*LONG), bench.available([BYTEWAX], report)
    report.notes.append(str(work))
    first = bench.folder() / "first.jsonl"
    with work.file.open("rb") as file:
        first.write_bytes(b"".join(islice(file, 100)))
    engines: list[Engine] = [SAME_WORK, *peers]
    for _ in range(bench.repeats):
        for engine in engines:
            whole = _backfill(engine, work.file, folder := bench.folder())
            start_up = _backfill(engine, first, bench.folder())
            work.check_features(engine.name, (folder / "features.jsonl").read_bytes())
            if (folder / "next-action.jsonl").read_bytes().count(b"\n") != work.events:
                raise BenchmarkError(f"{engine.name} did not write one next action per event")
            net = Cost(whole.wall_s - start_up.wall_s, whole.cpu_s - start_up.cpu_s, whole.peak_gb)
            if min(net.wall_s, net.cpu_s) <= 0:
                raise BenchmarkError(f"start-up hides the work of {engine.name}: raise --size")
            report.add_rates(engine.name, work.events, net)
            report.add("seconds of start-up", engine.name, start_up.wall_s)
    report.notes.append("Daily features and the numbers of next actions agree.")
    report.outpaces(SAME_WORK.name, [peer.name for peer in peers], must=2, aim=4)


def _backfill(engine: Engine, events: Path, folder: Path) -> Cost:
    if isinstance(engine, Habitus):
        engine.write_settings(folder)
        return timed([*HABITUS, "run", events, "--out", ".", "--state", "state"], folder)
    return timed(engine.command({"file": str(events), "timezone": TIMEZONE}), folder)
