"""The Faust worker: a router, and whichever reader slots the group hands to it."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

import faust

from operators.base import ReaderName
from state.errors import UnavailableError
from state.store import Store
from stream.config import Config
from stream.engine.reader import READERS, Reader
from stream.kafka.cluster import Cluster
from stream.kafka.duty import Duty
from stream.kafka.router import SESSION_TIMEOUT_S, Router, Start
from stream.kafka.slot import Slot

log = logging.getLogger(__name__)

_LONGEST_REBALANCE_S = 300
_LEAVING_S = 10


def run_worker(
    config: Config, cluster: Cluster, store: Store, topics: Sequence[str], start: Start
) -> None:
    """Work until SIGTERM or SIGINT. `topics` default to the deployment's own events topic."""
    for name in READERS:
        Reader(name, config)  # Finds bad settings before anything is created.
    cluster.topics([topic for topic in topics if topic != cluster.name("events")])
    cluster.create_own_topics()
    router = Router(config, cluster, [*dict.fromkeys(topics)] or [cluster.name("events")], start)
    asyncio.run(_work(cluster, router, lambda name: Slot(name, config, cluster, store)))


class _Duties:
    """Keeps a thread running for the router and for each slot that this worker holds."""

    def __init__(self, router: Router, new_slot: Callable[[ReaderName], Duty]) -> None:
        self._router, self._new_slot = router, new_slot
        self._slots: dict[ReaderName, Duty] = {}
        self._held: set[ReaderName] = set()
        self._unsettled_since_s: float | None = time.monotonic()
        router.start()

    async def revoked(self, *signal: Any, **_: Any) -> None:
        # Every rebalance revokes every slot, and most come straight back. So readers keep their
        # hot state and carry on; if a slot has moved, the fenced commit keeps that harmless.
        self._unsettled_since_s = self._unsettled_since_s or time.monotonic()

    async def assigned(self, *signal: Any, **_: Any) -> None:
        _app, partitions = signal
        numbers = {partition.partition for partition in partitions}
        self._held = {name for number, name in enumerate(READERS) if number in numbers}
        self._unsettled_since_s = None
        log.info("Holding slots: %s", ", ".join(sorted(self._held)) or "none")

    def supervise(self) -> None:
        """Start and stop slots, and raise what any duty has failed with."""
        for duty in (self._router, *self._slots.values()):
            if duty.failure:
                raise duty.failure
        since_s = self._unsettled_since_s
        if since_s and time.monotonic() - since_s > _LONGEST_REBALANCE_S:
            raise UnavailableError(f"could not join the workers' group in {_LONGEST_REBALANCE_S} s")

        for name, slot in list(self._slots.items()):
            if name not in self._held:
                slot.stop.set()
            if not slot.is_alive() and not slot.failure:
                del self._slots[name]
        for name in self._held - self._slots.keys():
            self._slots[name] = self._new_slot(name)
            self._slots[name].start()

    def stop(self) -> None:
        duties = [self._router, *self._slots.values()]
        for duty in duties:
            duty.stop.set()
        for duty in duties:
            duty.join()


async def _work(cluster: Cluster, router: Router, new_slot: Callable[[ReaderName], Duty]) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    duties = _Duties(router, new_slot)
    app = _app(cluster, duties)
    running = asyncio.ensure_future(app.start())
    try:
        while not stopping.is_set():
            duties.supervise()
            if crash := app.crash_reason or (running.done() and running.exception()):
                raise UnavailableError(f"lost the workers' group at {cluster.address}: {crash!r}")
            await asyncio.sleep(0.1)
    finally:
        # The last checkpoints come first, so that the slots' next owners start from them.
        await asyncio.to_thread(duties.stop)
        await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=_LEAVING_S)
    log.info("Stopped")


def _app(cluster: Cluster, duties: _Duties) -> faust.App:
    """Make a member of the group that shares out the slots topic: one partition, one reader."""
    app = faust.App(
        cluster.name("workers"),
        broker=[f"kafka://{server}" for server in cluster.address.split(",")],
        broker_session_timeout=SESSION_TIMEOUT_S,
        broker_heartbeat_interval=1,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,
        web_enabled=False,
    )

    async def hold(slots: Any) -> None:
        async for _ in slots:  # Nothing is ever sent: the agent is there for its subscription.
            pass

    app.agent(app.topic(cluster.name("slots"), value_serializer="raw"))(hold)
    app.on_partitions_revoked.connect(duties.revoked)
    app.on_partitions_assigned.connect(duties.assigned)
    return app
