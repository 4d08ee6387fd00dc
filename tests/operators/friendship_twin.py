"""Co-occurrence counts, straight from their definitions and from all events at once."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from operators.friendship.totals import EVIDENCE_UNIT
from state.arrays import digests

WEEK_S = 7 * 86_400


class Visit(NamedTuple):
    ts: int
    key: int
    user: str
    behavior: str
    spot: tuple
    day: int


def visits_of(events, window_s, behavior_of, types, timezone):
    everyone = {
        Visit(
            event["ts"],
            int(digests([event["user"].encode()])[0]),
            event["user"],
            behavior_of.get(event["type"], event["type"]),
            ("object", event["object"]) if event["object"] else ("type", event["type"]),
            datetime.fromtimestamp(event["ts"], ZoneInfo(timezone)).toordinal() - 719_163,
        )
        for event in events
        if (event["object"] if types is None else event["type"] in types)
    }
    return [
        visit
        for visit in everyone
        if not any(
            (other.user, other.behavior, other.spot) == (visit.user, visit.behavior, visit.spot)
            and 0 < visit.ts - other.ts <= window_s
            for other in everyone
        )
    ]


def totals(visits, days, window_s, once_per_day):
    """Return the real and the null totals: {(user, friend, behaviour): (count, evidence)}."""
    real, null = defaultdict(list), defaultdict(list)
    for visit in visits:
        if visit.day not in days:
            continue
        others = [
            other
            for other in visits
            if (other.behavior, other.spot) == (visit.behavior, visit.spot)
            and other.user != visit.user
            and other.day <= visit.day
        ]
        now = [other for other in others if abs(other.ts - visit.ts) <= window_s]
        then = [other for other in others if abs(other.ts + WEEK_S - visit.ts) <= window_s]
        has_null = any((v.behavior, v.day + 7) == (visit.behavior, visit.day) for v in visits)
        earlier = [other for other in now if other < visit]
        moved = [other for other in then if (other.key - visit.key) % 2**64 < 2**63]
        for meetings, partners, here, there in (real, earlier, now, then), (null, moved, then, now):
            for partner in partners:
                worth = min(EVIDENCE_UNIT, EVIDENCE_UNIT * max(len(there), 1) // len(here))
                pair = (*sorted([visit.user, partner.user]), visit.behavior)
                meetings[pair, visit.day].append(worth if has_null else 0)
    return _summed(real, once_per_day), _summed(null, once_per_day)


def _summed(meetings, once_per_day):
    sums = {}
    for (pair, _), worths in meetings.items():
        counted = [max(worths)] if once_per_day else worths
        count, evidence = sums.get(pair, (0, 0))
        sums[pair] = count + len(counted), evidence + sum(counted)
    return sums
