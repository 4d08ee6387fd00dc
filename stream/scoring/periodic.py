"""Re-scoring at intervals. Each round starts from the store, so a killed job loses nothing."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from state.errors import HabitusError
from stream.scoring.lease import Lease

log = logging.getLogger(__name__)

Result = TypeVar("Result")
_POLL_S, _RETRY_S = 0.5, 30.0


def repeat(
    lease: Lease,
    interval_s: float,
    compute: Callable[[], Result],
    deliver: Callable[[Result], None],
    stop: threading.Event,
) -> None:
    """Run rounds for as long as this process holds the lease, and else stand by, until `stop`.

    A round that fails, say for want of a model or a server, is logged and tried again.
    """
    standing_by = False
    with lease:
        while not stop.is_set():
            began, pause_s = time.monotonic(), interval_s
            try:
                if lease.claim():
                    standing_by, result = False, compute()
                    if lease.claim():  # A process that was suspended may have lost it meanwhile.
                        deliver(result)
                else:
                    if not standing_by:
                        log.info("Another process is scoring this task; standing by")
                    standing_by, pause_s = True, _POLL_S
            except HabitusError as error:
                log.warning("This round of scoring failed: %s", error)
                pause_s = min(interval_s, _RETRY_S)
            stop.wait(began + pause_s - time.monotonic())
