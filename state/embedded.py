"""The store that needs no server: one SQLite file in a folder."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from state.errors import FencedError, StateError
from state.store import Commit, Entries, Wanted

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS heads (scope TEXT PRIMARY KEY, id TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS entries (
    scope TEXT, bucket TEXT, key BLOB, value BLOB NOT NULL, PRIMARY KEY (scope, bucket, key)
);
"""
_IN_BUCKET = "FROM entries WHERE scope = ? AND bucket = ?"


class EmbeddedStore:
    """A `Store` in the SQLite file at `path`. Threads and processes may share it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(0o600)  # State is personal data. SQLite's other files take this mode.
            self._db = sqlite3.connect(
                path, timeout=60, isolation_level=None, check_same_thread=False
            )
            self._db.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise StateError(f"cannot open the state at {path}: {error}") from error

    def read(self, scope: str, wanted: Wanted) -> tuple[str, dict[str, Entries]]:
        with self._transaction("DEFERRED"):
            return self._head(scope), {
                bucket: dict(
                    self._db.execute(f"SELECT key, value {_IN_BUCKET}", (scope, bucket))
                    if keys is None
                    else (
                        row
                        for key in keys
                        for row in self._db.execute(
                            f"SELECT key, value {_IN_BUCKET} AND key = ?", (scope, bucket, key)
                        )
                    )
                )
                for bucket, keys in wanted.items()
            }

    def commit(self, *commits: Commit) -> None:
        with self._transaction("IMMEDIATE"):
            for commit in commits:
                head = self._head(commit.scope)
                if head == commit.parent:
                    self._apply(commit)
                elif head != commit.id:
                    raise FencedError(commit.scope)
        if any(commit.changes.scrub for commit in commits):
            with self._lock:
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def buckets(self) -> dict[str, list[str]]:
        with self._transaction("DEFERRED"):
            listed: dict[str, list[str]] = {
                s: [] for (s,) in self._db.execute("SELECT scope FROM heads")
            }
            for scope, bucket in self._db.execute("SELECT DISTINCT scope, bucket FROM entries"):
                listed[scope].append(bucket)
        return listed

    def size_bytes(self) -> int:
        return sum(file.stat().st_size for file in self._path.parent.glob(f"{self._path.name}*"))

    def close(self) -> None:
        self._db.close()

    def _head(self, scope: str) -> str:
        row = self._db.execute("SELECT id FROM heads WHERE scope = ?", (scope,)).fetchone()
        return row[0] if row else ""

    def _apply(self, commit: Commit) -> None:
        scope, changes = commit.scope, commit.changes
        self._db.executemany(f"DELETE {_IN_BUCKET}", ((scope, name) for name in changes.drops))
        self._db.executemany(
            f"DELETE {_IN_BUCKET} AND key = ?",
            ((scope, bucket, key) for bucket, keys in changes.deletes.items() for key in keys),
        )
        self._db.executemany(
            "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)",
            ((scope, name, *entry) for name, put in changes.puts.items() for entry in put.items()),
        )
        self._db.execute("INSERT OR REPLACE INTO heads VALUES (?, ?)", (scope, commit.id))

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[None]:
        try:
            with self._lock, self._db:
                self._db.execute(f"BEGIN {mode}")
                yield
        except sqlite3.Error as error:
            raise StateError(f"cannot use the state at {self._path}: {error}") from error
