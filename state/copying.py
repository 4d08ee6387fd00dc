"""Copying all state from one store to another, which is both backup and restore."""

from state.errors import StateError
from state.store import Changes, Commit, Store

_ATTEMPTS = 20


def copy_state(source: Store, target: Store) -> list[str]:
    """Copy each scope as of one of its commits into an empty store, and return their names.

    Writers may carry on meanwhile. Scopes need not be of one moment, since each reader's holds
    its own place in the journal.
    """
    scopes = sorted(source.buckets())
    if not scopes:
        raise StateError("there is no state to copy in this store and namespace")
    if target.buckets():
        raise StateError("the target already holds state; use an empty folder or namespace")
    target.commit(*(_whole(source, scope) for scope in scopes))
    return scopes


def _whole(source: Store, scope: str) -> Commit:
    for _ in range(_ATTEMPTS):
        listed_at, _found = source.read(scope, {})
        commit_id, found = source.read(scope, dict.fromkeys(source.buckets().get(scope, [])))
        if commit_id == listed_at:  # Otherwise a commit may have added a bucket since the listing.
            return Commit(scope, "", commit_id, Changes(puts=found))
    raise StateError(f"the {scope} state changes too quickly to be copied; stop its workers first")
