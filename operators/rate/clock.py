"""A clock that stands still on missing days and between terms."""

import msgspec
import numpy as np

from operators.base import Day, Events, World
from operators.days import DAY_US, MINUTE_US, day_number, weekday
from operators.outage import OutageWatch
from operators.rate.model import PERIOD_DAYS
from state.arrays import Array
from state.tables import Document

_MISSING_SHARE = 0.25
_MIN_USUAL_VISITORS = 5  # With fewer, an empty day is no surprise.
_LEARNING_RATE = 0.3


class _Time(msgspec.Struct):
    counted_days: int = 0
    usual_visitors: list[float] = msgspec.field(default_factory=lambda: [0.0] * 7)
    """By weekday."""


class Clock:
    """Counts days, and cuts them into periods. Its instants are microseconds from its start."""

    def __init__(self, world: World) -> None:
        self._time = world.scope.add(Document("rate.clock", _Time()))
        self._outages = OutageWatch(world.scope, "rate")
        self._terms = [(day_number(t.start), day_number(t.end)) for t in world.settings.terms]

    @property
    def now_us(self) -> int:
        """The start of the day that is to close next."""
        return self._time.value.counted_days * DAY_US

    @property
    def period(self) -> int:
        return self._time.value.counted_days // PERIOD_DAYS

    @property
    def period_start_us(self) -> int:
        return self.period * PERIOD_DAYS * DAY_US

    def tick(self) -> None:
        self._time.value.counted_days += 1

    def instants_us(self, events: Events, today: int) -> Array:
        days = events.day.astype(np.int64) - today
        minutes = events.minute.astype(np.int64)
        at_us: Array = self.now_us + days * DAY_US + minutes * MINUTE_US + events.ts_us % MINUTE_US
        return at_us

    def counts(self, day: Day) -> bool:
        """Learn how busy such a day is, and tell whether it counts."""
        if self._is_between_terms(day.number):
            return False
        visitors = int(np.count_nonzero(np.bincount(day.events.user)))
        # To the watch every empty day is an outage, but a few users may all just stay away.
        if visitors and self._outages.observe(day.number, day.events):
            return False
        by_weekday, today = self._time.value.usual_visitors, weekday(day.number)
        # The less of the two, so that neither one crowded day nor a closed Sunday sets the bar.
        typical = sorted(by_weekday)[3]
        usual = min(by_weekday[today], typical)
        if usual >= _MIN_USUAL_VISITORS and not visitors:
            return False
        by_weekday[today] += _LEARNING_RATE * (visitors - by_weekday[today])
        return visitors >= _MISSING_SHARE * usual or _MISSING_SHARE * usual < _MIN_USUAL_VISITORS

    def _is_between_terms(self, day: int) -> bool:
        begun = sum(start <= day for start, _ in self._terms)
        ended = sum(end < day for _, end in self._terms)
        return 0 < begun == ended < len(self._terms)
