"""Pushing over HTTP against `habitus run`, and looking a user up among few users and among many.

Client and server share this process, so the client's work counts against the server.
"""

import argparse
import statistics
import tempfile
import time
import tomllib
from collections.abc import Callable
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import polars as pl

from habitus import simulator
from habitus.server import Server, serving
from state.connect import open_store
from stream.config import Config
from stream.files import runner
from stream.files.outputs import Folder

BATCH = 1000
LOOKUPS = 100


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Return wall and CPU seconds."""
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall_s, time.process_time() - cpu_s


def write_campus(students: int, days: int, folder: Path) -> tuple[Path, Config]:
    campus = simulator.simulate(students, days)
    return campus.write(folder), Config(tomllib.loads(campus.config))


def run_file(events: Path, config: Config, folder: Path) -> None:
    with (
        closing(open_store(folder / "state", config.engine.namespace)) as store,
        Folder(folder / "out", "jsonl", inputs=[]) as sink,
    ):
        runner.run([events], {}, config, sink, store, final=False)


def connect(server: Server) -> "closing[HTTPConnection]":
    return closing(HTTPConnection(server.url.removeprefix("http://")))


def ask(connection: HTTPConnection, path: str, body: bytes | None = None) -> None:
    headers = {"Content-Type": "application/x-ndjson"}
    connection.request("POST" if body else "GET", path, body, headers)
    answer = connection.getresponse()
    content = answer.read()
    assert answer.status == 200, content


def push_all(connection: HTTPConnection, bodies: list[bytes]) -> None:
    """Send one request at a time, and end once all is applied and committed."""
    for body in bodies[:-1]:
        ask(connection, "/v1/events", body)
    ask(connection, "/v1/events?wait=true", bodies[-1])


def compare_rates(students: int, days: int, folder: Path) -> None:
    events, config = write_campus(students, days, folder / "campus")
    lines = events.read_bytes().splitlines(keepends=True)
    bodies = [b"".join(lines[start : start + BATCH]) for start in range(0, len(lines), BATCH)]
    run = timed(partial(run_file, events, config, folder))
    with serving(config, folder / "served", port=0) as server, connect(server) as connection:
        http = timed(partial(push_all, connection, bodies))
    print(f"{len(lines):,} events of {students:,} students, in batches of {BATCH:,}")
    for clock, run_s, http_s in zip(("wall", "CPU"), run, http, strict=True):
        print(
            f"  per {clock} second: run {len(lines) / run_s:,.0f}, "
            f"HTTP {len(lines) / http_s:,.0f}, ratio {run_s / http_s:.2f}"
        )


def lookup_cpu_ms(students: int, days: int, folder: Path) -> float:
    events, config = write_campus(students, days, folder / "campus")
    run_file(events, config, folder)
    users = pl.read_ndjson(events, schema={"user": pl.String})["user"].sample(LOOKUPS, seed=0)
    paths = [f"/v1/users/{user}" for user in users]
    with serving(config, folder / "state", port=0) as server, connect(server) as connection:
        return 1000 * statistics.median(timed(partial(ask, connection, p))[1] for p in paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=10_000)
    parser.add_argument("--days", type=int, default=21)
    parser.add_argument("--many", type=int, default=100_000, help="users for lookups; 0 for none")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_file(*write_campus(100, 10, folder / "warm-up"), folder)  # Loads the kernels.
        compare_rates(arguments.students, arguments.days, folder / "rates")
        if arguments.many:
            few, many = (lookup_cpu_ms(n, 3, folder / str(n)) for n in (1000, arguments.many))
            print(
                f"A lookup, in median CPU ms: {few:.1f} among 1,000 users, "
                f"{many:.1f} among {arguments.many:,}, ratio {many / few:.2f}"
            )


if __name__ == "__main__":
    main()
