"""Opening a store from what the user typed."""

import re
from pathlib import Path

from state.embedded import EmbeddedStore
from state.errors import SettingsError, StateError
from state.store import Store

_SERVER = re.compile(r"^redis[\w+]*:|:[^/\\]*@|^[\w.-]+:\d+(/\d+)?$")
"""A mistyped URL. As a folder it would split the state in two, and might show a password."""


def open_store(location: str | Path, namespace: str, *, create: bool = True) -> Store:
    """Open a Redis URL or a folder. Without `create`, a folder must already hold state."""
    if "://" in str(location):
        from state.redis_store import RedisStore  # Slow to import, and file runs do without.

        return RedisStore(str(location), namespace)
    if _SERVER.search(str(location)):
        raise SettingsError("expected a folder, or for --state a URL such as redis://host:6379/0")
    path = Path(location) / f"{namespace}.sqlite"
    if not create and not path.exists():
        others = ", ".join(sorted(other.stem for other in path.parent.glob("*.sqlite")))
        hint = f" for the namespace {namespace}, only for {others}" if others else ""
        raise StateError(f"there is no state in {location}{hint}")
    return EmbeddedStore(path)
