"""Reading one user from a store, with no worker running, at a cost that others do not raise."""

from typing import Any

import msgspec
import numpy as np

from state.store import Store
from state.tables import Names, Reach
from stream.config import Config
from stream.decode.texts import spelled_id
from stream.engine.reader import Reader
from stream.engine.stored import stored_config
from stream.scoring.latest import user_scores


def describe_user(user: str, store: Store) -> dict[str, Any] | None:
    """Return all that the last commits know of a user, or None if they do not know the user."""
    user, config = spelled_id(user), stored_config(store)
    described: dict[str, Any] = {}
    for name in config.readers:
        described |= _described_by(name, user, config, store)
    if described and (scores := user_scores(store, user)):
        described["scores"] = scores
    return msgspec.to_builtins({"user": user, **described}) if described else None


def _described_by(name: str, user: str, config: Config, store: Store) -> dict[str, Any]:
    code = Names("users").stored_code(lambda wanted: store.read(name, wanted)[1], user)
    if code is None:
        return {}
    reader = Reader(name, config, store, Reach(user=code))
    # Between the two reads, an erasure may have passed the code on to someone else.
    return reader.describe(code) if reader.world.users.texts(np.array([code]))[0] == user else {}
