"""Workers on three brokers, which fail in turn: `python -m tests.faults.brokers`."""

import shutil
import signal
import tempfile
import time
from contextlib import ExitStack, closing
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

from confluent_kafka import ElectionType

from stream.kafka.cluster import partitions_of
from stream.kafka.wire.fetcher import Fetcher
from stream.kafka.wire.link import Link
from tests.faults.deployment import PATIENCE_S, Deployment, Feed
from tests.faults.results import assert_same
from tools import services

FAULTS = (*[signal.SIGKILL] * 3, *[signal.SIGSTOP] * 3, signal.SIGTERM)
"""They strike the brokers in turn, so that leaders and coordinators are among the struck."""


def start_brokers(folder, stack):
    """Start a controller and three brokers, whose topics get one copy unless they ask for more."""
    controller = services.Kafka(folder / "controller")
    quorum = f"controller.quorum.voters=9@{controller.address}"
    listeners = f"listeners=CONTROLLER://{controller.address}"
    own = ["process.roles=controller", "node.id=9", listeners, f"advertised.{listeners}"]
    controller.settings = [quorum, *own, "num.partitions=4", "auto.leader.rebalance.enable=false"]
    stack.enter_context(controller)
    brokers = [services.Kafka(folder / f"broker-{number}") for number in range(3)]
    for number, broker in enumerate(brokers):
        own = [f"node.id={number}", f"listeners=PLAINTEXT://{broker.address}"]
        broker.settings = [quorum, "process.roles=broker", *own]
        broker.settings += ["offsets.topic.replication.factor=3", "num.partitions=4"]
        stack.enter_context(broker)
    return brokers


def in_step(deployment):
    topics = deployment.admin.list_topics(timeout=PATIENCE_S).topics.values()
    return all(len(part.isrs) == 3 for topic in topics for part in topic.partitions.values())


class Follower:
    """A fetcher of the events that nothing restarts, as a router's other troubles would its own."""

    def __init__(self, deployment, link):
        self._deployment, self._link = deployment, link
        topics = deployment.cluster.topics([deployment.topic])
        self._fetcher, self._offsets = (
            Fetcher(link, topics),
            dict.fromkeys(partitions_of(topics), 0),
        )

    def catch_up(self):
        self._fetch_until(lambda: sum(self._offsets.values()) == self._deployment.sent)

    def check_it_finds_moved_leaders(self):
        """Brokers that are back take their partitions again, and those that lose them stay up."""
        admin, topic = self._deployment.admin, self._deployment.topic
        parts = admin.list_topics(topic, timeout=PATIENCE_S).topics[topic].partitions
        preferred = {number: part.replicas[0] for number, part in parts.items()}
        assert self._link.leaders(topic) != preferred
        admin.elect_leaders(ElectionType.PREFERRED).result(PATIENCE_S)
        self._fetch_until(lambda: self._link.leaders(topic) == preferred)

    def _fetch_until(self, done):
        deadline_s = time.monotonic() + 60
        while not done():
            assert time.monotonic() < deadline_s, "the fetcher is stuck"
            self._offsets |= {
                k: taken.end for k, taken in self._fetcher.fetch(self._offsets).items()
            }


def strike(deployment, follower, broker, how, lines):
    """With the broker away, take more input, and hand the readers to the worker that stood by."""
    deployment.wait(lambda: in_step(deployment), "three copies of everything")
    deployment.produce(lines[: len(lines) // 2], burst=25)
    follower.catch_up()
    broker.send(how)
    started_s = time.monotonic()
    deployment.produce(lines[len(lines) // 2 :])
    follower.catch_up()
    deployment.catch_up()
    print(f"{how.name} of {broker.folder.name}: caught up in {time.monotonic() - started_s:.0f} s")
    deployment.stop(deployment.wait(deployment.owner, "an owner"))
    deployment.settle()
    if how == signal.SIGSTOP:
        broker.send(signal.SIGCONT)
    else:
        broker.stop()
        broker.start()
    deployment.start()
    deployment.settle()


def main():
    folder = Path(tempfile.mkdtemp(prefix="habitus-brokers-"))
    print(f"Logs are in {folder}, which is kept if anything fails.", flush=True)
    feed = Feed.simulated(folder / "feed", students=60, days=21)
    with ExitStack() as stack:
        brokers = start_brokers(folder, stack)
        redis = stack.enter_context(services.Redis(folder / "redis"))
        kafka = SimpleNamespace(address=",".join(broker.address for broker in brokers))
        deployment = stack.enter_context(
            Deployment(folder, kafka, redis.url, feed.settings, partitions=None)
        )
        for _ in range(2):
            deployment.start()
        deployment.settle()
        follower = Follower(deployment, stack.enter_context(closing(Link(deployment.cluster))))
        share = -(-len(feed.lines) // len(FAULTS))
        for how, broker in zip(FAULTS, cycle(brokers)):
            strike(deployment, follower, broker, how, feed.lines[deployment.sent :][:share])
        deployment.wait(lambda: in_step(deployment), "three copies of everything")
        follower.check_it_finds_moved_leaders()
        assert_same(deployment.results(feed), feed.clean)
    print(f"{len(FAULTS)} failures of a broker made no difference to day-level results.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
