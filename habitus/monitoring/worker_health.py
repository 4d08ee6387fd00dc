"""Whether a worker is doing its duties, judged from what each last reported."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from habitus.monitoring.metrics import gauge, render
from stream.status import STALE_S

if TYPE_CHECKING:
    from stream.duty import Health

LONGEST_COMPUTING_S = 30 * 60
"""Loading the state, or closing one day, counts as hung only after this long."""


class WorkerHealth:
    """The worker's thread calls `watch`. Any thread may ask."""

    def __init__(self, clock_s: Callable[[], float] = time.monotonic) -> None:
        self._clock_s = clock_s
        self._duties: Mapping[str, Health] = {}
        self._started = False

    def watch(self, duties: Mapping[str, "Health"]) -> None:
        self._duties = duties
        self._started |= all(duty.trouble_since_s is None for duty in duties.values())

    def hung(self) -> list[str]:
        """List what a restart may cure. An outage is not among that."""
        return [
            f"{name}: no progress for {idle_s:.0f} s"
            for name, duty in self._duties.items()
            if duty.trouble_since_s is None
            and (idle_s := self._since_s(duty.progress_at_s))
            > (LONGEST_COMPUTING_S if duty.computing else STALE_S)
        ]

    def problems(self) -> list[str]:
        """List why the worker is not ready. Causes, which name servers, are only in the log."""
        if not self._started:
            return ["starting"]
        return self.hung() + [
            f"{name}: failing for {trouble_s:.0f} s"
            for name, duty in self._duties.items()
            if (trouble_s := self._since_s(duty.trouble_since_s)) > STALE_S
        ]

    def metrics_text(self) -> bytes:
        duties = [({"duty": name}, duty) for name, duty in self._duties.items()]
        ready = gauge("worker_ready", "1 if /readyz passes.", not self.problems())
        idle = gauge(
            "duty_idle_seconds",
            "The time since the duty last made progress.",
            ((labels, self._since_s(duty.progress_at_s)) for labels, duty in duties),
        )
        trouble = gauge(
            "duty_trouble_seconds",
            "How long the duty has been failing, or 0.",
            ((labels, self._since_s(duty.trouble_since_s)) for labels, duty in duties),
        )
        return render([ready, idle, trouble])

    def _since_s(self, at_s: float | None) -> float:
        return 0.0 if at_s is None else self._clock_s() - at_s
