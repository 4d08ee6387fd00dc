"""What the rows of one run share: the options, a scratch folder, inputs and a Kafka broker."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.figures import Cost, Report
from benchmarks.peers.install import Peer, UnavailablePeerError
from benchmarks.workload import Workload
from tools.services import Kafka

if TYPE_CHECKING:
    from benchmarks.engines import Engine

_FEWEST_STUDENTS = 60


class Bench(ExitStack):
    def __init__(self, size: float, repeats: int) -> None:
        super().__init__()
        self.size, self.repeats = size, repeats
        self.drained: dict[tuple[Engine, Workload, int, int], tuple[int, Cost]] = {}
        """Measurements that a later row may use again."""
        self._scratch = self.enter_context(tempfile.TemporaryDirectory(prefix="habitus-bench-"))
        self._workloads: dict[tuple[int, int], Workload] = {}
        self._missing: dict[Peer, str] = {}

    def folder(self) -> Path:
        """Make a new, empty folder."""
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def scaled(self, students: int) -> int:
        return max(round(students * self.size), _FEWEST_STUDENTS)

    def workload(self, students: int, days: int) -> Workload:
        shape = self.scaled(students), days
        if shape not in self._workloads:
            self._workloads[shape] = Workload(self.folder(), *shape)
        return self._workloads[shape]

    @cached_property
    def kafka(self) -> Kafka:
        return self.enter_context(Kafka(self.folder()))

    def available(self, peers: Iterable[Peer], report: Report) -> list[Peer]:
        """Install the peers, and note in the report which cannot be had."""
        found = []
        for peer in peers:
            if peer not in self._missing:
                try:
                    peer.install()
                    found.append(peer)
                    continue
                except UnavailablePeerError as error:
                    self._missing[peer] = str(error)
            report.notes.append(f"NOT COMPARED with {peer.name}: {self._missing[peer]}")
        return found
