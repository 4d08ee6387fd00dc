"""The cases that the stream has given, and the networks fitted to them."""

import numpy as np
from numpy.typing import DTypeLike

from operators.base import World
from operators.rate.cases import GAPS
from operators.rate.model import MIN_CASES, PERIOD_DAYS, Columns, RateModel
from operators.rate.options import Options
from operators.rate.tracks import NONE, Tracks
from state.arrays import Array, mix
from state.tables import Rows

MOST_CASES = 20_000
"""For each behaviour. The newest stay."""
_CASE: dict[str, DTypeLike] = {
    "user": np.int32,
    "behavior": np.int32,
    "n": np.int32,
    "gaps": (np.float32, len(GAPS)),
}


class Casebook:
    """Rows are grouped by behaviour, oldest first."""

    def __init__(self, world: World, options: Options) -> None:
        self._users, self._options = world.users, options
        self._rows = world.scope.add(Rows("rate.cases", _CASE, user_columns=("user",)))
        self.restore()

    def restore(self) -> None:
        self._models: dict[int, RateModel | None] = {}

    def cases(self, behavior: int) -> Columns:
        rows = slice(
            *self._rows["behavior"].searchsorted(np.array([behavior, behavior + 1], np.int32))
        )
        n, gaps = self._rows["n"][rows], self._rows["gaps"][rows]
        return {"rate": n / PERIOD_DAYS, "n": n, **dict(zip(GAPS, gaps.T, strict=True))}

    def model(self, behavior: int) -> RateModel | None:
        """Return the live network, if there are cases enough.

        It leaves out `t_next`, which fills in day by day: a restart must fit the same network.
        """
        if behavior not in self._models:
            cases = self.cases(behavior)
            cases = {**cases, "t_next": np.full(len(cases["n"]), np.nan)}
            enough = len(cases["n"]) >= MIN_CASES
            self._models[behavior] = RateModel(cases, self._options) if enough else None
        return self._models[behavior]

    def note_returns(self, tracks: Tracks) -> None:
        """Fill in `t_next` for the last period's cases whose users have come back."""
        t_next = self._rows["gaps"][:, -1]
        pending = np.flatnonzero(np.isnan(t_next))
        found = tracks.find(self._rows["user"][pending], self._rows["behavior"][pending])
        t_next[pending[found != NONE]] = tracks.rows["gaps"][found[found != NONE], -1]

    def add(self, tracks: Tracks, rows: Array, period: int) -> None:
        """File these tracks as the cases of the period that ends."""
        t_next = self._rows["gaps"][:, -1]
        t_next[np.isnan(t_next)] = PERIOD_DAYS  # At least: they have been away all this period.
        # Where there are too many, the draw goes by the users' ids, and is new each period.
        rows = rows[mix(self._users.keys[tracks.rows["user"][rows]], np.uint64(period)).argsort()]
        start = len(self._rows)
        self._rows.append(**{column: tracks.rows[column][rows] for column in _CASE})
        self._rows["gaps"][start:, -1] = np.nan

        order = self._rows["behavior"].argsort(kind="stable")
        behavior = self._rows["behavior"][order]
        newer = behavior.searchsorted(behavior, "right") - np.arange(len(order))
        self._rows.keep(order[newer <= MOST_CASES])
        self.restore()
