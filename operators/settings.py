"""The settings that all operators share, and how a section of settings is checked."""

import math
import re
from datetime import date
from itertools import pairwise
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from operators.days import DAY_US, HOUR_US, MINUTE_US, SECOND_US
from state.errors import SettingsError

_UNITS_US = {"s": SECOND_US, "m": MINUTE_US, "h": HOUR_US, "d": DAY_US, "w": 7 * DAY_US}
_LONGEST_US = 36_500 * DAY_US
Parsed = TypeVar("Parsed")


class Duration:
    """A length of time, written as a number and a unit, such as `90s`, `10m` or `7d`."""

    def __init__(self, text: object) -> None:
        match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([smhdw])", str(text))
        if not match:
            raise ValueError(f"expected a duration such as 90s, 10m, 2h or 7d, got {text!r}")
        self.us = round(float(match[1]) * _UNITS_US[match[2]])
        if self.us > _LONGEST_US:
            raise ValueError(f"expected at most 100 years, got {text!r}")
        self._text = match[0]

    @property
    def days(self) -> int:
        """The length in days, rounded up."""
        return -(-self.us // DAY_US)

    def __repr__(self) -> str:
        return self._text


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of settings. `__post_init__` may raise ValueError("key: what is wrong")."""


class Term(Section, frozen=True):
    name: str
    start: date
    end: date

    def __post_init__(self) -> None:
        if self.end < self.start:
            raise ValueError(f"end: {self.end} is before the start")


class Behavior(Section, frozen=True):
    """Which events make up a behaviour, and the layout of its daily vector."""

    types: tuple[str, ...] | None = None
    """By default, the one type that has the behaviour's name."""
    features: Annotated[
        tuple[Literal["count", "sum", "count_by_hour", "sum_by_slot"], ...],
        msgspec.Meta(min_length=1),
    ] = ("count", "sum")
    hours: tuple[Annotated[int, msgspec.Meta(ge=0, le=23)], ...] = tuple(range(24))
    slots: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.hours or len(set(self.hours)) < len(self.hours):
            raise ValueError("hours: expected one or more different hours")
        if "sum_by_slot" in self.features and not self.slots:
            raise ValueError('slots: sum_by_slot needs start times, such as ["06:00", "10:00"]')
        for slot in self.slots:
            if not re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d", slot):
                raise ValueError(f'slots: expected a time such as "06:30", got {slot!r}')
        if any(first >= second for first, second in pairwise(self.slot_minutes)):
            raise ValueError("slots: expected start times in rising order")

    @property
    def slot_minutes(self) -> list[int]:
        return [int(slot[:-3]) * 60 + int(slot[-2:]) for slot in self.slots]


class Risk(Section, frozen=True):
    """The outcomes that someone would want to prevent."""

    below: float | None = None
    above: float | None = None
    label: str | int | None = None

    def __post_init__(self) -> None:
        if _given(self) != 1:
            raise ValueError("expected one of below, above and label")
        if not math.isfinite(self.below or self.above or 0):
            raise ValueError("expected a finite number")


class Outcome(Section, frozen=True):
    """How a task labels itself. `sum` and `count` name a behaviour or an event type."""

    inactive_for: Duration | None = None
    sum: str | None = None
    count: str | None = None

    def __post_init__(self) -> None:
        if _given(self) != 1:
            raise ValueError("expected one of inactive_for, sum and count")
        if self.inactive_for and not self.inactive_for.days:
            raise ValueError("inactive_for: expected a day or more")


_Count = Annotated[int, msgspec.Meta(ge=1)]


class Training(Section, frozen=True):
    """How a task's model is fitted."""

    form: Literal["residual", "paper"] = "residual"
    members: Annotated[int, msgspec.Meta(ge=1, le=5)] = 3
    max_epochs: _Count = 30
    max_samples: Annotated[int, msgspec.Meta(ge=100)] = 30_000
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0


class Task(Section, frozen=True):
    """Something to predict about each user for a term."""

    kind: Literal["regression", "classification"] | None = None
    behaviors: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] | None = None
    observe_days: Annotated[int, msgspec.Meta(ge=1, le=366)] | None = None
    risk: Risk | None = None
    outcome: Outcome | None = None
    training: Training = Training()

    def __post_init__(self) -> None:
        if len(self._kinds()) > 1:
            raise ValueError(
                "kind: a regression goes with below, above, sum and count, "
                "and a classification with label and inactive_for"
            )

    @property
    def stated_kind(self) -> str | None:
        """The kind that these settings imply, or None if the outcomes must tell."""
        return next(iter(self._kinds()), None)

    def _kinds(self) -> set[str]:
        kinds: set[str] = {self.kind} if self.kind else set()
        if self.risk:
            kinds.add("regression" if self.risk.label is None else "classification")
        if self.outcome:
            kinds.add("classification" if self.outcome.inactive_for else "regression")
        return kinds


def _given(section: Section) -> int:
    return sum(value is not None for value in msgspec.structs.astuple(section))


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What every operator may read. Its own section comes from `section`."""

    timezone: str = "UTC"
    lateness: Duration = Duration("10m")
    late_horizon: Duration = Duration("7d")
    retention: Duration = Duration("400d")
    history: Duration = Duration("1500d")
    terms: tuple[Term, ...] = ()
    behaviors: dict[str, Behavior] = {}
    tasks: dict[str, Task] = {}
    sections: dict[str, Any] = {}

    def section(self, name: str, kind: type[Parsed]) -> Parsed:
        """Check the table `name`, which may be absent, against `kind`."""
        return parse(self.sections.get(name, {}), kind, name)

    def behavior_types(self) -> dict[str, tuple[str, ...]]:
        """Return the event types of each configured behaviour."""
        return {
            name: (name,) if behavior.types is None else behavior.types
            for name, behavior in self.behaviors.items()
        }


def parse(table: Any, kind: type[Parsed], key: str = "") -> Parsed:
    """Convert `table`, found under `key`, or raise a `SettingsError` that names the bad key."""
    try:
        return msgspec.convert(table, kind, strict=False, dec_hook=lambda made, raw: made(raw))
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        path = [key, place.strip("`.")]
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem):
            problem = f"{unknown[1]}: no such setting"
        if own := re.fullmatch(r"([\w-]+): (.*)", problem):
            path, problem = [*path, own[1]], own[2]
        problem = problem[0].lower() + problem[1:]
        raise SettingsError(f"{'.'.join(filter(None, path))}: {problem}") from None


def parse_each(tables: Any, kind: type[Parsed], key: str) -> dict[str, Parsed]:
    """Convert a table of tables. Unlike msgspec, name the one at fault."""
    named = parse(tables, dict[str, Any], key)
    return {name: parse(table, kind, f"{key}.{name}") for name, table in named.items()}
