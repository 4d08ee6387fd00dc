"""The last minutes of the status, for the dashboard's charts and for the readiness probe."""

import threading
import time
from collections import deque
from dataclasses import dataclass

from habitus.server.backends import Backend
from state.errors import HabitusError, UnavailableError

EVERY_S = 2.0
_KEPT = 150


@dataclass(frozen=True)
class Sample:
    at_s: float
    """Seconds since 1970."""
    read: int
    """Input records that the state had counted by then."""
    lag: int


class Watch(threading.Thread):
    def __init__(self, backend: Backend) -> None:
        super().__init__(name="watch", daemon=True)
        self._backend, self.stop = backend, threading.Event()
        self.samples: deque[Sample] = deque(maxlen=_KEPT)
        self.problems: list[str] = []
        """What kept this server from its work at the last look."""
        self._look()

    def run(self) -> None:
        while not self.stop.wait(EVERY_S):
            self._look()

    def _look(self) -> None:
        own = self._backend.runs_readers
        try:
            status = self._backend.status()
        except HabitusError as error:
            self.problems = [str(error)] if own or isinstance(error, UnavailableError) else []
        else:
            self.problems = status.problems if own else []
            self.samples.append(Sample(round(time.time(), 2), status.input.read, status.lag or 0))
