"""Owning a store's state for as long as a server runs."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from operators.days import SECOND_US
from state.errors import FencedError, StateError, UnavailableError
from state.store import Store
from stream.broadcast import Broadcast
from stream.config import Config
from stream.duty import Duty
from stream.embedded.journal import ID_PREFIX, StoredJournal, end_of
from stream.embedded.slot import Slot
from stream.engine.reader import Reader
from stream.engine.stored import stored_position
from stream.erasure import erasure_record
from stream.journal import Record
from stream.scoring.latest import erase_scores
from stream.scoring.lease import Lease

log = logging.getLogger(__name__)

MOST_WAITING_ROWS = 300_000
"""While a reader has this many rows to apply, pushing waits."""
PATIENCE_S = 60.0
_LEASE_S = 4.0
_NOTE_EVERY_S = 1.0
_TRIM_EVERY_S = 10.0
_POLL_S = 0.01


class Engine:
    """Takes input from any thread. Make one with `running`."""

    def __init__(self, config: Config, store: Store, broadcast: Broadcast) -> None:
        self._store, self._trimming = store, threading.Lock()
        self._slots = [Slot(Reader(n, config, store), store, broadcast) for n in config.readers]
        self._journal = StoredJournal(store, self._deliver)
        self._clock = _Clock(self, config.engine.idle_after.us / SECOND_US)
        self.pushed = False

    @classmethod
    @contextmanager
    def running(cls, config: Config, store: Store, broadcast: Broadcast) -> Iterator[Self]:
        """Own the state. On leaving, apply and commit all input, and set the state free."""
        owners = {stored_position(store, name).journal for name in config.readers}
        if any(owner and not owner.startswith(ID_PREFIX) for owner in owners):
            raise StateError("workers own this state; add --kafka, so that they get the events")
        with _sole_server(store):
            engine = cls(config, store, broadcast)
            try:
                engine._start()
                yield engine
            finally:
                engine._stop()

    @property
    def waiting_rows(self) -> int:
        """Durable input that the slowest reader has yet to apply."""
        return max(slot.waiting_rows for slot in self._slots)

    def check(self) -> None:
        """Raise what has stopped a reader, if anything has. The engine is then of no more use."""
        for duty in (*self._slots, self._clock):
            if duty.failure:
                raise duty.failure

    def push(self, record: Record, *, wait: bool = False) -> None:
        """Return once the record is durable or, with `wait`, once lookups show its effects."""
        self._await(
            lambda: self.waiting_rows < MOST_WAITING_ROWS,
            "the engine is too far behind to take more",
            PATIENCE_S,
        )
        self.pushed = True
        offset = self._journal.append(record)
        if wait:
            self._commit(offset)

    def erase(self, user: str) -> None:
        """Return once neither the state, nor the scores, nor the journal holds the user."""
        self.trim(self._commit(self._journal.append(erasure_record(user))))

    def note_end(self) -> None:
        """Journal that no input is waiting, which lets the clock close days on a live stream."""
        self._journal.append(_nothing(), at_end=True)

    def stored_offset(self) -> int:
        """Return the offset that every reader's last commit has reached."""
        return min(slot.committed for slot in self._slots)

    def trim(self, offset: int) -> None:
        """Trim the journal to an offset that is stored, finishing the erasures before it."""
        with self._trimming:
            for record in self._journal.erasures:
                for user in record.erase if end_of(record) <= offset else ():
                    erase_scores(self._store, user)
            self._journal.trim(offset)

    def _deliver(self, record: Record) -> None:
        for slot in self._slots:
            slot.give(record)

    def _start(self) -> None:
        """Return once lookups show all that an earlier server acknowledged."""
        self._mark_owner(self._journal.id)
        if self.waiting_rows:
            log.info("Applying %d rows that the last server had acknowledged", self.waiting_rows)
        for slot in self._slots:
            slot.start()
        caught_up = self._commit(self._journal.append(_nothing()), patience_s=float("inf"))
        self.trim(caught_up)
        self._clock.start()

    def _stop(self) -> None:
        started = self._clock.ident is not None
        for duty in (self._clock, *self._slots):
            duty.stop.set()
            if duty.is_alive():
                duty.join()
        self.check()
        if started:
            self.trim(self.stored_offset())
            self._mark_owner(None)

    def _mark_owner(self, journal: str | None) -> None:
        """A commit also fences out any `habitus run` that began earlier."""
        readers = [slot.reader for slot in self._slots]
        for reader in readers:
            reader.position.journal = journal
            if journal is None:
                reader.position.offset = reader.position.arrival_us = 0
        self._store.commit(*(reader.checkpoint() for reader in readers))

    def _commit(self, offset: int, patience_s: float = PATIENCE_S) -> int:
        for slot in self._slots:
            slot.commit_at(offset)
        self._await(
            lambda: self.stored_offset() >= offset,
            "the request is stored, but the engine has not applied it yet; it will",
            patience_s,
        )
        return offset

    def _await(self, done: Callable[[], bool], problem: str, patience_s: float) -> None:
        deadline_s = time.monotonic() + patience_s
        while not done():
            self.check()
            if time.monotonic() > deadline_s:
                raise UnavailableError(problem)
            time.sleep(_POLL_S)


class _Clock(Duty):
    """Does what no request prompts: noting the end of the input, and trimming the journal."""

    def __init__(self, engine: Engine, grace_s: float) -> None:
        super().__init__("clock")
        self._engine, self._grace_s = engine, grace_s

    def serve(self) -> None:
        engine, began_s = self._engine, time.monotonic()
        trim_at_s, trim_to = began_s, 0
        try:
            while not self.stop.wait(_NOTE_EVERY_S):
                # Producers get time to send what they held back while no server answered.
                if engine.pushed or time.monotonic() > began_s + self._grace_s:
                    engine.note_end()
                if time.monotonic() > trim_at_s:
                    # One round behind the checkpoints, so that a backup under way has no gap.
                    engine.trim(trim_to)
                    trim_at_s, trim_to = time.monotonic() + _TRIM_EVERY_S, engine.stored_offset()
                self.report(None)
        except FencedError as error:
            raise StateError("another server has taken over this state") from error


def _nothing() -> Record:
    return Record(arrival_us=time.time_ns() // 1000)


@contextmanager
def _sole_server(store: Store) -> Iterator[None]:
    """Wait out the lease of a server that was killed, and yield to one that is running."""
    with Lease(store, "habitus serve", _LEASE_S) as lease:
        deadline_s = time.monotonic() + 1.5 * _LEASE_S
        while not lease.claim():
            if time.monotonic() > deadline_s:
                raise StateError("another `habitus serve` is running on this state")
            time.sleep(_LEASE_S / 20)
        yield
