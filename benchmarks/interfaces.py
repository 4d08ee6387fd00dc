"""Each command and Python function, start-up, and input of awkward shapes. Each is timed once."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

import habitus
from benchmarks.bench import Bench
from benchmarks.engines import ALL_OPERATORS, Running
from benchmarks.figures import BenchmarkError, Report
from benchmarks.processes import HABITUS, timed
from benchmarks.throughput import LONG, warm_up
from benchmarks.topics import Topics
from benchmarks.workload import SEED
from operators.days import DAY_US

_ON_ANY_INPUT = (
    "init events.jsonl --out starter.toml",
    "run events.jsonl --out out --state state --final --outcomes outcomes.csv",
    "status --state state",
    "user {user} --state state",
    "network events.jsonl --out network",
    "paths --state state --after canteen",
    "friends --state state --out friends.graphml",
    "evaluate events.jsonl",
    "send events.jsonl --kafka {kafka}",
    "tail events --kafka {kafka} --no-follow",
    "backup copy --state state",
    "restore copy --state restored",
    "erase {user} --state restored",
)
_ON_A_TERM = (
    "rate --state state --behavior library --t12 2",
    "train grade --state state",
    "score grade --state state",
    "models --state state",
)
_LARGE = (2_000, 42)
_FEW_STUDENTS = 5  # So that a hundred rows hold some sequences and closed days.
_SHAPED_EVENTS = 300_000
_NEW_YEAR_US = 1_640_995_200_000_000


@contextmanager
def _noting_failure(report: Report, name: str) -> Iterator[None]:
    try:
        yield
    except (BenchmarkError, habitus.HabitusError) as error:
        report.failures.append(f"{name}: {error}")


def _campus(bench: Bench, rows: int | None) -> tuple[Path, str]:
    """Write a campus, cut to its first `rows` events if given. Return its folder and its label."""
    students, days = _LARGE
    students = _FEW_STUDENTS if rows else bench.scaled(students)
    events = habitus.simulate(students, days, seed=SEED).write(bench.folder())
    lines = events.read_bytes().splitlines(keepends=True)[:rows]
    events.write_bytes(b"".join(lines))
    return events.parent, f"seconds on {len(lines):,} rows"


def _someone(folder: Path) -> str:
    return str(pl.read_ndjson(folder / "events.jsonl", n_rows=1)["user"][0])


def commands(bench: Bench, report: Report) -> None:
    """Each command, whole, on a 100-row file and on a campus.

    `worker` has its own rows, and `python -m benchmarks.server` times the routes of `serve`.
    """
    simulate = f"simulate --out . --students {bench.scaled(_LARGE[0])} --days {_LARGE[1]}"
    for line in ("--help", simulate, "demo"):
        with _noting_failure(report, line):
            cost = timed([*HABITUS, *line.split()], bench.folder())
            report.add("seconds with no input", line.split()[0], cost.wall_s)
    for rows, lines in ((100, _ON_ANY_INPUT), (None, _ON_ANY_INPUT + _ON_A_TERM)):
        folder, measure = _campus(bench, rows)
        with Topics(bench.kafka.address) as topics:
            for line in lines:
                words = line.format(kafka=topics.address, user=_someone(folder)).split()
                with _noting_failure(report, f"{words[0]}, {measure}"):
                    variables = {"HABITUS_NAMESPACE": topics.namespace}
                    cost = timed([*HABITUS, *words], folder, variables)
                    report.add(measure, words[0], cost.wall_s)


def api(bench: Bench, report: Report) -> None:
    """Each Python function, on a 100-row frame and on a campus.

    A first pass over the small frame, which is not timed, imports libraries and loads kernels.
    """
    for rows, reported in ((100, Report()), (100, report), (None, report)):
        folder, measure = _campus(bench, rows)
        for name, call in _calls(folder, whole_term=rows is None).items():
            with _noting_failure(reported, f"{name}, {measure}"):
                started_s = time.perf_counter()
                call()
                reported.add(measure, name, time.perf_counter() - started_s)


def _calls(folder: Path, *, whole_term: bool) -> dict[str, Callable[[], object]]:
    events, user = pl.read_ndjson(folder / "events.jsonl"), _someone(folder)
    config, state, outcomes = folder / "habitus.toml", folder / "state", folder / "outcomes.csv"
    answers = pl.DataFrame({"t12": [2.0]})
    on_any_input: dict[str, Callable[[], object]] = {
        "run": lambda: habitus.run(events, config=config),
        "run with state": lambda: habitus.run(
            events, config=config, outcomes=outcomes, state=state, final=True
        ),
        "user": lambda: habitus.user(user, state=state),
        "build_network": lambda: habitus.build_network(events, config=config),
        "next_steps": lambda: habitus.next_steps(state=state, after=["canteen"]),
        "friendship_graph": lambda: habitus.friendship_graph(state=state),
        "overdue_users": lambda: habitus.overdue_users(state),
        "evaluate": lambda: habitus.evaluate(events, config=config),
    }
    on_a_term: dict[str, Callable[[], object]] = {
        "estimate_rates": lambda: habitus.estimate_rates(answers, state=state, behavior="library"),
        "train": lambda: habitus.train("grade", state=state),
        "score": lambda: habitus.score("grade", state=state),
        "models": lambda: habitus.models(state=state),
    }
    return on_any_input | on_a_term if whole_term else on_any_input


def start_up(bench: Bench, report: Report) -> None:
    """Start-up with a cold and a warm numba cache, and restart from large state.

    `habitus run` gets 100 rows, first with an empty `NUMBA_CACHE_DIR`. A file run then carries on
    from the embedded state of a campus. A worker carries on from its state in Redis after a clean
    stop, timed until it has answered a waiting day of events and closed the day before.
    """
    folder, _ = _campus(bench, rows=100)
    cache = {"NUMBA_CACHE_DIR": str(bench.folder())}
    for name in ("cold cache", "warm cache"):
        cost = timed([*HABITUS, "run", "events.jsonl", "--out", "out"], folder, cache)
        report.add("seconds", f"run on 100 rows, {name}", cost.wall_s)

    work, folder = bench.workload(*LONG), bench.folder()
    report.notes.append(f"Large state: {work}")
    ALL_OPERATORS.write_settings(folder)
    (folder / "more.csv").write_text(f"user,ts,type\nnew,{work.dates[-1]}T13:00:00,canteen\n")
    timed([*HABITUS, "run", work.file, "--out", "out", "--state", "state"], folder)
    cost = timed([*HABITUS, "run", "more.csv", "--out", "more", "--state", "state"], folder)
    report.add("seconds", "run on one row, from large state", cost.wall_s)

    with Running(ALL_OPERATORS, work, bench.kafka.address, bench.folder()) as running:
        warm_up(running, work, len(work.dates) - 1)
        running.stop()
        running.topics.send(work.messages(-1))
        started_s = time.perf_counter()
        running.start()
        running.await_outputs(work.due[-1])
        report.add("seconds", "worker, from large state", time.perf_counter() - started_s)


def shapes(bench: Bench, report: Report) -> None:
    """`habitus run` with all operators, on as many events in each of five shapes.

    Events are uniformly random, and whole commands are timed. The plain shape has 2,000 users, 8
    types, 200 objects and 30 days, and each other one changes what its name says.
    """
    count, users = bench.scaled(_SHAPED_EVENTS), bench.scaled(2_000)
    report.notes.append(f"{count:,} events")
    by_object = {"HABITUS_SEQUENCE_SYMBOL": "type+object"}
    cases: dict[str, tuple[pl.DataFrame, dict[str, str]]] = {
        "plain": (_random_events(count, users), {}),
        "500 event types": (_random_events(count, users, types=500), {}),
        "50,000 symbols": (_random_events(count, users, objects=50_000 // 8), by_object),
        "five users have 80% of events": (_random_events(count, users, hot_share=0.8), {}),
        "1,000 sparse days": (_random_events(count, users, days=1_000), {}),
    }
    for name, (events, variables) in cases.items():
        folder = bench.folder()
        events.write_ndjson(folder / "events.jsonl")
        with _noting_failure(report, name):
            cost = timed([*HABITUS, "run", "events.jsonl", "--out", "out"], folder, variables)
            report.add("seconds", name, cost.wall_s)
            report.add("peak memory, GB", name, cost.peak_gb)


def _random_events(
    count: int, users: int, types: int = 8, objects: int = 200, days: int = 30, hot_share: float = 0
) -> pl.DataFrame:
    rng = np.random.default_rng(SEED)
    numbers = {
        "user": rng.integers(np.where(rng.random(count) < hot_share, 5, users)),
        "type": rng.integers(types, size=count),
        "object": rng.integers(objects, size=count),
    }
    ts_us = _NEW_YEAR_US + np.sort(rng.integers(days * DAY_US, size=count))
    return pl.DataFrame(numbers).select(
        *(pl.format(f"{name}-{{}}", name).alias(name) for name in numbers),
        ts=pl.Series(ts_us).cast(pl.Datetime("us", "UTC")),
    )
