"""The CPU time that the rate operator adds to a run: `python -m benchmarks.rate [STUDENTS]`."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import polars as pl

from habitus.simulator import simulate
from operators.rate import Rate
from stream.config import Config
from stream.files import runner
from stream.files.outputs import Folder

_spent_s: list[float] = []


def _timed(function: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        started = time.thread_time()
        result = function(*arguments)
        _spent_s.append(time.thread_time() - started)
        return result

    return timed


def _measure(events: pl.DataFrame) -> str:
    _spent_s.clear()
    started = time.process_time()
    with (
        tempfile.TemporaryDirectory() as out,
        Folder(Path(out), "jsonl", []) as sink,
        patch.object(Rate, "on_day", _timed(Rate.on_day)),
    ):
        summary = runner.run([events], {}, Config({"operators": ["rate"]}), sink)
        whole_s = time.process_time() - started
        rates = pl.read_ndjson(Path(out, "rates.jsonl"))
        started = time.process_time()
        rates.write_ndjson(Path(out, "again.jsonl"))
        writing_s = time.process_time() - started
    own_s = sum(_spent_s) + writing_s
    return (
        f"{len(events):,} events, {summary.records['rates']:,} records: "
        f"{own_s / len(events) * 1e6:.2f} µs an event ({writing_s / own_s:.0%} of it writing), "
        f"{own_s / (whole_s - own_s):.2f} times the rest of the run"
    )


if __name__ == "__main__":
    _measure(simulate(students=100, days=35).events())  # Compiles the kernels.
    print(_measure(simulate(students=int(sys.argv[1]) if sys.argv[1:] else 10_000).events()))
