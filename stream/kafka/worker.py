"""The Faust worker: a router, and whichever reader slots the group hands to it."""

import asyncio
import logging
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import faust

from state.errors import SettingsError, UnavailableError
from state.store import Store
from state.tables import Reach
from stream.config import Config
from stream.duty import Duty, Health
from stream.engine.reader import Reader
from stream.kafka import security
from stream.kafka.cluster import Cluster, Partition
from stream.kafka.router import Router, Start
from stream.kafka.slot import Slot

log = logging.getLogger(__name__)

Watch = Callable[[Mapping[str, Health]], None]

_LONGEST_REBALANCE_S = 300
_LAST_CHECKPOINT_S = 20
_LEAVING_S = 5
_NEVER_S = 100 * 365 * 24 * 3600


def run_worker(
    config: Config,
    cluster: Cluster,
    store: Store,
    *,
    roles: Collection[str],
    topics: Sequence[str],
    start: Start,
    watch: Watch = lambda _: None,
) -> None:
    """Work until SIGTERM or SIGINT. `topics` default to the deployment's own events topic.

    `watch` is told the health of each duty, several times a second.
    """
    for name in config.readers:  # Bad settings are found before anything is created or routed.
        Reader(name, config, store, Reach(documents_only=True))
    cluster.topics([topic for topic in topics if topic != cluster.name("events")])
    cluster.create_own_topics()
    cluster.check_journal()

    *live, daily = config.readers
    (live_slots,) = cluster.topics([cluster.name("slots-live")])
    if live_slots.partitions != len(live):
        raise SettingsError(
            f"live_readers: {live_slots.name} was made for {live_slots.partitions}; "
            "restore that setting, or start again in a new namespace"
        )
    slots = {(live_slots.name, n): name for n, name in enumerate(live) if "live" in roles}
    slots |= {(cluster.name("slots-daily"), 0): daily} if "daily" in roles else {}

    def new_duty(name: str) -> Duty:
        if name == "router":
            return Router(
                config, cluster, [*dict.fromkeys(topics or [cluster.name("events")])], start
            )
        return Slot(name, config, cluster, store)

    duties = _Duties({"router"} & set(roles), slots, new_duty)
    with tempfile.TemporaryDirectory(prefix="habitus-") as scratch:
        asyncio.run(_work(cluster, duties, watch, scratch))


class _Duties:
    """Keeps a thread running for each `standing` duty and each of the `slots` that is held."""

    def __init__(
        self, standing: set[str], slots: Mapping[Partition, str], new_duty: Callable[[str], Duty]
    ) -> None:
        self.slots = slots
        self._standing, self._new_duty = standing, new_duty
        self._wanted = standing
        self._running: dict[str, Duty] = {}
        self._unsettled_since_s = time.monotonic() if slots else None

    async def revoked(self, *signal: Any, **_: Any) -> None:
        # Every rebalance revokes every slot, and most come straight back. So readers keep their
        # hot state and carry on; if a slot has moved, the fenced commit keeps that harmless.
        self._unsettled_since_s = self._unsettled_since_s or time.monotonic()

    async def assigned(self, *signal: Any, **_: Any) -> None:
        _app, partitions = signal
        held = {self.slots[partition] for partition in partitions if partition in self.slots}
        self._wanted, self._unsettled_since_s = self._standing | held, None
        log.info("Holding slots: %s", ", ".join(sorted(held)) or "none")

    def supervise(self) -> None:
        """Start and stop duties, and raise what any has failed with."""
        for name, duty in list(self._running.items()):
            ended = not duty.is_alive()
            if duty.failure:
                raise duty.failure
            if ended:
                del self._running[name]
            elif name not in self._wanted:
                duty.stop.set()
        for name in self._wanted - self._running.keys():
            self._running[name] = self._new_duty(name)
            self._running[name].start()
        since_s = self._unsettled_since_s
        if since_s and time.monotonic() - since_s > _LONGEST_REBALANCE_S:
            raise UnavailableError(f"could not join the workers' group in {_LONGEST_REBALANCE_S} s")

    def health(self) -> dict[str, Health]:
        """Membership of the workers' group counts as a duty, in trouble while it is unsettled."""
        group = {"group": Health(time.monotonic(), trouble_since_s=self._unsettled_since_s)}
        running = {name: duty.health() for name, duty in self._running.items()}
        return running | group if self.slots else running

    def stop(self) -> None:
        for duty in self._running.values():
            duty.stop.set()
        deadline_s = time.monotonic() + _LAST_CHECKPOINT_S
        for duty in self._running.values():
            duty.join(deadline_s - time.monotonic())


async def _work(cluster: Cluster, duties: _Duties, watch: Watch, scratch: str) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    app = _app(cluster, duties, scratch)
    running = asyncio.ensure_future(app.start() if duties.slots else asyncio.sleep(0))
    try:
        while not stopping.is_set():
            duties.supervise()
            watch(duties.health())
            if crash := duties.slots and _crash(app, running):
                raise UnavailableError(f"lost the workers' group at {cluster.address}: {crash!r}")
            await asyncio.sleep(0.1)
    finally:
        # The last checkpoints come first, so that the slots' next owners start from them.
        await asyncio.to_thread(duties.stop)
        if duties.slots:
            # With no broker to say goodbye to, Faust's consumer thread dies with a traceback.
            threading.excepthook = lambda _: log.warning("Could not leave the workers' group")
            await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=_LEAVING_S)
    log.info("Stopped")


def _crash(app: faust.App, running: asyncio.Future[None]) -> BaseException | None:
    """Return what has ended the membership, if anything has."""
    # After an error, aiokafka stops its heartbeats until a poll collects it. Faust's never does.
    member: Any = app.consumer
    coordinator = getattr(member._thread._consumer, "_coordinator", None)
    uncollected = getattr(coordinator, "_pending_exception", None)
    return app.crash_reason or (running.exception() if running.done() else None) or uncollected


def _app(cluster: Cluster, duties: _Duties, scratch: str) -> faust.App:
    """Make a member of the group that shares out the slot topics: one partition, one reader."""
    session_s = cluster.session_timeout_ms / 1000
    app = faust.App(
        cluster.name("workers"),
        broker=[f"kafka://{server}" for server in cluster.servers],
        env={},  # Variables such as BROKER_URL and APP_VERSION would override these settings.
        datadir=scratch,  # It makes folders even with no tables, by default in the current one.
        broker_credentials=security.for_faust(cluster.security),
        broker_session_timeout=session_s,
        broker_heartbeat_interval=session_s / 10,
        # A member with no slot never polls. Past this time it would leave the group for good.
        broker_max_poll_interval=_NEVER_S,
        # A broker that has just started may not list the slot topics. They then go to nobody, until
        # the group's leader next asks for them.
        consumer_metadata_max_age_ms=cluster.session_timeout_ms,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,
        web_enabled=False,
    )

    async def hold(slots: Any) -> None:
        async for _ in slots:  # Nothing is ever sent: the agent is there for its subscription.
            pass

    app.agent(app.topic(*{topic for topic, _ in duties.slots}, value_serializer="raw"))(hold)
    app.on_partitions_revoked.connect(duties.revoked)
    app.on_partitions_assigned.connect(duties.assigned)
    return app
