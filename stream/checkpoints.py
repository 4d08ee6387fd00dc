"""When a running reader commits, and in which order."""

import os
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from state.errors import UnavailableError
from state.store import Commit, Store
from stream.duty import RETRY_S, Duty
from stream.engine.reader import Reader
from stream.journal import Record

_LEAST_GAP_S, _CATCHING_UP_GAP_S, _LONGEST_GAP_S = 1.0, 5.0, 30.0
# The share of the time that commits may take. Large state is therefore committed less often.
_BUSY_SHARE, _IDLE_SHARE = 0.1, 0.005
_LONGEST_IDLE_GAP_S = 15.0


class Checkpoints:
    """Owns the order of a commit. The store is written in the background, one commit at a time."""

    def __init__(
        self,
        duty: Duty,
        reader: Reader,
        store: Store,
        on_stored: Callable[[int], None],
    ) -> None:
        self._duty, self._reader, self._store = duty, reader, store
        self._on_stored = on_stored
        self._taken_offset = 0
        self._writer = ThreadPoolExecutor(1, f"{duty.name} commits")
        self._writing: Future[None] | None = None
        self._abandoned = False
        self._cost_s = 0.0
        self._taken_at_s = 0.0
        self._taken_ledger = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abandoned = True
        self._writer.shutdown()

    def prepare_for(self, records: Sequence[Record]) -> None:
        """Call before applying records. An erasure reads history back, so that must be stored."""
        if any(record.erase for record in records):
            self.wait()

    def take_if_due(self, *, catching_up: bool = False) -> None:
        if self._writing and not self._writing.done():
            return
        self.wait()
        least_gap_s = _CATCHING_UP_GAP_S if catching_up else _LEAST_GAP_S
        gap_s = min(max(least_gap_s, self._cost_s / _BUSY_SHARE), _LONGEST_GAP_S)
        if repr(self._reader.ledger) == self._taken_ledger:
            gap_s = max(gap_s, min(self._cost_s / _IDLE_SHARE, _LONGEST_IDLE_GAP_S))
        if time.monotonic() >= self._taken_at_s + gap_s:
            self._take()

    def take_last(self) -> None:
        self.wait()
        self._take()
        self.wait()

    def _take(self) -> None:
        # 1. The broker has every output that the state will count as sent: publishing waits for it.
        # 2. The changes and the journal offset are copied together, between two batches.
        self._taken_at_s, self._taken_ledger = time.monotonic(), repr(self._reader.ledger)
        owner = f"{socket.gethostname()}:{os.getpid()}"
        self._reader.position.owner = None if self._duty.stop.is_set() else owner
        self._reader.position.committed_at_us = time.time_ns() // 1000
        commit, self._taken_offset = self._reader.checkpoint(), self._reader.position.offset
        # 3. The store takes them atomically, or refuses them if another owner has committed.
        self._writing = self._writer.submit(
            self._write, commit, time.monotonic() - self._taken_at_s
        )

    def _write(self, commit: Commit, copying_s: float) -> None:
        """Keep trying through an outage."""
        while True:
            started_s = time.monotonic()
            try:
                self._store.commit(commit)
                break
            except UnavailableError as error:
                self._duty.report(error)
                if self._abandoned or self._duty.stop.wait(RETRY_S):
                    raise
        self._duty.report(None)
        self._cost_s = copying_s + time.monotonic() - started_s

    def wait(self) -> None:
        """Return once the last checkpoint is stored, or raise why it was not."""
        if self._writing:
            self._writing.result()
            self._writing = None
            # 4. Kafka is told, so that it can bear witness if the store forgets.
            self._on_stored(self._taken_offset)
