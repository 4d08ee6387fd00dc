"""The `habitus` command, with a trap at each step of a commit: `python -m tests.faults.traps`.

A test sets a trap by making a file in the working folder, named after an action and a step, such
as `kill.stored`. The first process to reach that step with new events takes the file. `kill` is
kill -9; `hold` stops the thread for as long as the file `held` exists.
"""

import os
import signal
import threading
import time
from functools import wraps
from pathlib import Path

ROUTER_STEPS = ("fetched", "journalled", "routed")
READER_STEPS = ("published", "flushed", "copied", "uploaded", "stored")


def reach(step):
    for action in ("kill", "hold"):
        try:
            Path(f"{action}.{step}").rename("held" if action == "hold" else "sprung")
        except FileNotFoundError:
            continue
        if action == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        while Path("held").exists():
            time.sleep(0.05)


def around(owner, name):
    """Replace a method by a function that takes the original as its first argument."""
    original = getattr(owner, name)

    def replace(function):
        setattr(owner, name, wraps(original)(lambda *a, **k: function(original, *a, **k)))

    return replace


def trap_routers():
    from stream import journal
    from stream.kafka.publisher import Publisher
    from stream.kafka.sources import Sources

    uncommitted = threading.Event()

    @around(Publisher, "journal")
    def _(original, self, message):
        if has_events := journal.decode(message).events:
            reach("fetched")
        original(self, message)
        if has_events:
            uncommitted.set()
            reach("journalled")

    @around(Sources, "commit")
    def _(original, self):
        original(self)
        if uncommitted.is_set():
            uncommitted.clear()
            reach("routed")


def trap_readers():
    from state import redis_store
    from state.embedded import EmbeddedStore
    from stream.engine.reader import Reader

    changed, news, writing = set(), set(), threading.local()

    @around(Reader, "apply")
    def _(original, self, records):
        if has_events := any(record.events for record in records):
            changed.add(self.name)
            reach(f"{self.name}-reading")
        yield from original(self, records)
        if has_events:
            reach("published")

    @around(Reader, "checkpoint")
    def _(original, self):
        if self.name not in changed:
            return original(self)
        changed.remove(self.name)
        reach("flushed")
        commit = original(self)
        news.add(commit.id)
        reach("copied")
        return commit

    def commit(original, self, *commits):
        writing.news = commits[0].id in news
        if Path("kill.uploaded").exists():
            redis_store.STAGE_FROM_BYTES = 0
        original(self, *commits)
        if writing.news:
            reach("stored")

    around(redis_store.RedisStore, "commit")(commit)
    around(EmbeddedStore, "commit")(commit)

    @around(redis_store.redis.commands.core.Script, "__call__")
    def _(original, *arguments):
        if writing.news:
            reach("uploaded")
        return original(*arguments)


def hurry_held_workers():
    """Spare the tests most of the wait for a thread that will not end."""
    from stream.kafka import worker

    @around(worker._Duties, "stop")
    def _(original, self):
        if Path("held").exists():
            worker._LAST_CHECKPOINT_S = 2
        original(self)


def age_members():
    """Have each member of the workers' group go a year without a poll, as one on standby does."""
    from aiokafka.consumer.subscription_state import SubscriptionState

    SubscriptionState.fetcher_idle_time = 365 * 24 * 3600


if __name__ == "__main__":
    from habitus.cli import main

    trap_routers()
    trap_readers()
    hurry_held_workers()
    age_members()
    main()
