"""A model's inputs, and the scalers and vocabularies that make them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np
import polars as pl
from scipy import sparse
from torch import Tensor

from operators.hubs.record import Labelled
from state.arrays import Array

PAST_TERMS = 8
CALENDAR_COLUMNS = 8
"""The context begins with whether the day has data, and then the day of the week."""
_MOST_ATTRIBUTES, _MOST_CATEGORIES = 64, 32
_FEWEST_USERS = 5  # A rarer category teaches nothing, and could point to a person.
_FEWEST_DAYS = 2
_MOST_GROUPS = 256
_LEAST_EXPLAINED = 0.2  # The share of the variance in behaviour at which groups become peers.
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
    peers: Tensor
    """[user, column]: the habits of the user's peers, or one zero if there are no peer groups."""

    @property
    def length(self) -> int:
        return self.days.shape[1]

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
    peers: str
    """The attribute, such as a course, within which habits are compared. It is often none."""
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
        profile = Attribute.fit_all(profiles, "user", _FEWEST_USERS)
        return cls(
            list(terms[0].record.widths),
            list(terms[0].record.sums),
            units,
            limits,
            profile,
            _peer_attribute(terms, [each.name for each in profile if each.categories]),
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


def occurrences(day: sparse.csr_array, widths: Sequence[int]) -> sparse.csr_array:
    """Return [user, behaviour]: 1 where it occurred on the day."""
    return (abs(day) @ sparse.csr_array(np.repeat(np.eye(len(widths)), widths, 0))).sign()


def peer_groups(facts: pl.DataFrame, name: str, users: int) -> Array:
    """Number the users by their value of an attribute, even one that training never saw.

    Group 0 has those whose value is rare or missing.
    """
    facts = facts.filter(name=name)
    values = pl.Enum(_commonest(facts["value"], _FEWEST_USERS, _MOST_GROUPS))
    codes = facts["value"].cast(values, strict=False).to_physical().cast(pl.Int64).fill_null(-1)
    groups = np.zeros(users, np.int64)
    groups[facts["user"].to_numpy()] = codes + 1
    return groups


def _peer_attribute(terms: Sequence[Labelled], names: Sequence[str]) -> str:
    """Name the attribute that most decides which behaviours users show, if one does.

    Each course, say, has its own activities and deadlines, and they move from term to term.
    """
    explained = dict.fromkeys(names, 0.0) | {"": _LEAST_EXPLAINED}
    for term in terms if names else ():
        record, facts = term.record, term.record.profiles_after(len(term.record.days))
        shown = (occurrences(day[term.users], record.widths).toarray() for day in record.days)
        rates = np.sqrt(sum(shown))
        for name in names:
            groups = peer_groups(facts, name, len(record.keys))[term.users]
            explained[name] += _explained_share(rates[groups > 0], groups[groups > 0]) / len(terms)
    return max(explained, key=explained.__getitem__)


def _explained_share(rows: Array, groups: Array) -> float:
    """Return the share of variance that lies between groups, less what chance would put there."""
    parts = [rows[groups == group] for group in np.unique(groups)]
    if not 1 < len(parts) < len(rows):
        return 0.0
    within = sum(len(part) * part.var(0).sum() for part in parts) / (len(rows) - len(parts))
    return float(1 - (within + 1e-9) / (rows.var(0).sum() + 1e-9))


def _commonest(texts: pl.Series, fewest: int, most: int) -> list[str]:
    counts = texts.alias("text").value_counts().filter(pl.col("count") >= fewest)
    return counts.sort("count", "text", descending=[True, False])["text"].head(most).to_list()
