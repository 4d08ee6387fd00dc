"""The peers, each in a virtual environment of its own under `.services/peers`."""

import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tools.services import HOME, MissingProgramError, require


class UnavailablePeerError(Exception):
    pass


@dataclass(frozen=True)
class Peer:
    name: str
    folder: str
    program: str
    requirements: tuple[str, ...]
    jars: tuple[str, ...] = ()
    """Maven coordinates. The jars go in the environment's own folder."""
    operators: tuple[str, ...] = ("features", "sequence")
    partitions: ClassVar[int] = 1

    @property
    def _home(self) -> Path:
        return HOME / "peers" / self.folder

    def command(self, job: Mapping[str, object]) -> list[str]:
        python = str(self._home / "bin" / "python")
        return [python, "-m", f"benchmarks.peers.{self.program}", json.dumps(job)]

    def install(self) -> None:
        """Do nothing if these versions are there already."""
        receipt, wanted = self._home / "installed", "\n".join(self.requirements + self.jars)
        if receipt.exists() and receipt.read_text() == wanted:
            return
        print(f"  Installing {self.name} in {self._home}", file=sys.stderr)
        python = str(self._home / "bin" / "python")
        try:
            steps = [
                [sys.executable, "-m", "venv", "--clear", str(self._home)],
                [python, "-m", "pip", "install", "--quiet", *self.requirements],
                *(self._fetch(jar) for jar in self.jars),
            ]
        except MissingProgramError as error:
            raise UnavailablePeerError(str(error)) from error
        for step in steps:
            done = subprocess.run(step, capture_output=True, text=True)
            if done.returncode:
                cause = (done.stdout + done.stderr).strip()[-300:]
                raise UnavailablePeerError(f"it could not be installed: {cause}")
        receipt.write_text(wanted)

    def _fetch(self, jar: str) -> list[str]:
        goal = ["dependency:copy", f"-Dartifact={jar}", f"-DoutputDirectory={self._home}"]
        return [require("mvn"), "--batch-mode", "--quiet", *goal]


QUIX = Peer("Quix Streams", "quix", "quix_app", ("quixstreams==3.28.1",))
BYTEWAX = Peer(
    "Bytewax",
    "bytewax",
    "bytewax_flow",
    ("bytewax[kafka]==0.21.1", "confluent-kafka==2.16.2", "orjson==3.13.0"),
)
FLINK = Peer(
    "Flink SQL",
    "flink",
    "flink_sql",
    ("apache-flink==2.2.0",),
    jars=("org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2",),
    operators=("features",),
)
