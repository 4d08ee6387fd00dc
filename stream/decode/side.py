"""Profiles, outcomes, friends and context."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import polars as pl

from stream.decode.attributes import as_columns, of_columns, of_objects
from stream.decode.checks import LONGEST_TEXT_BYTES, Checks, Frames
from stream.decode.options import SideLayout
from stream.decode.parsed import MARK, Fields, fold
from stream.decode.texts import cell_errors, tidied

_SUMMARY = (
    r"(?i)^(?:(?:grand |sub-?)?totals?|sum|average|mean|count|summe|gesamt|totale|totaal"
    r"|[合总小共]计|平均值?)\s*(?:[:：(（].*|\s\d+ .*)?$"
)
"""How a table labels a row that sums up the others."""


class SideInput(NamedTuple):
    texts: tuple[str, ...]
    """The fields of text, all of which a record must have."""
    day: str | None
    attributes: bool = True


SIDE_INPUTS = {
    "friends": SideInput(("user", "friend"), "since", attributes=False),
    "profiles": SideInput(("user",), "as_of"),
    "outcomes": SideInput(("user", "term"), None),
    "context": SideInput((), "day"),
}


class SideMapping:
    """Applies a layout to one side input. An attribute that names a task is spelled as it is."""

    def __init__(self, name: str, layout: SideLayout, tasks: Iterable[str]) -> None:
        self._name, self._kind = name, SIDE_INPUTS[name]
        self._own = own = (*self._kind.texts, *filter(None, [self._kind.day]))
        self._tasks = {fold(task): task for task in tasks} if name == "outcomes" else {}
        self._required = self._kind.texts or own
        self.fields = Fields(
            {field: getattr(layout, field) or field for field in own},
            tuple(field for field in own if field in self._required or getattr(layout, field)),
            times=own[len(self._kind.texts) :],
            attributes=self._kind.attributes,
            section=f"input.{name}",
        )

    def read(self, checks: Checks) -> Frames:
        columns = checks.texts(*self._kind.texts)
        for name, column in columns.items():
            checks.require(name, column)
        if checks.parsed.tabular and "user" in columns:
            self._reject_labels(checks, columns["user"])
        if "friend" in columns:
            checks.reject(columns["user"] == columns["friend"], "bad friend: the same as the user")
        if day := self._kind.day:
            columns[day] = checks.day(day, required=day in self._required)
        if self._kind.attributes:
            columns["attributes"] = self._attributes(checks)
        return {self._name: checks.frame(columns)}

    def _reject_labels(self, checks: Checks, users: pl.Series) -> None:
        """Totals, remarks and the header of a table that was pasted on would pass for users."""
        heading = self.fields.columns["user"].lower()
        labels = users.str.contains(_SUMMARY) | (users.str.to_lowercase() == heading)
        free = checks.parsed.free
        if self._name == "profiles" and isinstance(free, Mapping) and free:
            cells = pl.DataFrame(tidied(free)[0])
            alone = cells.select(pl.all_horizontal(pl.all().is_null())).to_series()
            labels |= alone & users.str.contains(r"[\s:：]")
        checks.reject(labels, "not a record: {} labels a total, a remark or a header", "user")

    def _attributes(self, checks: Checks) -> pl.Series:
        free = checks.parsed.free
        if isinstance(free, Mapping):
            found = of_columns(free, checks.rows, checks.spelling.decimal, self._rename)
            for column in as_columns(found):
                reason = f"bad attribute: {column.name[:60]!r} holds a failed formula"
                checks.reject(cell_errors(column), reason)
        else:
            found = of_objects(free, self._rename)
        longest = found.map.values().list.eval(pl.element().str.len_bytes()).list.max()
        reason = f"bad attribute: longer than {LONGEST_TEXT_BYTES} bytes"
        checks.reject(longest > LONGEST_TEXT_BYTES, reason)
        return found

    def _rename(self, name: str) -> str | None:
        if name == MARK or name in self._own:
            return None
        return self._tasks.get(fold(name), name) if self._tasks else name
