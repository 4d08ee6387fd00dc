"""What is known of a period. Users are row numbers, the same in every part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from state.arrays import Array


@dataclass(frozen=True)
class Record:
    """A period from its first day on. Each part is dated, so it can be read as of any day."""

    first_day: int
    keys: Array
    """Each user's hash."""
    days: Sequence[sparse.csr_array]
    """For each day, users by the columns of all behaviours."""
    widths: Sequence[int]
    """How many columns each behaviour has."""
    sums: Sequence[bool]
    """For each column, whether it is a sum of values, and not a count."""
    context: pl.DataFrame
    """`day`, `name`, `value`."""
    profiles: pl.DataFrame
    """`user`, `day`, `name`, `value`, in the order of the days from which they hold."""
    past: pl.DataFrame
    """The outcomes of earlier periods: `user`, `day`, `value`, in the order of their days."""
    friends: Callable[[int], sparse.csr_array]
    """The symmetric adjacency matrix once a day had closed."""

    def last_day(self, days: int) -> int:
        """Return the day on which the first `days` days, or all that there are, have been seen."""
        return self.first_day + min(days, len(self.days)) - 1

    def profiles_after(self, days: int) -> pl.DataFrame:
        """Return the one value of each user and name that then held."""
        held = self.profiles.filter(pl.col("day") <= self.last_day(days))
        return held.unique(["user", "name"], keep="last", maintain_order=True)

    def past_after(self, days: int) -> pl.DataFrame:
        return self.past.filter(pl.col("day") <= self.last_day(days))


@dataclass(frozen=True)
class Labelled:
    """Users of a period, and what became of them."""

    record: Record
    users: Array
    outcomes: pl.Series
    """Numbers for a regression, and texts for a classification."""

    @property
    def keys(self) -> Array:
        return np.take(self.record.keys, self.users)

    def only(self, rows: Array) -> "Labelled":
        return Labelled(self.record, self.users[rows], self.outcomes.filter(rows))
