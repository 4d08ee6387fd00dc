"""Child processes, and what they cost."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from benchmarks.figures import BenchmarkError, Cost

HABITUS = (sys.executable, "-m", "habitus")
Command = Sequence[str | Path]
_ROOT = Path(__file__).resolve().parent.parent
_PATIENCE_S = 240


class Process:
    """A command that runs in `folder`, in a process group that ends with the `with` block."""

    def __init__(self, command: Command, folder: Path, variables: Mapping[str, str] = {}) -> None:
        self._name = " ".join(map(str, command[2:4]))
        self._log = tempfile.TemporaryFile(mode="a+b")  # noqa: SIM115
        self._started_s = time.perf_counter()
        self._child = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(_ROOT), **variables},
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )
        self.pid = self._child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._child.returncode is None:
            self.send(signal.SIGKILL)
            self._child.wait()
        self._log.close()

    def send(self, how: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, how)

    def printed(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def check_running(self) -> None:
        if self._child.poll() is not None:
            raise self._failure()

    def finish(self) -> Cost:
        """Wait for it to succeed, and return what it cost from its start."""
        # Memory is sampled, because the kernel's own peak begins at that of the parent.
        watched, peak = psutil.Process(self.pid), 0
        while not (ended := os.wait4(self.pid, os.WNOHANG))[0]:
            with suppress(psutil.ZombieProcess):
                peak = max(peak, watched.memory_info().rss)
            time.sleep(0.01)
        _, status, usage = ended
        wall_s = time.perf_counter() - self._started_s
        self._child.returncode = os.waitstatus_to_exitcode(status)
        if self._child.returncode:
            raise self._failure()
        return Cost(wall_s, usage.ru_utime + usage.ru_stime, peak / 1e9)

    def _failure(self) -> BenchmarkError:
        ending = self.printed()[-2000:].strip()
        return BenchmarkError(f"{self._name} ended with {self._child.returncode}: {ending}")


def timed(command: Command, folder: Path, variables: Mapping[str, str] = {}) -> Cost:
    with Process(command, folder, variables) as process:
        return process.finish()


class Meter:
    """Watches running `processes`, their children, and a server that works for them."""

    def __init__(self, processes: Sequence[Process], server_pid: int | None = None) -> None:
        self._processes = processes
        self._roots = [psutil.Process(process.pid) for process in processes]
        self._roots += [psutil.Process(server_pid)] if server_pid else []
        self.peak_gb = 0.0
        """The most that was resident during any wait, children aside."""

    def cpu_s(self) -> float:
        total_s = 0.0
        for root in self._roots:
            for process in (root, *root.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    spent = process.cpu_times()
                    total_s += spent.user + spent.system
                    total_s += spent.children_user + spent.children_system
        return total_s

    def wait(self, done: Callable[[], bool], what: str, every_s: float = 0.02) -> None:
        deadline_s = time.monotonic() + _PATIENCE_S
        while True:
            for process in self._processes:
                process.check_running()
            resident = sum(root.memory_info().rss for root in self._roots)
            self.peak_gb = max(self.peak_gb, resident / 1e9)
            if done():
                return
            if time.monotonic() > deadline_s:
                raise BenchmarkError(f"waited {_PATIENCE_S} s for {what}")
            time.sleep(every_s)
