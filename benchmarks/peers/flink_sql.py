"""Daily features in Flink SQL, on a local cluster. No Python runs for any event.

State is on the heap, which is Flink's faster backend, with checkpoints on disk. The event types are
known beforehand, so one window aggregation does it all. A window buffers its input by itself:
the mini-batch settings are for unbounded aggregations.
"""

import os
import sys
from pathlib import Path

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

from benchmarks.peers.job import COMMIT_EVERY_S, Job

_HOSTS = (
    "jobmanager.bind-host",
    "jobmanager.rpc.address",
    "rest.address",
    "rest.bind-address",
    "taskmanager.bind-host",
    "taskmanager.host",
)


def main(job: Job) -> None:
    settings = dict.fromkeys(_HOSTS, "127.0.0.1") | {
        "pipeline.jars": ";".join(jar.as_uri() for jar in Path(sys.prefix).glob("*.jar")),
        "pipeline.object-reuse": "true",
        "pipeline.auto-watermark-interval": "50 ms",
        "parallelism.default": "1",
        "table.local-time-zone": job.timezone,
        "state.backend.type": "hashmap",
        "execution.checkpointing.interval": f"{COMMIT_EVERY_S} s",
        "execution.checkpointing.dir": Path("checkpoints").resolve().as_uri(),
        "io.tmp.dirs": str(Path.cwd()),
        "restart-strategy.type": "none",
    }
    configuration = Configuration()
    for key, value in settings.items():
        configuration.set_string(key, value)
    # PyFlink would otherwise serve Python functions, of which there are none, on every interface.
    os.environ["_python_worker_execution_mode"] = "process"  # noqa: SIM112
    tables = TableEnvironment.create(
        EnvironmentSettings.new_instance().with_configuration(configuration).build()
    )
    kafka = f"'connector' = 'kafka', 'properties.bootstrap.servers' = '{job.address}'"
    # Windows are on local time: on the zoned column, daily windows left out some records.
    tables.execute_sql(f"""
        CREATE TABLE events (
            `user` STRING, ts TIMESTAMP_LTZ(3), `type` STRING, `value` DOUBLE,
            local_ts AS CAST(ts AS TIMESTAMP(3)),
            WATERMARK FOR local_ts AS local_ts - INTERVAL '10' MINUTE
        ) WITH (
            {kafka}, 'topic' = '{job.topic("events")}',
            'properties.group.id' = '{job.topic("flink")}', 'scan.startup.mode' = 'earliest-offset',
            'properties.max.poll.records' = '10000', 'properties.enable.metrics.push' = 'false',
            'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601'
        )""")
    fields = ", ".join(f"`{kind}` ARRAY<DOUBLE>" for kind in job.types)
    tables.execute_sql(f"""
        CREATE TABLE features (`user` STRING, `day` DATE, behaviors ROW<{fields}>) WITH (
            {kafka}, 'topic' = '{job.topic("features")}', 'properties.linger.ms' = '20',
            'properties.batch.size' = '500000', 'properties.enable.metrics.push' = 'false',
            'key.format' = 'raw', 'key.fields' = 'user', 'value.format' = 'json'
        )""")
    vectors = ", ".join(
        f"ARRAY[CAST(COUNT(*) FILTER (WHERE `type` = '{kind}') AS DOUBLE), "
        f"COALESCE(SUM(`value`) FILTER (WHERE `type` = '{kind}'), 0)]"
        for kind in job.types
    )
    tables.execute_sql(f"""
        INSERT INTO features
        SELECT `user`, CAST(window_start AS DATE), ROW({vectors})
        FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(local_ts), INTERVAL '1' DAY))
        GROUP BY `user`, window_start, window_end""").wait()


if __name__ == "__main__":
    main(Job.from_arguments())
