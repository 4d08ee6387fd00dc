"""Daily features alone, as a plain Faust agent with a `Table`.

Arguments: a bootstrap address, a topic with one partition, and its number of events. Prints the
events per wall second and per CPU second, from the first event to the last.
"""

import asyncio
import os
import sys
import time
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import faust

ZONE = ZoneInfo("Asia/Shanghai")


async def main(address: str, topic: str, events: int) -> None:
    app = faust.App(
        f"{topic}-faust", broker=f"kafka://{address}", topic_partitions=1, web_enabled=False
    )
    vectors = app.Table("vectors", default=dict, partitions=1)

    async def count(stream: Any) -> None:
        async for number, event in stream.enumerate(1):
            if number == 1:
                wall_s, cpu_s = time.perf_counter(), time.process_time()
            key = f"{event['user']}/{datetime.fromisoformat(event['ts']).astimezone(ZONE).date()}"
            vector = vectors[key]
            times, total = vector.get(event["type"], (0, 0.0))
            vector[event["type"]] = times + 1, total + (event["value"] or 0.0)
            vectors[key] = vector
            if number == events:
                await app.producer.flush()
                wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
                print(events / wall_s, events / cpu_s, flush=True)
                os._exit(0)

    app.agent(app.topic(topic))(count)
    await app.start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
