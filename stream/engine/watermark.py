"""How far event time has surely come.

Each source partition is a *lane* with a clock of its own, and the watermark is the slowest clock.
An event moves its lane's clock, unless it leaps so far that it may be a stray date. A lane that
has nothing to say is carried along by the others, and on a live stream by the wall clock.
"""

import msgspec
import numpy as np

from operators.days import DAY_US, MINUTE_US, SECOND_US
from state.arrays import Array, kernel
from state.scope import Scope
from state.tables import Document
from stream.journal import Record, Span

NEVER = 0
LEAP_US = 2 * DAY_US
CONFIRMING_EVENTS = 1000
"""This many leaping events in a row are no strays. At the end of a lane, `RECENT` are enough."""
RECENT = 3
FAR_US = 400 * DAY_US
CONFIRMING_FAR_EVENTS = 10
"""At the end of a lane, a leap further than `FAR_US` needs this many."""
LIVE_US = 10 * MINUTE_US
"""A stream is live if its newest event was at most this old when it arrived."""
_EXACT_LEADS, _LEADS_KEPT_US = 8, MINUTE_US


class _Lane(msgspec.Struct):
    side: bool = False
    clock_us: int = NEVER
    leaps: int = 0
    """How many of its last events leapt."""
    recent_us: list[int] = msgspec.field(default_factory=lambda: [NEVER] * RECENT)
    busy_at_us: int = NEVER
    """When it last delivered an event ahead of its clock."""


class _Clocks(msgspec.Struct):
    watermark_us: int = NEVER
    lanes: dict[str, _Lane] = {}
    leads: list[tuple[int, int]] = []
    """Wall-clock times, each with the newest trusted event time that had arrived by then."""
    live: bool = False


class Watermark:
    def __init__(self, scope: Scope, idle_after_us: int) -> None:
        self._clocks = scope.add(Document("gate.clocks", _Clocks()))
        self._idle_after_us = idle_after_us

    @property
    def us(self) -> int:
        return self._clocks.value.watermark_us

    @property
    def lead_us(self) -> int:
        """The newest time that any lane has surely reached."""
        clocks = self._clocks.value
        return max(self.us, clocks.leads[-1][1] if clocks.leads else NEVER)

    def pass_events(self, record: Record, span_of: Array, ts_us: Array) -> tuple[Array, Array]:
        """Return the watermark after each of a record's events, and which of them leapt."""
        clocks = self._clocks.value
        self._list_lanes(record)
        marks_us, leapt = np.zeros(len(ts_us), np.int64), np.zeros(len(ts_us), np.bool_)
        if not len(ts_us):
            return marks_us, leapt

        moving = [clocks.lanes[span.lane] for span in record.spans]
        spanned = {span.lane for span in record.spans}
        others_us = [lane.clock_us for name, lane in clocks.lanes.items() if name not in spanned]
        clock_us = np.array([lane.clock_us for lane in moving] + others_us)
        leaps = np.array([lane.leaps for lane in moving])
        recent_us = np.array([lane.recent_us for lane in moving])
        _advance(span_of, ts_us, clock_us, leaps, recent_us, self.us, marks_us, leapt)

        for index, lane in enumerate(moving):
            if leaps[index] > lane.leaps or clock_us[index] > lane.clock_us:
                lane.busy_at_us = record.arrival_us
            lane.leaps, lane.recent_us = int(leaps[index]), recent_us[index].tolist()
            self._trust(lane, int(clock_us[index]), record.arrival_us)
        clocks.watermark_us = int(marks_us[-1])
        return marks_us, leapt

    def pass_notes(self, record: Record) -> None:
        """Take in which lanes were seen at their end."""
        clocks = self._clocks.value
        for lane in clocks.lanes.values() if record.final is not None else ():
            self._confirm_leap(lane, record.arrival_us)
        for span in record.spans:
            if span.at_end_us is not None:
                self._at_end(span, span.at_end_us, record.arrival_us)
        slowest_us = min((lane.clock_us for lane in clocks.lanes.values()), default=NEVER)
        clocks.watermark_us = max(clocks.watermark_us, slowest_us)

    def _list_lanes(self, record: Record) -> None:
        """Every partition of the record's topics holds the watermark back, heard from or not."""
        if not record.spans:
            return
        clocks = self._clocks.value
        listed = {t.lane(p): t.side for t in record.topics for p in range(t.partitions)}
        for name in listed.keys() | {span.lane for span in record.spans}:
            clocks.lanes.setdefault(name, _Lane(side=listed.get(name, False)))
        current = {_topic_id(name) for name in (*listed, record.spans[0].lane)}
        clocks.lanes = {
            name: lane for name, lane in clocks.lanes.items() if _topic_id(name) in current
        }

    def _at_end(self, span: Span, at_end_us: int, arrival_us: int) -> None:
        clocks = self._clocks.value
        lane = clocks.lanes[span.lane]
        self._confirm_leap(lane, arrival_us)
        # A producer's batches reach the partitions at different times, so silence must last.
        settled_us = at_end_us - (0 if lane.side else self._idle_after_us)
        if lane.busy_at_us <= settled_us:
            settled = [lead_us for wall_us, lead_us in clocks.leads if wall_us <= settled_us]
            lane.clock_us = max(lane.clock_us, *settled[-1:], settled_us if clocks.live else NEVER)

    def _confirm_leap(self, lane: _Lane, arrival_us: int) -> None:
        """Trust the leap with which a lane ends, if enough events have made it."""
        if lane.clock_us == NEVER:  # Its first events have nothing to leap from.
            needed = 2
        else:
            far = min(lane.recent_us) > max(lane.clock_us, self.lead_us) + FAR_US
            needed = CONFIRMING_FAR_EVENTS if far else RECENT
        if lane.leaps >= needed:
            trusted_us, lane.leaps = _settle(np.array(lane.recent_us[-lane.leaps :]))
            self._trust(lane, trusted_us, arrival_us)

    def _trust(self, lane: _Lane, ts_us: int, arrival_us: int) -> None:
        """Move a lane's clock to the time of one of its events."""
        if ts_us <= lane.clock_us:
            return
        lane.clock_us = ts_us
        clocks = self._clocks.value
        last_wall_us, lead_us = clocks.leads[-1] if clocks.leads else (NEVER, NEVER)
        if ts_us > lead_us:
            clocks.live = arrival_us - ts_us <= LIVE_US
            clocks.leads.append((max(last_wall_us, arrival_us), ts_us))
            self._thin_leads()

    def _thin_leads(self) -> None:
        """Keep the latest few, and one a second before them. A missing one only delays a close."""
        leads = self._clocks.value.leads
        if len(leads) > _EXACT_LEADS + 1:
            (earlier_us, _), (later_us, _) = leads[-_EXACT_LEADS - 2 : -_EXACT_LEADS]
            if earlier_us // SECOND_US == later_us // SECOND_US:
                del leads[-_EXACT_LEADS - 2]
        while len(leads) > 1 and leads[1][0] < leads[-1][0] - self._idle_after_us - _LEADS_KEPT_US:
            del leads[0]


def _topic_id(lane: str) -> str:
    return lane.rpartition("/")[0]


@kernel
def _settle(recent_us: Array) -> tuple[int, int]:
    """Trust the earliest of some times, and those that follow with no leap. Count the others."""
    trusted_us = recent_us[0]
    for ts_us in recent_us:
        trusted_us = min(trusted_us, ts_us)
    leaps = 0
    for _ in recent_us:
        leaps = 0
        for ts_us in recent_us:
            if ts_us > trusted_us + LEAP_US:
                leaps += 1
            else:
                trusted_us = max(trusted_us, ts_us)
    return trusted_us, leaps


@kernel
def _advance(
    lane_of: Array,
    ts_us: Array,
    clock_us: Array,
    leaps: Array,
    recent_us: Array,
    watermark_us: int,
    marks_us: Array,
    leapt: Array,
) -> None:
    for event in range(len(ts_us)):
        lane, trusted_us = lane_of[event], ts_us[event]
        for place in range(RECENT - 1):
            recent_us[lane, place] = recent_us[lane, place + 1]
        recent_us[lane, RECENT - 1] = trusted_us

        from_us = max(clock_us[lane], watermark_us)
        leapt[event] = trusted_us > from_us + LEAP_US
        leaps[lane] = leaps[lane] + 1 if leapt[event] else 0
        if leaps[lane] >= (RECENT if from_us == NEVER else CONFIRMING_EVENTS):
            trusted_us, leaps[lane] = _settle(recent_us[lane])
        elif leapt[event]:
            trusted_us = NEVER

        if trusted_us > clock_us[lane]:
            was_slowest = clock_us[lane] <= watermark_us
            clock_us[lane] = trusted_us
            if was_slowest:
                for other_us in clock_us:
                    trusted_us = min(trusted_us, other_us)
                watermark_us = max(watermark_us, trusted_us)
        marks_us[event] = watermark_us
