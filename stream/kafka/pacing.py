"""Keeping partitions level in event time.

Readers hold an event in memory until its day closes, and a day waits for the slowest partition.
So a partition that gets too far ahead of one with a backlog is paused.
"""

from collections import deque

from operators.days import DAY_US

EVENTS_AHEAD = 1_000_000
"""How many events all partitions together may have journalled ahead of the slowest one's day."""
_LEAST_SHARE = 50_000


class Pace:
    """What one partition has journalled that may still be ahead of the others."""

    def __init__(self) -> None:
        self.time_us = 0
        """The event time that it has reached, or 0."""
        self._batches: deque[tuple[int, int]] = deque()

    def add(self, median_us: int, events: int) -> None:
        self.time_us = median_us
        self._batches.append((median_us, events))

    def is_ahead(self, slowest_us: int | None, partitions: int) -> bool:
        """`slowest_us` is the least time of the partitions with a backlog, if any has one."""
        while self._batches and (slowest_us is None or self._batches[0][0] <= slowest_us + DAY_US):
            self._batches.popleft()
        if slowest_us is None or self.time_us <= slowest_us:  # The slowest never waits.
            return False
        ahead = sum(events for _, events in self._batches)
        return ahead > max(EVENTS_AHEAD // partitions, _LEAST_SHARE)
