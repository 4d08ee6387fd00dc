"""What has become of the input."""

from collections import Counter
from dataclasses import dataclass

import msgspec
import numpy as np
import polars as pl

from operators.base import Batch
from operators.days import DAY_US
from stream.engine.tombstones import REASON as ERASED
from stream.engine.watermark import FAR_US
from stream.rejections import count_reasons, sources

_EXAMPLES_PER_REASON = 3


@dataclass(frozen=True)
class Tally:
    """`read` equals `applied` + `duplicates` + `parked` + the sum of `rejected`."""

    read: int
    applied: int
    duplicates: int
    rejected: dict[str, int]
    """By kind of reason, commonest first."""
    parked: int
    """Events dated so far past all others that their days wait for more events to confirm them."""
    late: int
    """Of the applied events, those that corrected a closed day."""

    def since(self, earlier: "Tally") -> "Tally":
        return Tally(
            self.read - earlier.read,
            self.applied - earlier.applied,
            self.duplicates - earlier.duplicates,
            dict((Counter(self.rejected) - Counter(earlier.rejected)).most_common()),
            self.parked - earlier.parked,
            self.late - earlier.late,
        )


class Ledger(msgspec.Struct):
    read: int = 0
    accepted: int = 0
    duplicates: int = 0
    late: int = 0
    rejected: dict[str, int] = {}
    examples: dict[str, list[str]] = {}
    """The sources of the latest rejections of each kind. Their content may name users."""
    open_hour: int = 0
    """The last midnight or declared hour that the watermark has passed, counted from 1970."""
    trusted_day: int = 0
    """The newest day that is known to be no stray date."""
    ahead: dict[int, int] = {}
    """How many events each later day has."""

    @property
    def open_day(self) -> int:
        """The first day that has not closed, or 0 before the watermark is known."""
        return self.open_hour // 24

    @property
    def first_parked_day(self) -> int:
        return self.trusted_day + FAR_US // DAY_US + 1 if self.trusted_day else 2**31 - 1

    @property
    def last_day(self) -> int:
        """The newest day with events that are not parked, or 0."""
        return max([self.trusted_day, *(day for day in self.ahead if day < self.first_parked_day)])

    def tally(self) -> Tally:
        parked = sum(count for day, count in self.ahead.items() if day >= self.first_parked_day)
        rejected = dict(Counter(self.rejected).most_common())
        return Tally(
            self.read, self.accepted - parked, self.duplicates, rejected, parked, self.late
        )

    def accept(self, batch: Batch) -> None:
        self.accepted += len(batch)
        self.late += int(batch.late.sum())
        days, counts = np.unique(batch.day[batch.ahead], return_counts=True)
        for day, count in zip(days.tolist(), counts.tolist(), strict=True):
            self.ahead[day] = self.ahead.get(day, 0) + count
        self.trusted_day = int(batch.day.max(initial=self.trusted_day, where=~batch.ahead))

    def trust(self, day: int) -> None:
        """Note that event time has surely reached this day."""
        self.trusted_day = max([self.trusted_day, *(d for d in self.ahead if d <= day)])
        self.ahead = {d: count for d, count in self.ahead.items() if d > self.trusted_day}

    def erase(self, text: str) -> None:
        """Drop the examples whose source holds an id, as a file of one user's events may."""
        for kind, examples in self.examples.items():
            self.examples[kind] = [source for source in examples if text not in source]

    def reject(self, rows: pl.DataFrame) -> None:
        for kind, count in count_reasons(rows).items():
            self.rejected[kind] = self.rejected.get(kind, 0) + count
            if ERASED.startswith(kind):  # Its source may be a file that is named after the user.
                continue
            latest = rows.filter(pl.col("reason").str.starts_with(kind)).tail(_EXAMPLES_PER_REASON)
            examples = [*self.examples.get(kind, []), *sources(latest)]
            self.examples[kind] = examples[-_EXAMPLES_PER_REASON:]
