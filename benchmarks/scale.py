"""The papers' scale from a file through all operators, against a plain Faust agent."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Producer

import habitus
from tools.services import Kafka

FAUST_EVENTS = 100_000
"""Faust gets the first events only. Its rate does not rise with more."""


class Rate(NamedTuple):
    per_wall_s: float
    per_cpu_s: float


def run_habitus(events: Path) -> tuple[Rate, float]:
    """Time the whole command, start-up included. Also return its peak memory in GB."""
    command = [sys.executable, "-m", "habitus", "run", events.name, "--out", "out", "--json"]
    started_s = time.perf_counter()
    with subprocess.Popen(command, cwd=events.parent, stdout=subprocess.PIPE) as process:
        _, _, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started_s
        applied = json.loads(process.communicate()[0])["applied"]
    return Rate(
        applied / wall_s, applied / (usage.ru_utime + usage.ru_stime)
    ), usage.ru_maxrss / 2**20


def run_faust(events: Path, kafka: Kafka, topic: str) -> Rate:
    producer = Producer({"bootstrap.servers": kafka.address, "queue.buffering.max.messages": 0})
    with events.open("rb") as file:
        lines = list(islice(file, FAUST_EVENTS))
    for line in lines:
        producer.produce(topic, line)
    producer.flush()
    agent = [sys.executable, "-m", "benchmarks.peers.faust_table"]
    printed = subprocess.check_output([*agent, kafka.address, topic, str(len(lines))], timeout=900)
    return Rate(*map(float, printed.split()))


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch) / "kafka") as kafka:
        run_habitus(
            habitus.simulate(200, 35).write(Path(scratch) / "warm-up")
        )  # Fills numba's cache.
        events = habitus.simulate(options.students, seed=8).write(Path(scratch) / "campus")
        ours, theirs, peaks_gb = [], [], []
        for repeat in range(options.repeats):
            rate, peak_gb = run_habitus(events)
            ours.append(rate)
            peaks_gb.append(peak_gb)
            theirs.append(run_faust(events, kafka, f"events-{repeat}"))

    print(f"{options.students:,} simulated students for 126 days; peak {max(peaks_gb):.2f} GiB")
    for index, unit in enumerate(("wall", "CPU")):
        our, their = ([rate[index] for rate in rates] for rates in (ours, theirs))
        print(
            f"Events per {unit} second: Habitus {spread(our)}, Faust Table {spread(their)}: "
            f"{statistics.median(our) / statistics.median(their):.1f} times"
        )


if __name__ == "__main__":
    main()
