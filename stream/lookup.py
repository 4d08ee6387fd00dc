"""Reading one user from a store, with no worker running."""

from typing import Any

import msgspec

from state.errors import StateError
from state.scope import Scope
from state.store import Store
from state.tables import Document, Names, Reach
from stream.config import Config
from stream.engine.reader import READERS, Reader, Setup


def describe_user(user: str, store: Store) -> dict[str, Any] | None:
    """Return all that the last commits know of a user, or None if they do not know the user."""
    described: dict[str, Any] = {}
    committed = False
    for name in READERS:
        scope = Scope(name)
        users, setup = scope.add(Names("users")), scope.add(Document("setup", Setup()))
        scope.load(store)
        committed |= bool(scope.commit_id)
        if (code := int(users.find([user])[0])) >= 0:
            reader = Reader(name, Config(setup.value.table), store, Reach(user=code))
            described |= reader.describe(code)
    if not committed:
        raise StateError("there is no state yet in this store and namespace")
    return msgspec.to_builtins({"user": user, **described}) if described else None
