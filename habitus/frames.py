"""Reading small tables that are no input of the engine, such as answers or a run's records."""

from collections.abc import Callable
from functools import partial

import polars as pl

from state.errors import InputError
from stream.files.sources import Source

_READERS: dict[str, Callable[[bytes], pl.DataFrame]] = {
    ".csv": partial(pl.read_csv, infer_schema=False),  # As text, so that the id 007 survives.
    ".jsonl": partial(pl.read_ndjson, infer_schema_length=None),
    ".parquet": pl.read_parquet,
}


def read_whole(source: Source, *endings: str) -> pl.DataFrame:
    """Read a file whose name has one of `endings`. An empty one gives a frame with no columns."""
    if isinstance(source, pl.DataFrame):
        return source
    if (ending := source.suffix.lower()) not in endings:
        raise InputError(f"cannot read {source}: expected a name ending in {', '.join(endings)}")
    try:
        content = source.read_bytes()
        return _READERS[ending](content) if content else pl.DataFrame()
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read {source}: {str(error).splitlines()[0]}") from error
