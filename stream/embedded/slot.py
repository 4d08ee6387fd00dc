"""One reader in a thread of the server."""

import threading
from collections import deque

from state.errors import FencedError, StateError, UnavailableError
from state.store import Store
from stream.broadcast import Broadcast
from stream.checkpoints import Checkpoints
from stream.duty import Duty
from stream.embedded.journal import end_of
from stream.engine.reader import Reader
from stream.journal import Record

_BATCH_ROWS = 50_000
_GATHER_S = 0.5
"""A large batch costs less per event than many small ones, so a reader waits this long for more."""


class Slot(Duty):
    """Applies the records that it is given. After `stop`, it applies the rest and commits."""

    def __init__(self, reader: Reader, store: Store, broadcast: Broadcast) -> None:
        super().__init__(f"{reader.name} reader")
        self.reader, self._store, self._broadcast = reader, store, broadcast
        self.waiting_rows = 0
        self.committed = reader.position.offset
        """The offset of the last checkpoint that the store has taken."""
        self._wanted = 0
        self._records: deque[Record] = deque()
        self._lock, self._woken = threading.Lock(), threading.Event()

    def give(self, record: Record) -> None:
        if end_of(record) <= self.reader.position.offset:
            return
        with self._lock:
            self._records.append(record)
            self.waiting_rows += record.row_count
        awaited = any(map(self._broadcast.subscribers, self.reader.emits))
        if self.waiting_rows >= _BATCH_ROWS or (awaited and self.reader.name != "daily"):
            self._woken.set()

    def commit_at(self, offset: int) -> None:
        """Ask for a checkpoint as soon as the records before `offset` are applied."""
        with self._lock:
            self._wanted = max(self._wanted, offset)
        self._woken.set()

    def serve(self) -> None:
        try:
            with Checkpoints(self, self.reader, self._store, self._on_stored) as checkpoints:
                while not self.stop.is_set():
                    self._woken.wait(0 if self.waiting_rows >= _BATCH_ROWS else _GATHER_S)
                    self._woken.clear()
                    self._advance(checkpoints)
                while self._records:
                    self._advance(checkpoints)
                checkpoints.take_last()
        except (FencedError, UnavailableError) as error:
            # A duty would start over, but the records applied since its last commit are gone
            # from memory. The next server finds them in the journal.
            raise StateError(str(error)) from error

    def _on_stored(self, offset: int) -> None:
        self.committed = offset

    def _advance(self, checkpoints: Checkpoints) -> None:
        position = self.reader.position
        if records := self._take_batch():
            checkpoints.prepare_for(records)
            for name, rows in self.reader.apply(records):
                self._broadcast.publish(name, rows)
            position.offset, position.arrival_us = end_of(records[-1]), records[-1].arrival_us
        if self.committed < self._wanted <= position.offset:
            checkpoints.take_last()
        else:
            checkpoints.take_if_due()

    def _take_batch(self) -> list[Record]:
        records, rows = [], 0
        with self._lock:
            while self._records and rows < 2 * _BATCH_ROWS:
                records.append(self._records.popleft())
                rows += records[-1].row_count
            self.waiting_rows -= rows
        return records
