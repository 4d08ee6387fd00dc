"""What a reader's last commit says about itself. Reading it loads no tables."""

from typing import Any, TypeVar

import msgspec

from state.errors import StateError
from state.scope import Scope, read_manifest
from state.store import Changes, Store
from state.tables import Document
from stream.config import Config

Value = TypeVar("Value", bound=msgspec.Struct)


class Position(msgspec.Struct):
    """How far a reader has come."""

    journal: str | None = None
    """The id of the journal, once workers or a server own the state."""
    offset: int = 0
    owner: str | None = None
    """The host and process that made the commit, unless it was stopping."""
    committed_at_us: int = 0
    arrival_us: int = 0
    """When the last record was journalled."""


class Setup(msgspec.Struct):
    """The settings that a reader last ran with."""

    table: dict[str, Any] = {}
    operators: list[str] = []


def stored_position(store: Store, reader: str) -> Position:
    return _stored(store, reader, "position", Position())


def stored_config(store: Store) -> Config:
    """Return the settings that the state was last run with."""
    for reader in ("daily", "live"):
        if (setup := _stored(store, reader, "setup", Setup())).operators or setup.table:
            return Config(setup.table)
    raise StateError("there is no state yet in this store and namespace")


def detach(store: Store) -> None:
    """Untie the state from its journal.

    It still knows its source offsets, so what routers put in a new journal is not counted twice.
    """
    for reader in stored_config(store).readers:
        commit_id, manifest = read_manifest(store, reader)
        if manifest is not None:
            del manifest.outlines["position"]
            store.commit(manifest.commit(reader, commit_id, Changes()))


def _stored(store: Store, reader: str, name: str, empty: Value) -> Value:
    scope = Scope(reader)
    document = scope.add(Document(name, empty))
    scope.load(store)
    return document.value
