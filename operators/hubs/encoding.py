"""From a record, as it stood after some days, to tensors. Training and scoring both come here."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np
import polars as pl
import torch
from scipy import sparse
from torch import Tensor

from operators.days import weekday
from operators.hubs.record import Labelled, Record
from operators.hubs.sdne import Sdne, neighbours
from state.arrays import Array

PAST_TERMS = 8
CALENDAR_COLUMNS = 8
"""The context begins with whether the day has data, and then the day of the week."""
_MOST_ATTRIBUTES, _MOST_CATEGORIES = 64, 32
_FEWEST_USERS = 5  # A rarer category teaches nothing, and could point to a person.
_FEWEST_DAYS = 2
_FARTHEST_DEVIATIONS = 5.0
_LARGEST = 1e15


def numbers(texts: pl.Series) -> pl.Series:
    """Parse texts. What is not a number of a sane size becomes null."""
    parsed = texts.str.strip_chars().cast(pl.Float64, strict=False)
    return parsed.set(~(parsed.abs() <= _LARGEST).fill_null(False), None)


class Inputs(NamedTuple):
    """A batch of users."""

    profile: Tensor
    """[user, column]: D of equation 1."""
    days: Tensor
    """[user, day, column]: B of equation 2, and then whether each behaviour occurred."""
    context: Tensor
    """[user, day, column]: c of equation 2."""
    reactions: Tensor
    """[user, context column × behaviour]: how each behaviour varies with the context."""
    past: Tensor
    """[user, term, outcome column]: y of equation 13, oldest first, and then zeros."""
    past_count: Tensor
    embedding: Tensor
    """[user, column]: S of equation 15."""
    company: Tensor
    """[user, column]: how many friends there are, and how often they show each behaviour."""

    def only(self, rows: Tensor | slice) -> "Inputs":
        return Inputs(*(part[rows] for part in self))


class Attribute(msgspec.Struct, frozen=True):
    """Categories become one column each, and a number becomes its size and a sign of presence.

    A missing value, or one that training did not see, is all zeros.
    """

    name: str
    categories: list[str]
    center: float = 0.0
    spread: float = 0.0
    """Zero for an attribute that is not a number."""

    @classmethod
    def fit_all(cls, facts: pl.DataFrame, owner: str, fewest: int) -> list[Self]:
        """Describe the commonest attributes. A value counts once for each `owner`."""
        facts = facts.unique([owner, "name", "value"]).sort("name", "value")
        fitted = []
        for name in _commonest(facts["name"], fewest, _MOST_ATTRIBUTES):
            texts = facts.filter(name=name)["value"]
            values = numbers(texts).drop_nulls().to_numpy()
            if len(values) >= 0.9 * len(texts) and len(np.unique(values)) > 2:
                values = np.clip(values, *np.quantile(values, [0.01, 0.99]))
                fitted.append(cls(name, [], float(values.mean()), float(values.std()) or 1.0))
            elif categories := _commonest(texts, fewest, _MOST_CATEGORIES):
                fitted.append(cls(name, categories))
        return fitted

    @property
    def width(self) -> int:
        return len(self.categories) or 2

    def columns(self, facts: pl.DataFrame, row: str, rows: int) -> Array:
        facts = facts.filter(name=self.name)
        if self.categories:
            kind = pl.Enum(self.categories)
            values = facts["value"].cast(kind, strict=False).to_physical()
        else:
            values = (numbers(facts["value"]) - self.center) / self.spread
        at, known = facts[row].filter(values.is_not_null()).to_numpy(), values.drop_nulls()
        columns = np.zeros((rows, self.width), np.float32)
        if self.categories:
            columns[at, known.to_numpy()] = 1
        else:
            columns[at, 0] = known.clip(-_FARTHEST_DEVIATIONS, _FARTHEST_DEVIATIONS).to_numpy()
            columns[at, 1] = 1
        return columns


class Target(msgspec.Struct, frozen=True):
    """An outcome as a scaled number, or as one column for each class."""

    classes: list[str] = []
    center: float = 0.0
    spread: float = 1.0
    floor: float = -_LARGEST
    """Zero if training saw no negative outcome."""

    @classmethod
    def fit(cls, outcomes: pl.Series, *, min_max: bool) -> Self:
        if outcomes.dtype == pl.String:
            return cls(outcomes.unique().sort().to_list())
        values = outcomes.to_numpy()
        low, high = values.min(), values.max()
        center, spread = (
            ((high + low) / 2, (high - low) / 2) if min_max else (values.mean(), values.std())
        )
        return cls([], float(center), float(spread) or 1.0, 0.0 if low >= 0 else -_LARGEST)

    @property
    def width(self) -> int:
        return len(self.classes) or 1

    def columns(self, outcomes: pl.Series) -> Array:
        if self.classes:
            return np.stack([outcomes == label for label in self.classes], 1, dtype=np.float32)
        return np.array((outcomes - self.center) / self.spread, np.float32)[:, None]

    def values(self, scaled: Array) -> Array:
        values: Array = np.maximum(scaled.astype(float) * self.spread + self.center, self.floor)
        return values


class Encoding(msgspec.Struct, frozen=True):
    """The scalers and vocabularies, which are learnt from the training samples alone."""

    widths: list[int]
    sums: list[bool]
    units: list[float]
    """What each column of the behaviours is divided by. Idle days stay zero."""
    limits: list[float]
    profile: list[Attribute]
    context: list[Attribute]
    target: Target
    social: bool
    uses_context: bool

    @classmethod
    def fit(
        cls, terms: Sequence[Labelled], *, min_max: bool, social: bool, uses_context: bool
    ) -> Self:
        rows = sparse.vstack([day[t.users] for t in terms for day in t.record.days], "csc")
        units, limits = [], []
        for sizes in np.split(np.abs(rows.data.astype(float)), rows.indptr[1:-1]):
            sizes = sizes if len(sizes) else np.ones(1)
            limits.append(float(sizes.max() if min_max else 3 * np.quantile(sizes, 0.995)))
            units.append(limits[-1] if min_max else float(np.minimum(sizes, limits[-1]).mean()))
        profiles = pl.concat(
            t.record.profiles_after(len(t.record.days)).filter(pl.col("user").is_in(t.users))
            for t in terms
        )
        context = pl.concat(term.record.context for term in terms)
        return cls(
            list(terms[0].record.widths),
            list(terms[0].record.sums),
            units,
            limits,
            Attribute.fit_all(profiles, "user", _FEWEST_USERS),
            Attribute.fit_all(context, "day", _FEWEST_DAYS) if uses_context else [],
            Target.fit(pl.concat(term.outcomes for term in terms), min_max=min_max),
            social,
            uses_context,
        )

    @property
    def profile_widths(self) -> list[int]:
        """The first attribute is whether there is a profile at all."""
        return [1, *(attribute.width for attribute in self.profile)]

    @property
    def context_width(self) -> int:
        return CALENDAR_COLUMNS + sum(attribute.width for attribute in self.context)

    @property
    def reaction_widths(self) -> list[int]:
        """The first thing to react to is the weekend."""
        return [len(self.widths) * width for width in (1, *(a.width for a in self.context))]

    @property
    def owners(self) -> Array:
        """[column of `Inputs.days`, behaviour]: 1 where the column belongs to the behaviour."""
        behaviors = np.eye(len(self.widths), dtype=np.float32)
        return np.vstack([np.repeat(behaviors, self.widths, 0), behaviors])


class View:
    """All users after the first `days` days of a period. Nothing later is looked at.

    Days beyond the record, like days on which nobody had an event, count as missing.
    """

    def __init__(self, encoding: Encoding, sdne: Sdne, record: Record, days: int) -> None:
        self._encoding, self._sdne, self._length = encoding, sdne, days
        self._days = record.days[:days]
        users = len(record.keys)

        facts = record.profiles_after(days)
        has_profile = np.isin(np.arange(users), facts["user"].to_numpy())[:, None]
        profile = [attribute.columns(facts, "user", users) for attribute in encoding.profile]
        self._profile = np.hstack([has_profile, *profile], dtype=np.float32)
        self._context, self._circumstances = self._day_context(record)
        self._past, self._past_count = self._past_outcomes(record.past_after(days), users)

        friends = record.friends(record.last_day(days))
        friends = friends if encoding.social else sparse.csr_array(friends.shape, dtype=np.float32)
        self._neighbours = neighbours(friends, record.keys)
        self._company = self._friends_habits(friends)

    def inputs(self, users: Array) -> Inputs:
        encoding, width = self._encoding, sum(self._encoding.widths)
        days = np.zeros((len(users), self._length, width + len(encoding.widths)), np.float32)
        for number, day in enumerate(self._days):
            days[:, number, :width] = day[users].toarray()
        raw, occurred = days[..., :width], days[..., width:]
        occurred[:] = (raw != 0) @ encoding.owners[:width] > 0
        limits = np.array(encoding.limits, np.float32)
        raw[:] = raw.clip(-limits, limits) / np.array(encoding.units, np.float32)
        with torch.no_grad():
            embedding = self._sdne(self._neighbours[users])
        return Inputs(
            torch.from_numpy(self._profile[users]),
            torch.from_numpy(days),
            torch.from_numpy(self._context).expand(len(users), -1, -1),
            torch.from_numpy(self._circumstances.T @ occurred).flatten(1),
            torch.from_numpy(self._past[users]),
            torch.from_numpy(self._past_count[users]),
            embedding,
            torch.from_numpy(self._company[users]),
        )

    def _day_context(self, record: Record) -> tuple[Array, Array]:
        """Return each day's context, and its centred weights for covariances with the context."""
        has_data = np.zeros((self._length, 1), np.float32)
        has_data[: len(self._days), 0] = [day.nnz > 0 for day in self._days]
        weekdays = np.eye(7)[[weekday(record.first_day + n) for n in range(self._length)]]
        weekdays *= self._encoding.uses_context
        facts = record.context.with_columns(pl.col("day") - record.first_day)
        facts = facts.filter(pl.col("day") < len(self._days))
        given = [each.columns(facts, "day", self._length) for each in self._encoding.context]
        circumstances = np.hstack([weekdays[:, 5:].sum(1, keepdims=True), *given])
        share = has_data / max(has_data.sum(), 1)
        weights = share * (circumstances - share.T @ circumstances)
        return np.hstack([has_data, weekdays, *given], dtype=np.float32), weights.astype(np.float32)

    def _past_outcomes(self, past: pl.DataFrame, users: int) -> tuple[Array, Array]:
        past = past.group_by("user").tail(PAST_TERMS)
        past = past.with_columns(term=pl.int_range(pl.len()).over("user"))
        target, user = self._encoding.target, past["user"].to_numpy()
        outcomes = np.zeros((users, PAST_TERMS, target.width), np.float32)
        outcomes[user, past["term"].to_numpy()] = target.columns(past["value"])
        return outcomes, np.bincount(user, minlength=users)

    def _friends_habits(self, friends: sparse.csr_array) -> Array:
        owners = sparse.csr_array(self._encoding.owners[: sum(self._encoding.widths)])
        days_shown = np.zeros((friends.shape[0], owners.shape[1]))
        for day in self._days if friends.nnz else ():
            days_shown[(abs(day) @ owners).nonzero()] += 1
        count = friends.sum(1)[:, None]
        shares = friends @ days_shown / np.maximum(count * self._context[:, 0].sum(), 1)
        return np.hstack([count > 0, np.log1p(count), shares], dtype=np.float32)


def _commonest(texts: pl.Series, fewest: int, most: int) -> list[str]:
    counts = texts.alias("text").value_counts().filter(pl.col("count") >= fewest)
    return counts.sort("count", "text", descending=[True, False])["text"].head(most).to_list()
