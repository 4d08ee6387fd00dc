"""Each task's latest scores, kept so that one user's can be read at little cost."""

import io
import uuid
from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import msgspec
import polars as pl

from state.store import Changes, Store
from stream.engine.stored import stored_users
from stream.scoring.shelf import Shelf

_KEPT_RANKS = 1000
_RECORDS_PER_COMMIT = 2000  # The store serves nobody else during a commit, so each is short.


class _Scoring(msgspec.Struct):
    bucket: str = ""
    """Holds a record for each user."""
    draft: str = ""
    """The bucket that is being filled, or that a killed job left."""
    day: str = ""
    ranking: list[str] = []


def keep_scores(
    store: Store, records: pl.DataFrame, ranking: pl.Series, erased: Callable[[], list[str]]
) -> None:
    """Replace a task's scores, all at once, unless those kept are of a later day.

    `erased` names the users who have been erased since the state was read.
    """
    shelf, draft = _shelf(store), uuid.uuid4().hex
    task, day = records.select("task", "day").row(0)

    def begin(scorings: dict[str, _Scoring], changes: Changes) -> None:
        scoring = scorings.setdefault(task, _Scoring())
        if day >= scoring.day:
            changes.drops += filter(None, [scoring.draft])
            scoring.draft = draft

    def fill(part: pl.DataFrame, scorings: dict[str, _Scoring], changes: Changes) -> None:
        if scorings[task].draft == draft:  # Otherwise a later scoring has taken over.
            part.write_ndjson(lines := io.BytesIO())
            users = part["user"].cast(pl.Binary)
            changes.puts[draft] = dict(zip(users, lines.getvalue().splitlines(), strict=True))

    def finish(scorings: dict[str, _Scoring], changes: Changes) -> None:
        if scorings[task].draft == draft:
            changes.drops += filter(None, [scorings[task].bucket])
            scorings[task] = _Scoring(draft, "", day, ranking.head(_KEPT_RANKS).to_list())
            _erase(erased(), scorings, changes)

    shelf.change(begin)
    for part in records.iter_slices(_RECORDS_PER_COMMIT):
        shelf.change(partial(fill, part))
    shelf.change(finish)


def user_scores(store: Store, user: str) -> list[dict[str, Any]]:
    """Return a user's latest score record for each task."""
    shelf = _shelf(store)
    return [record for each in shelf.entries().values() for record in _records(shelf, each, [user])]


def top_risk(store: Store, task: str, n: int) -> list[dict[str, Any]]:
    """Return the latest records of the `n` users most at risk, up to a thousand."""
    shelf = _shelf(store)
    scoring = shelf.entries().get(task, _Scoring())
    return _records(shelf, scoring, scoring.ranking[:n])


def erase_scores(store: Store, user: str) -> None:
    """Remove a user's scores. Call it once the daily reader has committed the erasure.

    The ids that were linked to the user went with them, and so did the links. So the scores of
    every id that the reader no longer knows are removed too.
    """
    shelf = _shelf(store)

    def erase(scorings: dict[str, _Scoring], changes: Changes) -> None:
        scored = list({key.decode() for name in _buckets(scorings) for key in shelf.fetch(name)})
        _erase([user, *compress(scored, stored_users(store).find(scored) < 0)], scorings, changes)

    shelf.change(erase)


def _erase(users: list[str], scorings: dict[str, _Scoring], changes: Changes) -> None:
    changes.scrub = bool(users)
    gone = set(users)
    for scoring in scorings.values():
        scoring.ranking = [user for user in scoring.ranking if user not in gone]
    for bucket in _buckets(scorings):
        changes.deletes[bucket] = [user.encode() for user in users]


def _buckets(scorings: dict[str, _Scoring]) -> list[str]:
    return [name for each in scorings.values() for name in (each.bucket, each.draft) if name]


def _records(shelf: Shelf[_Scoring], scoring: _Scoring, users: list[str]) -> list[dict[str, Any]]:
    keys = [user.encode() for user in users]
    found = shelf.fetch(scoring.bucket, keys)
    return [msgspec.json.decode(found[key]) for key in keys if key in found]


def _shelf(store: Store) -> Shelf[_Scoring]:
    return Shelf(store, "scores", _Scoring)
