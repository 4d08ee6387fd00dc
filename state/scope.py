"""The tables of one writer, loaded and committed together."""

import uuid
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from state.errors import FencedError, StateError
from state.store import Changes, Commit, Entries, Store, Wanted
from state.tables import Document, Reach, Table

FORMAT_VERSION = 1

_MANIFEST, _MANIFEST_KEY = "manifest", b"json"
AnyTable = TypeVar("AnyTable", bound=Table)


class Manifest(msgspec.Struct):
    """What a commit says about itself."""

    format: int
    settings: dict[str, Any]
    """The settings that gave the tables their meaning, by key."""
    outlines: dict[str, Any]

    def commit(self, scope: str, parent: str, changes: Changes) -> Commit:
        changes.put(_MANIFEST, _MANIFEST_KEY, msgspec.json.encode(self))
        return Commit(scope, parent, uuid.uuid4().hex, changes)


class Scope:
    """A set of tables. `settings` are those that must not change once something is stored."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.settings: dict[str, Any] = {}
        self.commit_id = ""
        self._erasing = False
        self._tables: dict[str, Table] = {}

    def __iter__(self) -> Iterator[Table]:
        return iter(self._tables.values())

    def add(self, table: AnyTable) -> AnyTable:
        assert table.name not in self._tables, f"two tables are named {table.name}"
        self._tables[table.name] = table
        return table

    def load(self, store: Store, reach: Reach = Reach()) -> None:  # noqa: B008
        """Fill the empty tables from the store's last commit, if it has one."""
        while True:
            commit_id, manifest = read_manifest(store, self.name)
            if manifest is None:
                return
            self._check_settings(manifest.settings)
            stored = [(t, manifest.outlines[t.name]) for t in self if t.name in manifest.outlines]
            stored = [
                (t, o) for t, o in stored if isinstance(t, Document) or not reach.documents_only
            ]
            wanted = {k: v for t, outline in stored for k, v in t.wanted(outline, reach).items()}
            read_id, found = store.read(self.name, wanted)
            if read_id == commit_id:  # Otherwise a commit came between the two reads.
                break
        for table in () if reach.whole else self:
            table.partial = lambda wanted: store.read(self.name, wanted)[1]
        for table, outline in stored:
            table.load(outline, found)
        self.commit_id = commit_id
        self.settings = manifest.settings | self.settings

    def recall(self, store: Store) -> None:
        """Load all history, to erase from it. The last checkpoint must be stored by now."""

        def read(wanted: Wanted) -> dict[str, Entries]:
            commit_id, found = store.read(self.name, wanted)
            if commit_id != self.commit_id:
                raise FencedError(self.name)
            return found

        self._erasing = True
        for table in self:
            table.recall(read)

    def checkpoint(self) -> Commit:
        """Copy what has changed into a commit. If it is never stored, discard this scope."""
        changes, self._erasing = Changes(scrub=self._erasing), False
        outlines = {table.name: table.save(changes) for table in self}
        manifest = Manifest(FORMAT_VERSION, self.settings, outlines)
        commit = manifest.commit(self.name, self.commit_id, changes)
        self.commit_id = commit.id
        return commit

    def _check_settings(self, stored: dict[str, Any]) -> None:
        for key in sorted(stored.keys() & self.settings):
            was, now = (
                msgspec.json.encode(side[key], order="sorted").decode()
                for side in (stored, self.settings)
            )
            if was != now:
                raise StateError(
                    f"{key}: the state was built with {was}, not {now}; "
                    "restore that setting, or build new state in another folder or namespace"
                )


def read_manifest(store: Store, scope: str) -> tuple[str, Manifest | None]:
    """Return a scope's last commit id and its manifest, which is None before the first commit."""
    commit_id, found = store.read(scope, {_MANIFEST: [_MANIFEST_KEY]})
    if not found[_MANIFEST]:
        return commit_id, None
    content = msgspec.json.decode(found[_MANIFEST][_MANIFEST_KEY])
    if content["format"] != FORMAT_VERSION:
        raise StateError(
            f"the state has format {content['format']}, and this release reads {FORMAT_VERSION}"
        )
    return commit_id, msgspec.convert(content, Manifest)
