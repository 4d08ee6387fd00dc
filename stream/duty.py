"""A part of a worker or a server that runs in its own thread, and starts over after an outage."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

from state.errors import FencedError, UnavailableError

log = logging.getLogger(__name__)

RETRY_S = 1.0


@dataclass(frozen=True)
class Health:
    """How a duty is doing. Times are those of `time.monotonic`."""

    progress_at_s: float
    computing: bool = False
    """It is loading state or applying records, which can rightly take minutes."""
    trouble_since_s: float | None = None


class Duty(threading.Thread, ABC):
    """Heavy work stays off Faust's event loop, so that heartbeats never wait for it."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, daemon=True)
        self.stop = threading.Event()
        self.failure: Exception | None = None
        self._troubles: set[str] = set()
        self._trouble_since_s: float | None = None
        self.beat()

    @abstractmethod
    def serve(self) -> None:
        """Work from what has been committed, until `stop` is set. Return to start over."""

    def run(self) -> None:
        while not self.stop.is_set():
            try:
                self.serve()
            except (UnavailableError, FencedError) as error:
                self.report(error)
                self.stop.wait(RETRY_S)
            except Exception as error:
                self.failure = error
                return

    def beat(self, *, computing: bool = False) -> None:
        """Note progress, and whether the step that begins now may be a long one."""
        self._progress = time.monotonic(), computing

    def health(self) -> Health:
        return Health(*self._progress, self._trouble_since_s)

    def report(self, error: Exception | None) -> None:
        """Log each trouble of an outage once, and with None, its end."""
        if error is None:
            if self._troubles:
                log.info("%s: working again", self.name)
            self._troubles, self._trouble_since_s = set(), None
            return
        trouble = str(error)
        if trouble not in self._troubles:
            log.warning("%s: %s; trying again", self.name, trouble)
        self._troubles.add(trouble)
        self._trouble_since_s = self._trouble_since_s or time.monotonic()
