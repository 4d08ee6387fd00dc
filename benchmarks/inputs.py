"""What each form of input costs, beside native JSON Lines: `python -m benchmarks.inputs`."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stream.config import Config
from stream.files import runner
from stream.files.intake import Intake
from stream.files.outputs import Frames
from stream.journal import Topic
from stream.kafka.routing import Fetched, Routing

_TRIES = 4
_TYPES = ["canteen", "library", "store", "gym"]
_TS = pl.col("at").dt.to_string("%Y-%m-%dT%H:%M:%SZ")
_NATIVE = ["id", "user", _TS.alias("ts"), "type", "object", "value"]
Form = tuple[str, list[Any], Mapping[str, Any]]
"""A file's ending, its columns and its `[input]`."""

FORMS: dict[str, Form] = {
    "native JSON Lines": (".jsonl", _NATIVE, {}),
    "native CSV": (".csv", _NATIVE, {}),
    "native Parquet": (".parquet", _NATIVE, {}),
    "native JSON list": (".json", _NATIVE, {}),
    "dotted paths": (
        ".jsonl",
        [
            "id",
            _TS,
            pl.struct("user").alias("who"),
            pl.struct("type", "object", "value").alias("what"),
        ],
        {"user": "who.user", "ts": "at"} | {n: f"what.{n}" for n in ("type", "object", "value")},
    ),
    "CSV, two time columns, rules": (
        ".csv",
        [
            *("id", "user", "object", "value"),
            pl.col("at").dt.to_string("%d/%m/%Y").alias("date"),
            pl.col("at").dt.to_string("%H:%M:%S").alias("time"),
        ],
        {
            "ts": ["date", "time"],
            "rules": [{"if_object": f"pos-{n}*", "type": t} for n, t in enumerate(_TYPES, 1)],
            "type": {"constant": "other"},
        },
    ),
    "Segment": (
        ".jsonl",
        [
            pl.col("id").alias("messageId"),
            pl.col("user").alias("userId"),
            _TS.alias("timestamp"),
            pl.lit("track").alias("type"),
            pl.col("type").alias("event"),
            pl.struct(product_id="object", revenue="value").alias("properties"),
        ],
        {"preset": "segment"},
    ),
    "CloudEvents": (
        ".jsonl",
        [
            *("id", "type", _TS.alias("time"), pl.col("user").alias("subject")),
            *(pl.lit("1.0").alias("specversion"), pl.lit("/pos").alias("source")),
            pl.struct("object", "value").alias("data"),
        ],
        {"preset": "cloudevents"},
    ),
    "xAPI": (
        ".jsonl",
        [
            *("id", _TS.alias("timestamp"), pl.struct(id="object").alias("object")),
            pl.struct(mbox="mailto:" + pl.col("user") + "@example.edu").alias("actor"),
            pl.struct(id="https://example.edu/verbs/" + pl.col("type")).alias("verb"),
            pl.struct(score=pl.struct(scaled=pl.col("value") / 32)).alias("result"),
        ],
        {"preset": "xapi"},
    ),
    "Caliper": (
        ".jsonl",
        [
            *("id", _TS.alias("eventTime"), pl.col("type").alias("action")),
            pl.struct(id="user", type=pl.lit("Person")).alias("actor"),
            pl.struct(id="object").alias("object"),
            pl.struct(scoreGiven="value").alias("generated"),
        ],
        {"preset": "caliper"},
    ),
}


def events(rows: int, first: int = 0) -> pl.DataFrame:
    """Make events of 10,000 users over 126 days, in no order."""
    rng = np.random.default_rng(first)
    return pl.select(
        id=pl.format("e{}", pl.int_range(first, first + rows)),
        user=pl.format("s{}", pl.Series(rng.integers(10_000, size=rows))),
        at=pl.from_epoch(pl.lit(1_700_000_000 + rng.integers(126 * 86_400, size=rows))),
        type=pl.Series(_TYPES).gather(rng.integers(len(_TYPES), size=rows)),
        object=pl.format("pos-{}", pl.Series(rng.integers(60, size=rows))),
        value=rng.integers(1, 128, size=rows) / 4,
    )


def cpu_s(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def take_in(path: Path, config: Config) -> int:
    """Read, check and sort a file, and count its events."""
    with tempfile.TemporaryFile() as scratch:
        intake = Intake([path], {}, config, scratch, time.time_ns() // 1000, lambda *_: None)
        return sum(map(len, intake.events("")))


def file_costs_us(rows: int, folder: Path) -> dict[str, list[float]]:
    """Return each form's CPU time an event: to read it, and to run daily features on it."""
    table = events(rows)
    works: list[Callable[[], object]] = []
    for name, (ending, columns, layout) in FORMS.items():
        path, config = (
            folder / f"{name}{ending}",
            Config({"input": layout, "operators": ["features"]}),
        )
        writer = {".jsonl": "ndjson"}.get(ending, ending[1:])
        getattr(table.select(columns), f"write_{writer}")(path)
        assert take_in(path, config) == rows
        works += [partial(take_in, path, config), partial(run_features, path, config)]
    # The forms take turns, so that a busy spell of the machine falls on all of them.
    least_s = np.min([[cpu_s(work) for work in works] for _ in range(_TRIES)], axis=0)
    return dict(zip(FORMS, (least_s / rows * 1e6).reshape(-1, 2).tolist(), strict=True))


def run_features(path: Path, config: Config) -> None:
    runner.run([path], {}, config, Frames())


def batch_cost_us(messages: int, *, in_headers: bool = False) -> float:
    """Return a router's CPU time for one fetch."""
    topic, table = Topic("habitus.events", "id", 1), events(messages)
    _, columns, layout = FORMS["CloudEvents" if in_headers else "native JSON Lines"]
    rows = table.select(columns).to_dicts()
    values = [json.dumps(row.pop("data", row)).encode() for row in rows]
    fetched = Fetched(topic, 0, 0, messages, np.arange(messages), values)
    if in_headers:
        fetched.headers = [
            [(f"ce_{k}".encode(), v.encode()) for k, v in row.items()] for row in rows
        ]
    routing, now_us = Routing(Config({"input": layout}), [topic]), time.time_ns() // 1000
    return (
        min(cpu_s(lambda: [*routing.encoded_records([fetched], now_us)]) for _ in range(50)) * 1e6
    )


def growth(rows: int, folder: Path) -> str:
    """Read an unsorted file in a process of its own, to learn its peak memory."""
    path = folder / "large.jsonl"
    with path.open("wb") as file:
        for first in range(0, rows, 100_000):
            events(min(100_000, rows - first), first).select(_NATIVE).write_ndjson(file)
    command = [sys.executable, "-m", "benchmarks.inputs", "--read", str(path)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--growth", type=int, metavar="N", help="Read N, then 10 N events.")
    parser.add_argument("--read", type=Path, help="Only read this file.")
    asked = parser.parse_args()
    if asked.read:
        started = time.process_time()
        rows = take_in(asked.read, Config({}))
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{rows:,} events: {time.process_time() - started:.1f} s, {peak_mb:.0f} MB")
        return
    with tempfile.TemporaryDirectory() as folder:
        if asked.growth:
            print(*(growth(asked.growth * times, Path(folder)) for times in (1, 10)), sep="\n")
            return
        costs = file_costs_us(asked.events, Path(folder))
    print(f"{'CPU µs an event, and speed':30}{'reading':>15}{'with features':>15}")
    for name, spent in costs.items():
        ratios = (
            f"{us:9.2f} {native / us:4.2f}×"
            for us, native in zip(spent, costs["native JSON Lines"], strict=True)
        )
        print(f"{name:30}{''.join(ratios)}")
    print(f"A fetch of ten messages: {batch_cost_us(10):.0f} µs")
    native, headers = (batch_cost_us(10_000, in_headers=flag) / 10_000 for flag in (False, True))
    print(f"A message in a full fetch: {native:.2f} µs; a CloudEvent in headers: {headers:.2f} µs")


if __name__ == "__main__":
    main()
