"""Small JSON entries in a scope that several processes may write."""

import uuid
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from state.errors import FencedError
from state.store import Changes, Commit, Store

Entry = TypeVar("Entry", bound=msgspec.Struct)
Result = TypeVar("Result")
_INDEX = "index"


class Shelf(Generic[Entry]):
    """An entry for each task. Bulky things go in other buckets of the scope, which entries name."""

    def __init__(self, store: Store, scope: str, kind: type[Entry]) -> None:
        self._store, self._scope, self._kind = store, scope, kind

    def entries(self) -> dict[str, Entry]:
        return self._read()[1]

    def fetch(self, bucket: str, keys: list[bytes] | None = None) -> dict[bytes, bytes]:
        """Read some keys of a bucket, or all of it."""
        return self._store.read(self._scope, {bucket: keys})[1][bucket]

    def change(self, edit: Callable[[dict[str, Entry], Changes], Result]) -> Result:
        """Commit what `edit` does to the entries and adds to the changes, or nothing if it raises.

        It is called again whenever another process got in first.
        """
        while True:
            (parent, entries), changes = self._read(), Changes()
            before = {task: msgspec.json.encode(entry) for task, entry in entries.items()}
            result = edit(entries, changes)
            for task, entry in entries.items():
                if (content := msgspec.json.encode(entry)) != before.get(task):
                    changes.put(_INDEX, task.encode(), content)
            try:
                self._store.commit(Commit(self._scope, parent, uuid.uuid4().hex, changes))
            except FencedError:
                continue
            return result

    def _read(self) -> tuple[str, dict[str, Entry]]:
        head, found = self._store.read(self._scope, {_INDEX: None})
        return head, {
            task.decode(): msgspec.json.decode(content, type=self._kind)
            for task, content in sorted(found[_INDEX].items())
        }
