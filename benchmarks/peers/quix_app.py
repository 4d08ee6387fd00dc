"""Daily features and first-order next actions in Quix Streams.

State is in RocksDB with a changelog topic, delivery is at least once, and JSON goes through orjson.
One stateful step feeds both topics, since a branch would copy every record.
"""

from zoneinfo import ZoneInfo

from quixstreams import Application, State

from benchmarks.peers.job import COMMIT_EVERY_S, Job, Json, new_user, output_of, step


def main(job: Job) -> None:
    app = Application(
        broker_address=job.address,
        consumer_group=job.topic("quix"),
        auto_offset_reset="earliest",
        commit_interval=COMMIT_EVERY_S,
        consumer_extra_config=job.consumer_settings,
        producer_extra_config=job.producer_settings,
        loglevel="WARNING",
    )
    zone = ZoneInfo(job.timezone)
    outputs = {name: app.topic(job.topic(name)) for name in ("features", "next-action")}

    def advance(event: Json, state: State) -> list[Json]:
        user = state.get("user") or new_user()
        records = step(user, event, zone)
        state.set("user", user)
        return records

    records = app.dataframe(app.topic(job.topic("events"))).apply(
        advance, stateful=True, expand=True
    )
    records.to_topic(lambda record, *_: outputs[output_of(record)])
    app.run()


if __name__ == "__main__":
    main(Job.from_arguments())
