"""Inferred friendships beside plain counting, and real co-occurrence beside the null."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, cast

import numpy as np
import polars as pl

from habitus.admission import blank_reader
from habitus.evaluation.replay import Recording
from operators.base import Day, Operator, Outputs, World
from operators.friendship import Friendship
from operators.friendship.graph import Graph
from operators.friendship.operator import FRIENDSHIPS
from operators.friendship.options import Options
from operators.friendship.threshold import LEAST_COUNT, THRESHOLDS, by_count, reaching
from operators.friendship.totals import EVIDENCE_UNIT, pair_code
from operators.friendship.visits import NULL_SHIFT_DAYS
from state.arrays import Array, distinct
from state.tables import Rows

_PAPER_THRESHOLD = 20
_MOST_BEHAVIORS = 6


@dataclass(frozen=True)
class Friendships:
    """What a replay of the friendship operator gave."""

    operator: Friendship
    """As the last close left it."""
    records: pl.DataFrame
    graphs: dict[int, dict[str, Array]]
    """The codes `user` and `friend` of all friendships, after each day that changed any."""


class RecordedFriendship(Operator):
    """Stands in for the operator in a further replay, so that meetings are counted only once.

    Every replay of a recording gives its users the same codes.
    """

    name = Friendship.name

    def __init__(self, world: World, friendships: Friendships) -> None:
        super().__init__(world)
        self._graphs = friendships.graphs
        self._present = Graph(world).present

    def on_day(self, day: Day, upstream: Mapping[str, Rows]) -> Outputs:
        if day.number in self._graphs:
            self._present.replace(**self._graphs[day.number])
        return {}

    def shared(self) -> Rows:
        return self._present


def replay_friendship(recording: Recording, **changes: Any) -> Friendships:
    reader = blank_reader("daily", recording.config, ["friendship"], friendship=changes)
    operator = cast(Friendship, reader.operators["friendship"])
    parts, graphs = [pl.DataFrame(schema=FRIENDSHIPS)], {}
    for name, rows in recording.play(reader):
        if name == "friendships":
            parts.append(rows)
            graph = {end: operator.shared()[end].copy() for end in ("user", "friend")}
            graphs[operator.progress.value.last_day] = graph
    return Friendships(operator, pl.concat(parts), graphs)


def evaluate_friendship(recording: Recording, friendships: Friendships) -> dict[str, Any]:
    """Judge the friendships that stand at the end. The result is `{"missing": statement}`, or:

    {"horizon_days": int, "crowded_visits": int,
     "true_pairs": those between users with events, or null if none were given,
     "rules": {name: {"baseline": bool, "pairs": int, "precision", "recall": float or null}},
     "behaviors": {name: {"threshold": evidence or null, "evidence": [levels],
                          "real": [pairs that reach each], "null": [the same]}},
     "changes": {"days": [...], "starts": [...], "ends": [...]}}
    """
    options = recording.config.settings.section("friendship", Options)
    operator = friendships.operator
    counts, present, progress = operator.counts, operator.graph.present, operator.progress.value
    if options.types == ():
        return {"missing": "Friendship is off: `types` under [friendship] is empty."}
    if not counts.real.histogram(counts.behaviors).any():
        return {
            "missing": f"No two users were at one place within {options.window} of each other in "
            f"the last {options.horizon.days} days. A place is an event's object, or a type that "
            "is listed under [friendship]."
        }
    days_seen = progress.last_day - (progress.first_day or 0) + 1
    if days_seen <= NULL_SHIFT_DAYS:
        return {
            "missing": f"Friendship needs over {NULL_SHIFT_DAYS} days of events, to compare each "
            f"week with the one before. There are {days_seen}."
        }

    share_seen = min(Fraction(days_seen, options.horizon.days), Fraction(1))
    naive = {
        f"The paper's {_PAPER_THRESHOLD} meetings": by_count(counts, _PAPER_THRESHOLD, share_seen),
        f"Any {LEAST_COUNT} meetings": by_count(counts, LEAST_COUNT, Fraction(1)),
    }
    truth = _true_pairs(recording, operator)
    is_automatic = options.threshold == "auto"
    own_rule = "Automatic threshold" if is_automatic else f"Threshold of {options.threshold:g}"
    rules = {
        own_rule: _judged(pair_code(present["user"], present["friend"]), truth, baseline=False),
        **{name: _judged(rule.may_start, truth, baseline=True) for name, rule in naive.items()},
    }
    changes = friendships.records.group_by(days="day", maintain_order=True).agg(
        starts=pl.col("friends").sum(), ends=pl.col("friends").not_().sum()
    )
    # Only the automatic threshold counts the null.
    with_null = friendships if is_automatic else replay_friendship(recording, threshold="auto")
    return {
        "horizon_days": options.horizon.days,
        "crowded_visits": progress.crowded_visits,
        "true_pairs": None if truth is None else len(truth),
        "rules": rules,
        "behaviors": _curves(with_null.operator),
        "changes": changes.to_dict(as_series=False),
    }


def _true_pairs(recording: Recording, operator: Friendship) -> Array | None:
    if recording.true_friends is None:
        return None
    ends = pl.col("user", "friend")
    is_seen = ends.is_in(recording.events["user"].unique().implode())
    pairs = recording.true_friends.filter(pl.all_horizontal(is_seen)).select(ends)
    return distinct(pair_code(*(operator.world.users.find(end.to_list()) for end in pairs)))


def _judged(pairs: Array, truth: Array | None, *, baseline: bool) -> dict[str, Any]:
    pairs = distinct(pairs)
    judged = {"baseline": baseline, "pairs": len(pairs), "precision": None, "recall": None}
    if truth is None or not len(truth):
        return judged
    hits = len(np.intersect1d(pairs, truth, assume_unique=True))
    precision = hits / len(pairs) if len(pairs) else None
    return judged | {"precision": precision, "recall": hits / len(truth)}


def _curves(operator: Friendship) -> dict[str, Any]:
    """Count the real and null pairs that reach each level, for the behaviours with most."""
    counts, curves = operator.counts, {}
    real, null = (reaching(sums.histogram(counts.behaviors)) for sums in (counts.real, counts.null))
    null = null * 2 ** counts.thinning.astype(np.int64)[:, None]
    names = operator.visits.behaviors.texts(np.arange(counts.behaviors)).to_list()
    busiest = sorted(np.flatnonzero(real[:, 0]), key=lambda code: (-real[code, 0], names[code]))
    for code in busiest[:_MOST_BEHAVIORS]:
        reached = real[code] + null[code] > 0
        threshold = float(operator.automatic.in_force["evidence"][code])
        curves[names[code]] = {
            "threshold": threshold / EVIDENCE_UNIT or None,
            "evidence": (THRESHOLDS[reached] / EVIDENCE_UNIT).tolist(),
            "real": real[code, reached].tolist(),
            "null": null[code, reached].tolist(),
        }
    return curves
