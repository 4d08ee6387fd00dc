"""Reading parts of a reader's last commit, without running the reader."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from operators.base import World
from operators.settings import Settings
from state.errors import StateError
from state.scope import AnyTable, Scope, read_manifest
from state.store import Changes, Store
from state.tables import Document, Names, Reach
from stream.config import Config

Tables = TypeVar("Tables")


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
    oversized: int = 0
    """How many outputs were left out, because their topics take none so large."""


class Setup(msgspec.Struct):
    """The settings that a reader last ran with."""

    table: dict[str, Any] = {}
    operators: list[str] = []


def stored_position(store: Store, reader: str) -> Position:
    return _stored(store, reader, Document("position", Position())).value


def stored_config(store: Store) -> Config:
    """Return the settings that the state was last run with."""
    for reader in ("daily", "live"):
        setup = _stored(store, reader, Document("setup", Setup())).value
        if setup.operators or setup.table:
            return Config(setup.table)
    raise StateError("there is no state yet in this store and namespace")


def stored_tables(
    store: Store,
    declare: Callable[[World], Tables],
    *,
    needs: str | None = None,
    settings: Settings | None = None,
    reach: Reach = Reach(),  # noqa: B008
) -> Tables:
    """Load the tables that `declare` makes from the daily reader's last commit, and no others.

    `declare` may be an operator's class. The names of users and types are large, so they too are
    loaded only if it adds them to `world.scope`. The state must have been built with the operator
    that it `needs`. `settings` stand in for the stored ones.
    """
    config = stored_config(store)
    if needs and needs not in config.engine.operators:
        raise StateError(f"the state was built without the operator {needs!r}")
    world = World(settings or config.settings, Scope("daily"), Names("users"), Names("types"))
    tables = declare(world)
    world.scope.load(store, reach)
    return tables


def stored_users(store: Store) -> Names:
    """Return the users whom the daily reader knows: nobody, before its first commit."""
    return _stored(store, "daily", Names("users"))


def detach(store: Store) -> None:
    """Untie the state from its journal.

    It still knows its source offsets, so what routers put in a new journal is not counted twice.
    """
    for reader in stored_config(store).readers:
        commit_id, manifest = read_manifest(store, reader)
        if manifest is not None:
            del manifest.outlines["position"]
            store.commit(manifest.commit(reader, commit_id, Changes()))


def _stored(store: Store, reader: str, table: AnyTable) -> AnyTable:
    scope = Scope(reader)
    scope.add(table)
    scope.load(store)
    return table
