"""Memory as people come and go."""

import time
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.bench import Bench
from benchmarks.figures import Report
from benchmarks.processes import HABITUS, Meter, Process, timed
from benchmarks.topics import Topics
from state.arrays import Array
from state.connect import open_store
from stream.engine.reader import Reader
from stream.engine.stored import stored_config, stored_position
from stream.status import read_status
from tools.services import Redis

_START_S = 1_262_304_000  # 2010.
_DAY_S = 86_400
_YEARS, _STAY_DAYS = 8, 100


def _write_events(path: Path, users: Array, days: Array) -> Path:
    random = np.random.default_rng(len(users))
    events = {
        "user": users,
        "ts": _START_S + days * _DAY_S + random.integers(_DAY_S, size=len(users)),
        "type": random.integers(8, size=len(users)),
        "object": random.integers(max(len(users) // 500, 20), size=len(users)),
    }
    pl.DataFrame(events).write_parquet(path)
    return path


def millions(bench: Bench, report: Report) -> None:
    """The memory of worker and Redis for an app with two million users, most of them seen once.

    They come over five days, and one in twenty comes every day. All operators run.
    """
    count, folder = bench.scaled(2_000_000), bench.folder()
    regulars = np.arange(count // 20)
    users = np.concatenate([np.arange(count), np.tile(regulars, 5)])
    days = np.concatenate([np.arange(count) % 5, np.repeat(np.arange(5), len(regulars))])
    events = _write_events(folder / "events.parquet", users, days)
    with Redis(bench.folder()) as redis, Topics(bench.kafka.address) as topics:
        variables = {
            "HABITUS_KAFKA": topics.address,
            "HABITUS_STATE": redis.url,
            "HABITUS_NAMESPACE": topics.namespace,
        }
        timed([*HABITUS, "send", events, "--final"], folder, variables)
        with (
            Process([*HABITUS, "worker"], folder, variables) as worker,
            closing(open_store(redis.url, topics.namespace)) as store,
        ):

            def closed() -> bool:
                if not stored_position(store, "daily").journal:
                    return False
                status = read_status(store)
                return status.input.applied == len(users) and status.open_day == "2010-01-06"

            meter = Meter([worker], redis.pid())
            meter.wait(closed, "the last day", every_s=0.1)
    report.at_most(f"GB for worker and Redis, {count:,} users", meter.peak_gb, must=8)


def years(bench: Bench, report: Report) -> None:
    """Memory and restart time over eight years of turnover, with the default settings.

    Two people join each day, and have an event a day for 100 days. Each year is one `habitus run`
    on the same Redis, after which the readers are loaded as a worker would load them.
    """
    joining, folder = max(round(2 * bench.size), 1), bench.folder()
    with Redis(bench.folder()) as redis, closing(open_store(redis.url, "habitus")) as store:
        for year in range(_YEARS):
            days = np.repeat(np.arange(365) + 365 * year, joining * _STAY_DAYS)
            users = days * joining + np.arange(len(days)) % (joining * _STAY_DAYS)
            events = _write_events(folder / "events.parquet", users, days)
            cost = timed(
                [*HABITUS, "run", events, "--out", f"{year}", "--state", redis.url], folder
            )
            config, loads_s = stored_config(store), []
            for _ in range(3):
                started_s = time.process_time()
                for name in config.readers:
                    Reader(name, config, store)
                loads_s.append(time.process_time() - started_s)
            report.add("MB of the process", f"year {year + 1}", cost.peak_gb * 1000)
            report.add("MB in Redis", f"year {year + 1}", store.size_bytes() / 1e6)
            report.add("CPU ms to load the state", f"year {year + 1}", min(loads_s) * 1000)
