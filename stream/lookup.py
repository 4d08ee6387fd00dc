"""Reading one user from a store, with no worker running."""

from typing import Any

import msgspec

from state.scope import Scope
from state.store import Store
from state.tables import Names, Reach
from stream.engine.reader import Reader
from stream.engine.stored import stored_config


def describe_user(user: str, store: Store) -> dict[str, Any] | None:
    """Return all that the last commits know of a user, or None if they do not know the user."""
    config = stored_config(store)
    described: dict[str, Any] = {}
    for name in config.readers:
        scope = Scope(name)
        users = scope.add(Names("users"))
        scope.load(store)
        if (code := int(users.find([user])[0])) >= 0:
            described |= Reader(name, config, store, Reach(user=code)).describe(code)
    return msgspec.to_builtins({"user": user, **described}) if described else None
