"""The `[input]` settings."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import ZoneInfo

import msgspec
import polars as pl

from operators.settings import Section, parse
from state.errors import InputError

Format = Literal["csv", "json", "jsonl", "parquet", "xlsx"]
DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal[".", ","]
Patterns = str | tuple[str, ...]
"""One or more texts in which `*` stands for any characters."""


class Spelling(Section, frozen=True):
    """How a source is written. A file's own values may settle `date_order` and `decimal`."""

    format: Format | None = None
    encoding: str = "utf-8"
    delimiter: Annotated[str, msgspec.Meta(pattern=r'^[^"\r\n ]$')] | None = None
    sheet: str | None = None
    columns: tuple[str, ...] = ()
    """Names for the columns of a file that has no header."""
    ts_format: str | None = None
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    timezone: str | None = None
    """The zone of times without an offset, where that is not the top-level `timezone`."""

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"encoding: no such encoding: {self.encoding!r}") from None
        try:
            ZoneInfo(self.timezone or "UTC")
        except (KeyError, ValueError, OSError):
            raise ValueError(f"timezone: no such zone: {self.timezone!r}") from None
        if self.ts_format is not None:
            try:
                pl.Series([""]).str.to_datetime(self.ts_format, strict=False)
            except pl.exceptions.PolarsError as error:
                raise ValueError(f"ts_format: {str(error).splitlines()[0]}") from None


class Fixed(Section, frozen=True):
    """A field that no column holds: a constant, or the file's name or a part of it."""

    constant: str | None = None
    file_name: bool | str = False
    """True for the name without its endings, or a regular expression with one group."""

    def __post_init__(self) -> None:
        if bool(self.constant) == bool(self.file_name):
            raise ValueError("expected either `constant` or `file_name`")
        try:
            if isinstance(self.file_name, str) and re.compile(self.file_name).groups != 1:
                raise ValueError("file_name: expected one group in brackets")
        except re.error as error:
            raise ValueError(f"file_name: {error}") from None

    def text(self, source: str) -> str:
        if self.constant:
            return self.constant
        pattern = r"^(.+?)(?:\.\w+)?(?i:\.gz)?$" if self.file_name is True else str(self.file_name)
        if not (found := re.search(pattern, PurePath(source).name)) or not found[1]:
            raise InputError(f"the name of {source or 'the source'} does not match {pattern}")
        return found[1]


class Rule(Section, frozen=True):
    """Gives `type` to the events that meet all its conditions."""

    type: Annotated[str, msgspec.Meta(min_length=1, max_length=1000)]
    if_type: Patterns | None = None
    if_object: Patterns | None = None
    if_value: Literal["positive", "negative", "zero"] | None = None
    absolute: bool = False
    """Drop the sign of the value."""


class Cards(Spelling, frozen=True, kw_only=True):
    """A table that says whose each card is."""

    file: str
    card: str = "card"
    user: str = "user"
    unknown: Literal["reject", "keep"] = "reject"


class Layout(Spelling, frozen=True):
    """Where one source of events keeps each field: by default, under the field's own name.

    An empty name says that the source lacks the field.
    """

    preset: Literal["segment", "cloudevents", "xapi", "caliper"] | None = None
    user: str | Fixed | None = None
    ts: str | Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=2)] | None = None
    type: str | Fixed | None = None
    object: str | Fixed | None = None
    value: str | None = None
    session: str | None = None
    id: str | None = None
    anonymous: tuple[str, ...] | None = None
    """Texts that stand for nobody in particular, where a user is expected."""
    cards: Cards | None = None
    rules: tuple[Rule, ...] = ()


class SourceLayout(Layout, frozen=True, kw_only=True):
    match: Patterns
    """The files or topics that have this layout."""


class SideLayout(Spelling, frozen=True):
    """Where a side input keeps each of its fields."""

    user: str | None = None
    friend: str | None = None
    since: str | None = None
    as_of: str | None = None
    term: str | None = None
    day: str | None = None


AnySpelling = TypeVar("AnySpelling", bound=Spelling)
_SHARED_WITH_SIDE = ("encoding", "date_order", "decimal")


class Input(Layout, frozen=True):
    """The layout of events. Its tables say what is different about other sources."""

    sources: tuple[dict[str, Any], ...] = ()
    friends: dict[str, Any] = {}
    profiles: dict[str, Any] = {}
    outcomes: dict[str, Any] = {}
    context: dict[str, Any] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        self.layouts()
        for name in ("friends", "profiles", "outcomes", "context"):
            self.side(name)

    def layouts(self) -> list[SourceLayout]:
        return [
            self._inherit(table, Layout.__struct_fields__, SourceLayout, f"sources[{index}]")
            for index, table in enumerate(self.sources)
        ]

    def layout(self, source: str) -> Layout:
        """Return the layout of a file or topic: the first that matches its name or its path."""
        parts = PurePath(source.casefold()).parts
        tails = ["/".join(parts[start:]).replace("//", "/") for start in range(len(parts))]
        for layout in self.layouts():
            if any(fnmatchcase(t, p.casefold()) for t in tails for p in listed(layout.match)):
                return layout
        return self

    def side(self, name: str) -> SideLayout:
        return self._inherit(getattr(self, name), _SHARED_WITH_SIDE, SideLayout, name)

    @property
    def from_apps(self) -> bool:
        """Whether all events come through presets, so that sharing an object is no meeting."""
        return all([layout.preset for layout in self.layouts()] or [self.preset])

    def _inherit(
        self, table: dict[str, Any], keys: tuple[str, ...], kind: type[AnySpelling], name: str
    ) -> AnySpelling:
        inherited = {key: msgspec.to_builtins(getattr(self, key)) for key in keys}
        return parse(inherited | table, kind, f"input.{name}")


def listed(patterns: Patterns) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else patterns
