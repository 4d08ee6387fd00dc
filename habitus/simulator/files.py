"""Writers that stream days of events to one file, without holding them all."""

from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

_ISO_8601_UTC = "%Y-%m-%dT%H:%M:%SZ"


def _write_jsonl(days: Iterable[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for events in days:
            events.with_columns(pl.col("ts").dt.strftime(_ISO_8601_UTC)).write_ndjson(file)


def _write_csv(days: Iterable[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for number, events in enumerate(days):
            events.write_csv(file, include_header=number == 0, datetime_format=_ISO_8601_UTC)


def _write_parquet(days: Iterable[pl.DataFrame], path: Path) -> None:
    # Polars cannot append to a Parquet file, but it can stream many into one. The parts lie
    # beside the result because the system's temporary folder is often held in memory.
    with TemporaryDirectory(dir=path.parent, prefix=".events-") as scratch:
        parts = []
        for number, events in enumerate(days):
            parts.append(Path(scratch, f"{number}.parquet"))
            events.write_parquet(parts[-1], compression="lz4")
        pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(path)


EVENT_WRITERS: dict[str, Callable[[Iterable[pl.DataFrame], Path], None]] = {
    "jsonl": _write_jsonl,
    "csv": _write_csv,
    "parquet": _write_parquet,
}
