"""A journal in a scope of the store, so that a request need not wait for a checkpoint."""

import threading
import time
import uuid
from collections.abc import Callable

import msgspec
import numpy as np
import polars as pl

from state.store import Changes, Commit, Store
from stream.journal import Record, Span, decode, encode

ID_PREFIX = "serve-"
ORIGIN = "HTTP request"
# A backup copies scopes in the order of their names, and must reach this one after the readers'.
_SCOPE = "requests"
_RECORDS, _HEAD, _HEAD_KEY = "records", "head", b"json"


class _Head(msgspec.Struct):
    """The journal holds the offsets from `first` up to `end`. None is ever used twice."""

    id: str
    first: int = 0
    end: int = 0


class StoredJournal:
    """Opening it fences out any earlier writer.

    `deliver` is given each record once it is durable, in order, beginning with those kept.
    """

    def __init__(self, store: Store, deliver: Callable[[Record], None]) -> None:
        self._store, self._deliver = store, deliver
        self._numbering, self._writing = threading.Lock(), threading.Lock()
        self._queued: list[tuple[Record, bytes]] = []
        self._attempt: tuple[Commit, _Head, list[Record]] | None = None
        self.erasures: list[Record] = []
        """The durable erasures that have not been trimmed."""

        self._commit_id, found = store.read(_SCOPE, {_HEAD: None, _RECORDS: None})
        self._head = _Head(ID_PREFIX + uuid.uuid4().hex)
        if found[_HEAD]:
            self._head = msgspec.json.decode(found[_HEAD][_HEAD_KEY], type=_Head)
        self.id, self._next = self._head.id, self._head.end
        kept = [decode(found[_RECORDS][_key(n)]) for n in range(self._head.first, self._head.end)]
        self._commit(Changes(), self._head, kept)

    @property
    def end(self) -> int:
        """The offset that follows the last durable record."""
        return self._head.end

    def append(self, record: Record, *, at_end: bool = False) -> int:
        """Return the offset that follows the record, once it is durable.

        Records that arrive during a commit share the next. If this raises, the record may still
        be stored by a later call. `at_end` notes that no input is waiting.
        """
        if self._attempt:  # While the store is away, fail here rather than pile records up.
            with self._writing:
                self._settle()
        with self._numbering:
            offset, now_us = self._next, time.time_ns() // 1000
            span = Span(f"{self.id}/0", ORIGIN, offset, offset + 1, now_us if at_end else None)
            frames = {name: _placed(rows, offset) for name, rows in record.frames.items()}
            numbers = record.events.numbers | {"offset": np.full(len(record.events), offset)}
            events = msgspec.structs.replace(record.events, numbers=numbers)
            record = msgspec.structs.replace(record, spans=(span,), events=events, frames=frames)
            self._queued.append((record, encode(record)))
            self._next += 1
        with self._writing:
            self._settle()
            if self.end <= offset:
                self._commit_queued()
        return offset + 1

    def trim(self, offset: int) -> None:
        """Delete the records before `offset`. Past an erasure, leave no copy in the files."""
        with self._writing:
            self._settle()
            if offset <= self._head.first:
                return
            later = [record for record in self.erasures if end_of(record) > offset]
            gone = [_key(number) for number in range(self._head.first, offset)]
            changes = Changes(deletes={_RECORDS: gone}, scrub=len(later) < len(self.erasures))
            self._commit(changes, _Head(self.id, offset, self.end), [])
            self.erasures = later

    def _commit_queued(self) -> None:
        with self._numbering:
            queued, self._queued = self._queued, []
        entries = {_key(record.spans[0].start): message for record, message in queued}
        head = _Head(self.id, self._head.first, self.end + len(queued))
        self._commit(Changes(puts={_RECORDS: entries}), head, [record for record, _ in queued])

    def _commit(self, changes: Changes, head: _Head, records: list[Record]) -> None:
        changes.put(_HEAD, _HEAD_KEY, msgspec.json.encode(head))
        self._attempt = Commit(_SCOPE, self._commit_id, uuid.uuid4().hex, changes), head, records
        self._settle()

    def _settle(self) -> None:
        """Store the pending commit. One that failed may have been applied, so none may pass it."""
        if self._attempt is None:
            return
        commit, head, records = self._attempt
        self._store.commit(commit)
        self._commit_id, self._head, self._attempt = commit.id, head, None
        self.erasures += [record for record in records if record.erase]
        for record in records:
            self._deliver(record)


def end_of(record: Record) -> int:
    """Return the offset that follows a record of this journal."""
    return record.spans[0].end


def _placed(rows: pl.DataFrame, offset: int) -> pl.DataFrame:
    offsets = pl.Series("offset", [offset], pl.Int64).new_from_index(0, len(rows))
    return rows.clone().replace_column(rows.get_column_index("offset"), offsets)


def _key(offset: int) -> bytes:
    return b"%012d" % offset
