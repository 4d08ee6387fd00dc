"""Measure Habitus beside other stream processors, on a real Kafka, and check the targets.

Prints medians, with the least and the greatest in brackets. Exits with 1 if a measurement fails,
results disagree, or a "must" is missed. Targets are meant for --size 1 on an idle machine.
"""

import argparse
import inspect
import os
import platform
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import psutil

import habitus
from benchmarks import interfaces, latency, population, scale, throughput
from benchmarks.bench import Bench
from benchmarks.figures import BenchmarkError, Report
from benchmarks.processes import HABITUS, timed
from tools.services import ServiceError

Row = Callable[[Bench, Report], None]

_GROUPS: dict[str, tuple[Row, ...]] = {
    "targets": (
        throughput.stream,
        throughput.small_batches,
        throughput.all_operators,
        throughput.flink,
        throughput.backfill,
        latency.latency,
        latency.busy_latency,
        throughput.workers,
        scale.memory,
    ),
    "timings": (
        throughput.ceilings,
        interfaces.commands,
        interfaces.api,
        interfaces.start_up,
        interfaces.shapes,
        scale.faust,
    ),
    "slow": (throughput.long_stream, population.millions, population.years, scale.tenfold),
}
_DEFAULT = ["targets", "timings"]
_OUTSIDE_SETTINGS = ("HABITUS_", "Quix__", "BYTEWAX_")
"""Such variables could point an engine at a real deployment or a cloud, or make it listen."""


def _name(row: Row) -> str:
    return row.__name__.replace("_", "-")


def _title(row: Row) -> str:
    return inspect.cleandoc(row.__doc__ or "").splitlines()[0]


def _options() -> tuple[argparse.Namespace, list[Row]]:
    choices = _GROUPS | {_name(row): (row,) for rows in _GROUPS.values() for row in rows}
    listing = (
        "\n".join([f"{group}:", *(f"  {_name(row):<15}{_title(row)}" for row in rows)])
        for group, rows in _GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "rows", nargs="*", default=_DEFAULT, help=f"rows or groups; default: {' '.join(_DEFAULT)}"
    )
    parser.add_argument("--size", type=float, default=1.0, help="scales the number of users")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure here")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in choices]:
        parser.error(f"no row is called {unknown[0]}; choose from {', '.join(choices)}")
    if not (options.size > 0 and options.repeats > 0):
        parser.error("--size and --repeats must be above 0")
    return options, [*dict.fromkeys(row for name in options.rows for row in choices[name])]


def _measure(row: Row, bench: Bench) -> Report:
    report, started_s = Report(), time.perf_counter()
    try:
        row(bench, report)
    except (BenchmarkError, ServiceError) as error:
        report.failures.append(str(error))
    report.took_s = time.perf_counter() - started_s
    return report


def _fill_numba_cache(bench: Bench) -> None:
    events = habitus.simulate(students=60, days=35).write(bench.folder())
    timed([*HABITUS, "run", events, "--out", "out", "--state", "state"], events.parent)


def main() -> None:
    options, rows = _options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    for variable in [name for name in os.environ if name.startswith(_OUTSIDE_SETTINGS)]:
        del os.environ[variable]
    setting = (
        f"{os.cpu_count()} cores ({platform.machine()}), "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, Python {platform.python_version()}, "
        f"load {os.getloadavg()[0]:.1f}; size {options.size:g}, repeats {options.repeats}"
    )
    print(setting)
    reports: dict[str, Report] = {}
    with Bench(options.size, options.repeats) as bench:
        _fill_numba_cache(bench)
        for row in rows:
            print(f"\n{_name(row)}: {_title(row)}", flush=True)
            report = reports[_name(row)] = _measure(row, bench)
            for line in (*report.lines(), f"({report.took_s:.0f} s)"):
                print(f"  {line}", flush=True)
            if options.json:
                options.json.write_bytes(msgspec.json.encode({"setting": setting, "rows": reports}))
    bad = [
        name
        for name, report in reports.items()
        if report.failures or not all(check.must_holds for check in report.checks)
    ]
    sys.exit(f"\nFailed or missed: {', '.join(bad)}" if bad else None)


if __name__ == "__main__":
    main()
