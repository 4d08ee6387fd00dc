"""Opening a store from what the user typed."""

from pathlib import Path

from state.embedded import EmbeddedStore
from state.errors import StateError
from state.store import Store


def open_store(location: str | Path, namespace: str, *, create: bool = True) -> Store:
    """Open a Redis URL or a folder. Without `create`, a folder must already hold state."""
    if "://" in str(location):
        from state.redis_store import RedisStore  # Slow to import, and file runs do without.

        return RedisStore(str(location), namespace)
    path = Path(location) / f"{namespace}.sqlite"
    if not create and not path.exists():
        raise StateError(f"there is no state in {location}")
    return EmbeddedStore(path)
