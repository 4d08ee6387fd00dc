"""What a run gave, and comparing it with one clean embedded run."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from state.scope import Scope
from state.tables import Document
from stream.engine.ledger import Ledger

DAY_LEVEL = ("features", "friendships", "activity", "rates")


@dataclass
class Results:
    ledger: Ledger
    records: dict
    """For each output, the records that stand, by id."""
    users: dict
    """What the daily reader's stored state says of some users."""


def stored_ledger(store, reader="daily"):
    scope = Scope(reader)
    ledger = scope.add(Document("gate.ledger", Ledger()))
    scope.load(store)
    return ledger.value


def standing(lines):
    """Keep the highest version of each record, as a consumer would."""
    records = sorted(map(json.loads, lines), key=lambda record: record["version"])
    return {record["id"]: record for record in records}


def close(first, second):
    """Say whether two JSON values are equal, to the rounding of published numbers."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(close(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(close, first, second))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-6, abs_tol=2e-6)
    return first == second


def assert_same_records(name, found, expected):
    wrong = [
        (found.get(key), expected.get(key))
        for key in sorted(found.keys() | expected.keys())
        if found.get(key) != expected.get(key) and not close(found.get(key), expected.get(key))
    ]
    assert not wrong, f"{len(wrong)} of {len(expected)} {name} differ; the first: {wrong[0]}"


def assert_same(found, expected, outputs=DAY_LEVEL):
    """Check the ledger, the records and the stored state."""
    tally = found.ledger.tally()
    assert tally == expected.ledger.tally(), f"{tally} is not {expected.ledger.tally()}"
    assert tally.read == (
        tally.applied + tally.duplicates + tally.parked + sum(tally.rejected.values())
    )
    assert expected.records["features"], "no day closed"
    for name in outputs:
        assert_same_records(name, found.records[name], expected.records[name])
    assert len(found.records["rejected"]) == sum(tally.rejected.values())
    assert_same_records("users", found.users, expected.users)


def top_1(results):
    """Return the share of next actions that came true."""
    walks = defaultdict(list)
    for record in results.records["next-action"].values():
        walks[record["user"]].append(record)
    hits = [
        before["actions"][:1] == [after["after"]]
        for walk in walks.values()
        for before, after in pairwise(sorted(walk, key=lambda r: (r["ts"], r["id"])))
    ]
    return sum(hits) / len(hits)
