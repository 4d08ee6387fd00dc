"""The operator contract.

An operator declares its tables when it is made, and changes them in its hooks. It knows
nothing of Kafka, Redis or the wall clock. Checkpoints, lookups and forgetting follow from the
tables, so whatever else it holds must be a cache that `restore` can build again.

Day-level results must be the same for any batch size, any restart and any order of arrival. They
must therefore not depend on the numeric order of user or type codes, or on how many codes exist.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import polars as pl

from operators.settings import Settings
from state.arrays import Array
from state.packed import Packed
from state.scope import Scope
from state.tables import Names, Rows

Outputs = dict[str, pl.DataFrame]
"""Records to publish, by output name."""
Schema = Mapping[str, pl.DataType | type[pl.DataType]]
ReaderName = Literal["live", "daily"]

RECORD: Schema = {"id": pl.String, "version": pl.Int64, "user": pl.String}
"""The fields that every record about a user begins with."""


@dataclass(frozen=True)
class Events:
    """Accepted events, as columns."""

    user: Array
    """int32: a code of `World.users`."""
    type: Array
    """int32: a code of `World.types`."""
    ts_us: Array
    """int64: the instant."""
    day: Array
    """int32: the local day."""
    minute: Array
    """int16: the local minute of that day."""
    object_key: Array
    """uint64: the object's hash, or 0. It equals `users.keys[u]` if the object is user u."""
    session_key: Array
    """uint64: the session's hash, or 0."""
    value: Array
    """float64: finite, and 0 where the event has none."""

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})


@dataclass(frozen=True)
class Batch(Events):
    """Events in the order of their arrival. No day closes in the course of a batch."""

    late: Array
    """bool: the event's day has closed, at most `late_horizon` days before the first open day."""
    ahead: Array
    """bool: the event leaps ahead of its source, and may be a stray date."""
    packed_object: Packed

    @property
    def object(self) -> pl.Series:
        """The object as text, or null. Spelling it takes time: first select the events wanted."""
        return self.packed_object.to_column().set(pl.Series(self.object_key == 0), None)


@dataclass(frozen=True)
class Day:
    """A day that is closing. Every day closes, in order, for as long as any user is live."""

    number: int
    events: Events
    """The day's events, ordered by instant, then by user key, then by arrival."""
    late: Events
    """Events of earlier days that arrived since the last close, in the same order."""
    users: Array
    """Codes of those who have had an event by the end of this day and have not retired since.

    They are ordered by key.
    """


@dataclass(frozen=True)
class World:
    """What the operators of one reader have in common."""

    settings: Settings
    scope: Scope
    """Add tables here. Add to `scope.settings` what must not change under stored state."""
    users: Names
    types: Names
    shard: tuple[int, int] = (0, 1)
    """This live reader's index, and how many there are. It answers for the users whose key
    leaves that remainder."""


class Operator:
    """One model. Subclasses set the class attributes and override the methods that they need."""

    name: ClassVar[str]
    """Also the prefix of its tables' names."""
    reader: ClassVar[ReaderName] = "daily"
    """The live reader answers at once, and never calls `on_day`."""
    reads: ClassVar[tuple[str, ...]] = ()
    """The operators whose `shared` rows `on_day` wants. Those that are off are left out."""
    emits: ClassVar[Mapping[str, Schema]] = {}

    def __init__(self, world: World) -> None:
        self.world = world
        self.hours: tuple[int, ...] = ()
        """The local hours, from 1 to 23, at which to call `on_hour`."""

    def restore(self) -> None:
        """Build caches anew: before any hook, and after forgetting users or skipping days."""

    def on_events(self, batch: Batch) -> Outputs:
        """Take one or more events as they arrive."""
        return {}

    def on_side(self, name: str, rows: pl.DataFrame, next_day: int) -> None:
        """Take side records, such as `friends`, with users as codes.

        `next_day` begins at the next close. It is 0 until a day has closed.
        """

    def on_hour(self, day: Day, hour: int, upstream: Mapping[str, Rows]) -> Outputs:
        """Take the part of a day before `hour`, once the days before it have closed.

        `day.users` are those of the last close, and `day.late` is empty.
        """
        return {}

    def on_day(self, day: Day, upstream: Mapping[str, Rows]) -> Outputs:
        """Take a sealed day, after the operators in `reads` have taken it."""
        return {}

    def shared(self) -> Rows:
        """Return the rows that other operators may read."""
        raise NotImplementedError(f"{self.name} shares nothing")

    def erase(self, user_text: str, key: int) -> None:
        """Remove a user's id, or its hash `key`, where it stands as an object. `restore` follows.

        Tables have already forgotten the user's code, and logs hold all of their days.
        """

    def report(self) -> dict[str, Any]:
        """Give figures for `habitus status`, such as live accuracy, from documents alone."""
        return {}

    def describe(self, user: int) -> dict[str, Any]:
        """Say what is known of a user, as JSON values, and change nothing.

        Only names, documents, this user's rows and lists, and the tables declared with `lookup`
        may have been loaded, and `restore` may not have been called.
        """
        return {}


def records(schema: Schema, **columns: Any) -> pl.DataFrame:
    """Make output records from series, arrays, scalars and expressions over the other columns.

    Arrays are copied, since the records may be written after the table behind one has changed.
    """
    # Each expression costs polars more than a whole small column does, so only those given run.
    derived = {name: column for name, column in columns.items() if isinstance(column, pl.Expr)}
    listed = {
        name: pl.Series(name, column.copy() if isinstance(column, np.ndarray) else column)
        for name, column in columns.items()
        if isinstance(column, Iterable) and not isinstance(column, str | bytes)
    }
    length = max(map(len, listed.values()), default=1)
    constant = (
        pl.Series(name, [column]).new_from_index(0, length)
        for name, column in columns.items()
        if name not in derived and name not in listed
    )
    rows = pl.DataFrame([*listed.values(), *constant])
    if derived:
        rows = rows.with_columns(**derived)
    return pl.DataFrame([rows[name].cast(dtype) for name, dtype in schema.items()])
