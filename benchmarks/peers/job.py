"""What the harness asks of a peer, and the per-event logic that the Python peers share."""

import gc
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

Json = dict[str, Any]
COMMIT_EVERY_S = 5
"""Five times the usual gap of Habitus, and the default of Quix Streams."""


@dataclass(frozen=True)
class Job:
    timezone: str
    address: str = ""
    namespace: str = ""
    file: str = ""
    """Read this in place of Kafka, and write files in the current folder."""
    types: Sequence[str] = ()
    prompt: bool = False
    """Tune for latency, and not for throughput."""

    @classmethod
    def from_arguments(cls) -> "Job":
        """Read the job, and have garbage collected as rarely as the `habitus` command does."""
        gc.set_threshold(100_000)
        return cls(**json.loads(sys.argv[1]))

    def topic(self, name: str) -> str:
        return f"{self.namespace}.{name}"

    @property
    def consumer_settings(self) -> Json:
        # By default, librdkafka stops fetching for a whole second whenever its queue is full.
        return {"fetch.queue.backoff.ms": 10}

    @property
    def producer_settings(self) -> Json:
        return {"enable.idempotence": True, "linger.ms": 1 if self.prompt else 100}


def new_user() -> Json:
    return {"day": None, "behaviors": {}, "last": None, "follows": {}}


def step(user: Json, event: Json, zone: ZoneInfo) -> list[Json]:
    """Update a user's state. Return the features of a day that this ends, and the next action."""
    records = []
    name, ts, kind = event["user"], event["ts"], event["type"]
    day = datetime.fromisoformat(ts).astimezone(zone).date().isoformat()
    if day != user["day"]:
        if user["day"]:
            records.append({"user": name, "day": user["day"], "behaviors": user["behaviors"]})
        user["day"], user["behaviors"] = day, {}
    vector = user["behaviors"].setdefault(kind, [0, 0.0])
    vector[0] += 1
    vector[1] += event.get("value") or 0.0

    if user["last"]:
        counts = user["follows"].setdefault(user["last"], {})
        counts[kind] = counts.get(kind, 0) + 1
    user["last"] = kind
    counts = user["follows"].get(kind) or {kind: 1}
    actions, total = sorted(counts, key=counts.__getitem__, reverse=True)[:5], sum(counts.values())
    p = [counts[action] / total for action in actions]
    records.append({"user": name, "ts": ts, "after": kind, "actions": actions, "p": p})
    return records


def output_of(record: Json) -> str:
    return "features" if "day" in record else "next-action"
