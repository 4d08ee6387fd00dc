"""Habitus and its peers, running on a set of topics."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from json import dumps
from pathlib import Path

from benchmarks.figures import BenchmarkError
from benchmarks.peers.install import FLINK, Peer
from benchmarks.processes import HABITUS, Meter, Process
from benchmarks.topics import Topics
from benchmarks.workload import Due, Workload
from habitus.simulator.calendar import TIMEZONE
from operators.registry import MODELS
from state.connect import open_store
from state.tables import Reach
from stream.config import load_config
from stream.engine.reader import Reader
from tools.services import Redis

PLAIN_SETTINGS = f'timezone = "{TIMEZONE}"\n[friendship]\ntypes = ["library_gate", "canteen"]\n'
"""Each event type is a behaviour with a count and a sum, which is what the peers compute."""
_REBALANCE_S = 5


@dataclass(frozen=True)
class Habitus:
    name: str
    operators: tuple[str, ...] = tuple(MODELS)
    settings: str = PLAIN_SETTINGS
    workers: tuple[tuple[str, ...], ...] = ((),)
    """The options of each worker."""
    live_readers: int = 1
    partitions: int = 1

    def write_settings(self, folder: Path, namespace: str = "habitus") -> Path:
        # The timeouts outlast the pauses in which the harness lays down a backlog.
        path = folder / "habitus.toml"
        path.write_text(
            f'namespace = "{namespace}"\noperators = {dumps(self.operators)}\n'
            f'live_readers = {self.live_readers}\nsession_timeout = "30s"\nidle_after = "1h"\n'
            f"{self.settings}"
        )
        return path


Engine = Habitus | Peer
SAME_WORK = Habitus("Habitus", ("features", "sequence"))
ALL_OPERATORS = Habitus("Habitus, all operators")


class Running(ExitStack):
    """An engine with empty state. Habitus gets a Redis of its own, which is metered with it.

    With `prompt`, a peer is tuned for latency and not for throughput. Habitus has one tuning.
    """

    def __init__(
        self, engine: Engine, work: Workload, address: str, folder: Path, *, prompt: bool = False
    ) -> None:
        super().__init__()
        self.engine, self.folder = engine, folder
        self._by_watermark = isinstance(engine, Habitus) or engine == FLINK
        self._predicts = "sequence" in engine.operators
        self._redis_pid: int | None = None
        try:
            self.topics = self.enter_context(Topics(address, engine.partitions))
            if isinstance(engine, Habitus):
                self._commands = self._prepare_workers(engine)
            else:
                where = {"address": address, "namespace": self.topics.namespace}
                how = {"timezone": TIMEZONE, "types": work.types, "prompt": prompt}
                self._commands = [engine.command(where | how)]
            self.start()
            if isinstance(engine, Habitus) and engine.workers.count(()) > 1:
                self._await_shared_slots()
        except BaseException:
            self.close()
            raise

    def _prepare_workers(self, engine: Habitus) -> list[list[str]]:
        redis = self.enter_context(Redis(self.folder / "redis"))
        self.state = redis.url
        self._config = load_config(engine.write_settings(self.folder, self.topics.namespace))
        self._store = self.enter_context(closing(open_store(redis.url, self.topics.namespace)))
        self._redis_pid = redis.pid()
        worker = [*HABITUS, "worker", "--kafka", self.topics.address, "--state", redis.url]
        return [[*worker, *options] for options in engine.workers]

    def start(self) -> None:
        self.processes = [self.enter_context(Process(c, self.folder)) for c in self._commands]
        self.meter = Meter(self.processes, self._redis_pid)

    def stop(self) -> None:
        for process in self.processes:
            process.send(signal.SIGTERM)
            process.finish()

    def _await_shared_slots(self) -> None:
        self.meter.wait(
            lambda: all("Holding slots" in process.printed() for process in self.processes),
            "the workers to join their group",
            every_s=0.2,
        )
        time.sleep(_REBALANCE_S)

    @contextmanager
    def paused(self) -> Iterator[None]:
        for process in self.processes:
            process.send(signal.SIGSTOP)
        yield
        for process in self.processes:
            process.send(signal.SIGCONT)

    def outputs(self, due: Due) -> dict[str, int]:
        return {
            "next-action": due.events if self._predicts else 0,
            "features": due.features_by_watermark if self._by_watermark else due.features_by_user,
        }

    def await_output(self, topic: str, count: int) -> None:
        what = f"{count:,} {topic} records from {self.engine.name}"
        self.meter.wait(lambda: self.topics.count(topic) >= count, what)

    def await_outputs(self, due: Due) -> None:
        for topic, count in self.outputs(due).items():
            self.await_output(topic, count)

    def await_stored(self, due: Due) -> None:
        """Wait for the commits of Habitus. Peers are not charged for their last one."""
        if isinstance(self.engine, Habitus):
            *live, daily = self._config.readers
            self.meter.wait(
                lambda: min(self.stored(daily), sum(map(self.stored, live))) >= due.events,
                "the last commits",
                every_s=0.1,
            )

    def stored(self, reader: str) -> int:
        """Count the events in a reader's last commit."""
        loaded = Reader(reader, self._config, self._store, Reach(documents_only=True))
        return loaded.ledger.tally().applied

    def check_counts(self, due: Due) -> None:
        for topic, count in self.outputs(due).items():
            if (found := self.topics.count(topic)) != count:
                raise BenchmarkError(
                    f"{self.engine.name} published {found:,} {topic} records, and not {count:,}"
                )
