"""The small interface that every store implements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

Entries = dict[bytes, bytes]
Wanted = Mapping[str, Sequence[bytes] | None]
"""Keys to read from each bucket; None asks for all of them."""


@dataclass
class Changes:
    """Writes to buckets. Drops apply first, then deletes, then puts."""

    drops: list[str] = field(default_factory=list)
    deletes: dict[str, list[bytes]] = field(default_factory=dict)
    puts: dict[str, Entries] = field(default_factory=dict)
    scrub: bool = False
    """Leave no copy of what is replaced in the store's files, if the store can see to that."""

    def put(self, bucket: str, key: bytes, value: bytes) -> None:
        self.puts.setdefault(bucket, {})[key] = value

    def delete(self, bucket: str, key: bytes) -> None:
        self.deletes.setdefault(bucket, []).append(key)


@dataclass(frozen=True)
class Commit:
    """One step in a scope's history. `parent` is empty for the first."""

    scope: str
    parent: str
    id: str
    changes: Changes


class Store(Protocol):
    """Scopes of named buckets of bytes. Each scope has one writer and remembers its last commit."""

    def read(self, scope: str, wanted: Wanted) -> tuple[str, dict[str, Entries]]:
        """Return the last commit's id (empty if none) and the entries as of that commit.

        Absent keys are left out.
        """

    def commit(self, *commits: Commit) -> None:
        """Apply all of the commits or none. Redis Cluster can promise that only of each alone.

        Each needs its scope to be at its parent, or at itself, which makes a retry harmless.
        Raises `FencedError` otherwise.
        """

    def buckets(self) -> dict[str, list[str]]:
        """List the buckets of every scope that has had a commit."""

    def size_bytes(self) -> int:
        """Say roughly how much room the store takes."""

    def close(self) -> None: ...
