"""Real Apache Kafka and Redis servers on loopback, with no Docker.

`python -m tools.services up` and `down` are behind `make services`. Tests and benchmarks start
their own on free ports.
"""

import argparse
import fcntl
import hashlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

HOME = Path(__file__).resolve().parent.parent / ".services"
_POM = Path(__file__).resolve().parent / "kafka" / "pom.xml"
# Below those that the system hands out, so that none is taken while its server restarts.
_PORTS = iter(random.Random().sample(range(12_000, 32_000), 5000))
_PATIENCE_S = 120
_PACKAGES = {
    "java": "Java 17 or later (Debian: default-jre-headless)",
    "mvn": "Maven (Debian: maven)",
    "redis-server": "Redis 7 or later (Debian: redis-server)",
    "kcat": "kcat (Debian: kcat)",
    "promtool": "Prometheus (Debian: prometheus)",
    "docker-compose": "Compose (Debian: docker-compose; no engine is needed)",
    "openssl": "OpenSSL (Debian: openssl)",
    "chromium": "Chromium (Debian: chromium)",
}


class ServiceError(Exception):
    pass


class MissingProgramError(ServiceError):
    pass


def require(program: str) -> str:
    """Return the path of a program, or say what to install."""
    if path := shutil.which(program):
        return path
    raise MissingProgramError(f"{program} is missing: install {_PACKAGES[program]}")


def free_port() -> int:
    """Return a port that this process has not been given before."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise ServiceError("no port is free")


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server(ABC):
    """A server process whose data, log and process id are in `folder`. It can start again.

    `settings` are lines for the end of its configuration file.
    """

    def __init__(self, folder: Path, port: int | None = None, settings: Sequence[str] = ()) -> None:
        self.folder, self.port, self.settings = folder, port or free_port(), settings
        self._pid_file = folder / "pid"
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)

    @abstractmethod
    def command(self) -> list[str]:
        """Prepare the folder, and return the command that runs the server."""

    def start(self) -> None:
        if self.pid():
            return
        if _listening(self.port):
            raise ServiceError(f"another program is listening on 127.0.0.1:{self.port}")
        self.folder.mkdir(parents=True, exist_ok=True)
        command, log = self.command(), self.folder / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command, stdout=output, stderr=output, start_new_session=True
            )
        self._pid_file.write_text(str(self._process.pid))
        deadline = time.monotonic() + _PATIENCE_S
        while not _listening(self.port):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop(signal.SIGKILL)
                raise ServiceError(f"{type(self).__name__} did not start; see {log}")
            time.sleep(0.05)

    def send(self, how: signal.Signals) -> None:
        if pid := self.pid():
            os.kill(pid, how)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        self.send(how)
        while self.pid():
            time.sleep(0.05)
        if self._process:
            self._process.wait()
        self._pid_file.unlink(missing_ok=True)

    def pid(self) -> int | None:
        """Return the id of this server's process, unless another has since been given it."""
        if not self._pid_file.exists():
            return None
        pid = self._pid_file.read_text()
        listed = subprocess.run(["ps", "-ww", "-o", "args=", "-p", pid], capture_output=True)
        return int(pid) if os.fsencode(self.folder) in listed.stdout else None


class Redis(Server):
    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}/0"

    def command(self) -> list[str]:
        config = self.folder / "redis.conf"
        where = ["bind 127.0.0.1", f"port {self.port}", f'dir "{self.folder}"']
        how = ["appendonly yes", 'save ""', "set-proc-title no"]
        config.write_text("\n".join([*where, *how, *self.settings]))
        return [require("redis-server"), str(config)]


class Sentinel(Redis):
    def command(self) -> list[str]:
        return [*super().command(), "--sentinel"]


class Kafka(Server):
    """One KRaft node, as both broker and controller. `settings` may name its `{controller}`."""

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def command(self) -> list[str]:
        java = [require("java"), "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{_kafka_jars()}/*"]
        config = self.folder / "server.properties"
        if not (self.folder / "data" / "meta.properties").exists():
            config.write_text(self._properties(controller=f"127.0.0.1:{free_port()}"))
            format_storage = ["format", "-c", str(config), "-t", "aGFiaXR1cy1zZXJ2aWNlcw"]
            _run([*java, "kafka.tools.StorageTool", *format_storage])
        return [*java, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "kafka.Kafka", str(config)]

    def _properties(self, controller: str) -> str:
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
        }
        lines = [*(f"{key}={value}" for key, value in properties.items()), *self.settings]
        return "\n".join(lines).replace("{controller}", controller)


def _kafka_jars() -> Path:
    """Fetch Kafka's jars with Maven, once for each version of the list."""
    jars = HOME / f"jars-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:8]}"
    HOME.mkdir(exist_ok=True)
    with (HOME / "jars.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Tests run in several processes.
        if not jars.exists():
            draft = jars.with_suffix(".draft")
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={draft}"]
            _run([require("mvn"), "--batch-mode", "--quiet", "--file", str(_POM), *goal])
            draft.rename(jars)
    return jars


def _run(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise ServiceError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["up", "down"])
    action = parser.parse_args().action
    kafka, redis = Kafka(HOME / "kafka", 9092), Redis(HOME / "redis", 6379)
    try:
        for server in (kafka, redis):
            server.start() if action == "up" else server.stop()
    except ServiceError as error:
        sys.exit(f"error: {error}")
    if action == "up":
        print(f"Kafka  {kafka.address}\nRedis  {redis.url}\nTheir data and logs are in {HOME}")


if __name__ == "__main__":
    main()
