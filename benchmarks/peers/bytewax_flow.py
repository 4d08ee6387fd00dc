"""Daily features and first-order next actions in Bytewax, from Kafka or from a file.

Recovery is on, with snapshots in SQLite. Steps take whole batches where they can, and JSON goes
through orjson. There is one worker, since more threads would share one interpreter lock.
"""

from datetime import timedelta
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import bytewax.operators as op
import orjson
from bytewax.connectors.files import FileSink, FileSource
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main

from benchmarks.peers.job import COMMIT_EVERY_S, Job, Json, new_user, output_of, step

_BATCH = 1_000
"""The fastest of 300, 1,000, 2,500 and 10,000."""


class User(op.StatefulBatchLogic):  # type: ignore[misc]
    def __init__(self, zone: ZoneInfo, snapshot: bytes | None) -> None:
        self._zone, self._state = zone, orjson.loads(snapshot) if snapshot else new_user()

    def on_batch(self, events: list[Json]) -> tuple[list[Json], bool]:
        records = [record for event in events for record in step(self._state, event, self._zone)]
        return records, self.RETAIN

    def snapshot(self) -> Any:
        return orjson.dumps(self._state)


def _records(job: Job, lines: Any, field: Any) -> Any:
    def parse(batch: list[Any]) -> list[tuple[str, Json]]:
        return [(event["user"], event) for event in map(orjson.loads, map(field, batch))]

    zone = ZoneInfo(job.timezone)
    events = op.flat_map_batch("parse", lines, parse)
    return op.stateful_batch("advance", events, lambda snapshot: User(zone, snapshot))


def _on_kafka(job: Job, flow: Dataflow) -> None:
    source = KafkaSource(
        [job.address],
        [job.topic("events")],
        add_config=job.consumer_settings,
        batch_size=_BATCH,
    )
    topics = {name: job.topic(name) for name in ("features", "next-action")}

    def encode(batch: list[tuple[str, Json]]) -> list[Any]:
        return [
            KafkaSinkMessage(user, orjson.dumps(record), topics[output_of(record)])
            for user, record in batch
        ]

    records = _records(job, op.input("read", flow, source), attrgetter("value"))
    sink = KafkaSink([job.address], None, add_config=job.producer_settings)
    op.output("publish", op.flat_map_batch("encode", records, encode), sink)


def _on_files(job: Job, flow: Dataflow) -> None:
    def encode(name: str, batch: list[tuple[str, Json]]) -> list[tuple[str, str]]:
        lines = [orjson.dumps(record) for _, record in batch if output_of(record) == name]
        return [(name, b"\n".join(lines).decode())] if lines else []

    records = _records(job, op.input("read", flow, FileSource(job.file, _BATCH)), str)
    for name in ("features", "next-action"):
        lines = op.flat_map_batch(f"encode-{name}", records, partial(encode, name))
        op.output(f"write-{name}", lines, FileSink(Path(f"{name}.jsonl")))


def main(job: Job) -> None:
    flow, recovery = Dataflow("habits"), Path("recovery")
    (_on_files if job.file else _on_kafka)(job, flow)
    recovery.mkdir()
    init_db_dir(recovery, 1)
    cli_main(
        flow,
        epoch_interval=timedelta(seconds=COMMIT_EVERY_S),
        recovery_config=RecoveryConfig(recovery),
    )


if __name__ == "__main__":
    main(Job.from_arguments())
