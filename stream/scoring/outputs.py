"""Where score records go, besides the store."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import polars as pl

from stream.files.outputs import Format

if TYPE_CHECKING:
    from stream.kafka.cluster import Cluster


def write_scores(records: pl.DataFrame, out: Path, format: Format) -> None:
    """Replace the folder's scores file in one step."""
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".scores-", dir=out) as scratch:
        draft = Path(scratch, f"scores.{format}")
        (records.write_ndjson if format == "jsonl" else records.write_parquet)(draft)
        draft.replace(out / draft.name)


def publish_scores(records: pl.DataFrame, cluster: "Cluster") -> None:
    """Return once the broker has every record."""
    from stream.kafka.publisher import Publisher  # Slow to import.

    cluster.create_own_topics()
    with closing(Publisher(cluster)) as publisher:
        publisher.publish(cluster.name("scores"), records, records["user"])
