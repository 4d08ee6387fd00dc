"""Seeded faults, one after another, on a deployment that is being fed."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial

from tests.faults.deployment import FEEDING, Deployment, wait_for
from tests.faults.redis_setups import BadLink, Replicated
from tests.faults.results import assert_same, top_1
from tests.faults.traps import READER_STEPS, ROUTER_STEPS

STEPS = (*ROUTER_STEPS, *READER_STEPS)
ANYWHERE = (*(f"kill when {step}" for step in STEPS), "kill", "freeze", "scale", "restart Kafka")
FAULTS = {
    BadLink: (*ANYWHERE, "restart Redis", "drop reply"),
    Replicated: (*ANYWHERE, "fail over"),
}
"""The faults that can strike a deployment, by its kind of Redis."""
_BURST = 25
_FED_TWICE = ("freeze", "scale", "restart Redis")


def weather(folder, kafka, feed, setup, faults, *, seed, live_readers, say=print):
    """Feed a new deployment through the faults, and check it against the clean run.

    Return the faults, counted, and by how many points next-action accuracy differs.
    """
    with ExitStack() as stack:
        redis = stack.enter_context(setup(folder / "redis"))
        deployment = Deployment(
            folder, kafka, redis.url, feed.settings, partitions=4, live_readers=live_readers
        )
        stack.enter_context(deployment)
        feeds = sum(1 + (fault in _FED_TWICE) for fault in faults)
        storm = Storm(deployment, kafka, redis, feed.lines, feeds, random.Random(seed))
        for fault in faults:
            started_s = time.monotonic()
            storm.strike(fault)
            say(f"seed {seed}: {fault} ({time.monotonic() - started_s:.0f} s)")
        deployment.produce(feed.lines[deployment.sent :], burst=_BURST)
        found = deployment.results(feed)
        assert_same(found, feed.clean)
    assert found.records["next-action"].keys() == feed.clean.records["next-action"].keys()
    points = 100 * (top_1(found) - top_1(feed.clean))
    say(f"seed {seed}: next-action accuracy differs by {points:+.2f} points")
    assert abs(points) <= 0.5, f"next-action accuracy differs by {points:.2f} points"
    return Counter(faults), points


class Storm:
    """Each fault strikes while new events are on their way, and most before the last has healed."""

    def __init__(self, deployment, kafka, redis, lines, feeds, draws):
        self._deployment, self._kafka, self._redis, self._draws = deployment, kafka, redis, draws
        self._lines, self._share = lines, len(lines) // (feeds + 2)
        self._strikes = {
            **{f"kill when {step}": partial(self._kill_when, step) for step in STEPS},
            "kill": self._kill,
            "freeze": self._freeze,
            "scale": self._scale,
            "restart Kafka": self._restart_kafka,
            "restart Redis": self._restart_redis,
            "drop reply": self._drop_reply,
            "fail over": self._fail_over,
        }
        deployment.start()
        deployment.settle()
        self._feed()
        deployment.catch_up()

    def strike(self, fault):
        self._strikes[fault]()

    def _feed(self):
        sent = self._deployment.sent
        self._deployment.produce(self._lines[sent : sent + self._share], burst=_BURST)

    def _feed_until_some_moment(self):
        self._deployment.wait(self._deployment.owner, "a worker to be at work")
        self._feed()
        time.sleep(self._draws.random() ** 2)

    def _kill_when(self, step):
        deployment = self._deployment
        deployment.set_trap("kill", step)
        self._feed()
        (dead, *_) = wait_for(lambda: [w for w in deployment.workers if w.poll()], f"kill.{step}")
        assert deployment.ended(dead) == -signal.SIGKILL
        deployment.start()

    def _kill(self):
        self._feed_until_some_moment()
        self._deployment.stop(self._draws.choice(self._deployment.workers), signal.SIGKILL)
        self._deployment.start()

    def _freeze(self):
        """Stop a slot's owner until another worker has taken over, which takes a session."""
        deployment = self._deployment
        self._feed_until_some_moment()
        frozen = deployment.wait(deployment.owner, "an owner")
        frozen.send_signal(signal.SIGSTOP)
        if len(deployment.workers) == 1:
            deployment.start()
        self._feed()
        deployment.wait(lambda: deployment.owner() not in (None, frozen), "another owner")
        deployment.catch_up()
        frozen.send_signal(signal.SIGCONT)

    def _scale(self):
        """Go to three workers, and back to one."""
        deployment = self._deployment
        while len(deployment.workers) < 3:
            deployment.start()
        self._feed()
        deployment.settle()
        self._feed()
        for worker in self._draws.sample(deployment.workers, 2):
            deployment.stop(worker)

    def _restart_kafka(self):
        self._feed_until_some_moment()
        how = self._draws.choice([signal.SIGKILL, signal.SIGTERM])
        with FEEDING:
            self._kafka.stop(how)
            self._kafka.start()

    def _restart_redis(self):
        self._feed_until_some_moment()
        self._redis.server.stop(signal.SIGKILL)
        self._feed_while_down()
        self._redis.server.start()

    def _feed_while_down(self):
        self._feed()
        time.sleep(1 + self._draws.random())

    def _drop_reply(self):
        self._feed_until_some_moment()
        self._redis.dropping.set()
        self._deployment.wait(lambda: not self._redis.dropping.is_set(), "a reply to drop")

    def _fail_over(self):
        def commit_more():
            self._feed()
            self._deployment.catch_up()

        self._redis.fail_over(commit_more)
