"""The papers' scale, and ten times that."""

from dataclasses import replace
from itertools import islice
from sys import executable

from benchmarks.bench import Bench
from benchmarks.engines import ALL_OPERATORS
from benchmarks.figures import FLAT, PER_CPU_S, PER_WALL_S, Report
from benchmarks.processes import HABITUS, Process, timed
from benchmarks.throughput import drain
from benchmarks.topics import LARGE_BATCH, Topics

PAPERS_STUDENTS = 10_000
_TERM_DAYS = 126
_FAUST_EVENTS = 50_000
"""Faust gets the first events only. Its rate does not rise with more."""
_PEAK = "peak memory, GB"


def faust(bench: Bench, report: Report) -> None:
    """The papers' scale from a file through all operators, against a plain Faust agent.

    Habitus is timed as a whole command, start-up included. The agent keeps daily features alone
    in a `Table`, and is timed from its first event to its last.
    """
    work = bench.workload(PAPERS_STUDENTS, _TERM_DAYS)
    report.notes.append(str(work))
    with work.file.open("rb") as file:
        first = [("", line) for line in islice(file, _FAUST_EVENTS)]
    for _ in range(bench.repeats):
        folder = bench.folder()
        (folder / "habitus.toml").write_text(work.campus.config)
        cost = timed([*HABITUS, "run", work.file, "--out", work.folder / "out"], folder)
        report.add_rates("habitus run", work.events, cost)
        report.add(_PEAK, "habitus run", cost.peak_gb)
        with Topics(bench.kafka.address) as topics:
            topics.send(first)
            arguments = [topics.address, topics.name("events"), str(len(first))]
            agent = [executable, "-m", "benchmarks.peers.faust_table", *arguments]
            with Process(agent, folder) as process:
                process.finish()
                rates = process.printed().split()[-2:]
        for measure, rate in zip((PER_WALL_S, PER_CPU_S), rates, strict=True):
            report.add(measure, "Faust Table", float(rate))
    for measure in (PER_CPU_S, PER_WALL_S):
        ratio = report.median(measure, "habitus run") / report.median(measure, "Faust Table")
        report.add("times the Faust Table", measure, ratio)


def _term_on_kafka(bench: Bench, report: Report, students: int, must_gb: float) -> str:
    work = bench.workload(students, _TERM_DAYS)
    name = f"{len(work.campus.profiles):,} students"
    engine = replace(ALL_OPERATORS, name=name, settings=work.campus.config)
    if (key := (engine, work, LARGE_BATCH, 0)) not in bench.drained:
        bench.drained[key] = drain(bench, engine, work)
    events, cost = bench.drained[key]
    report.notes.append(str(work))
    report.add_rates(name, events, cost)
    report.at_most(f"GB for worker and Redis, {name}", cost.peak_gb, must_gb)
    return name


def memory(bench: Bench, report: Report) -> None:
    """The memory of worker and Redis together, at the papers' scale.

    All operators run once over a term with the campus's own settings, by the method of `stream`,
    in backlogs of three million events. Resident memory is sampled up to 50 times a second.
    """
    _term_on_kafka(bench, report, PAPERS_STUDENTS, must_gb=1.5)


def tenfold(bench: Bench, report: Report) -> None:
    """Time per event and memory at 100,000 users and 50 million events, against a tenth of that.

    The method is that of `memory`. It needs about 30 GB of temporary disk.
    """
    small = _term_on_kafka(bench, report, PAPERS_STUDENTS, must_gb=1.5)
    large = _term_on_kafka(bench, report, 10 * PAPERS_STUDENTS, must_gb=8)
    for clock, measure in (("CPU", PER_CPU_S), ("wall", PER_WALL_S)):
        ratio = report.median(measure, small) / report.median(measure, large)
        report.at_most(f"{clock} time per event, {large} over {small}", ratio, must=1.5, aim=FLAT)
