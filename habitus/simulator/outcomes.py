"""Grades, loans and aid levels, and the causes planted in them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl

from habitus.simulator.calendar import Term
from habitus.simulator.draws import Floats, Ints, Stream
from habitus.simulator.habits import Plan
from habitus.simulator.students import Students

_BASE_GRADE = 74.0
_EFFECT_POINTS = 4.0
"""Grade points per standard deviation of the social or the weather cause, at strength 1."""
_AID_LEVELS = ("none", "partial", "full")
_AID_NEED_EDGES = (0.75, 1.45)


@dataclass(frozen=True)
class _Record:
    """What each student did in one term. Shares are of the term's days."""

    absent_share: Floats
    library_share: Floats
    late_share: Floats
    rain_preference: Floats
    """The covariance, over days, of rain with going to the library."""
    books: Ints


def assess(
    students: Students,
    terms: tuple[Term, ...],
    plans: Iterator[Plan],
    seed: int,
    *,
    social_effect: float,
    context_effect: float,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the outcomes and, row for row, the parts that add up to each grade.

    A drop-out has an outcome for the term in which they leave, and none after it.
    """
    rng = Stream.OUTCOMES.generator(seed)
    outcomes, grade_parts = [], []
    for term in terms:
        record = _tally(len(students), term, islice(plans, len(term.days)))
        parts = {
            "base": np.full(len(students), _BASE_GRADE),
            "ability": 4.0 * students.ability,
            "library": 5.0 * _standardized(record.library_share),
            "late_nights": -2.5 * _standardized(record.late_share),
            "absence": -2.0 * _standardized(record.absent_share),
            "social": social_effect * _EFFECT_POINTS * _company(students, record),
            "weather": context_effect * _EFFECT_POINTS * _standardized(record.rain_preference),
            "noise": rng.normal(0.0, 2.5, len(students)),
        }
        grade = np.clip(np.sum(list(parts.values()), axis=0), 0.0, 100.0).round(1)
        need = rng.normal(-students.wealth, 0.35)
        aid = pl.Series(_AID_LEVELS).gather(np.digitize(need, _AID_NEED_EDGES))
        keys = students.users.to_frame().with_columns(term=pl.lit(term.name))
        enrolled = students.leaves_on >= term.days[0].number
        outcomes.append(
            keys.with_columns(grade=grade, books=record.books, aid=aid).filter(enrolled)
        )
        grade_parts.append(keys.hstack(pl.DataFrame(parts)).filter(enrolled))
    return pl.concat(outcomes), pl.concat(grade_parts).with_columns(pl.col(pl.Float64).round(3))


def _tally(count: int, term: Term, plans: Iterable[Plan]) -> _Record:
    days = len(term.days)
    rainy_share = sum(day.is_rainy for day in term.days) / days
    absent, library, late, rain_preference = np.zeros((4, count))
    books = np.zeros(count, dtype=np.int64)
    for plan in plans:
        absent += ~plan.is_active
        library += plan.studies
        late += plan.stays_out_late
        rain_preference += (plan.day.is_rainy - rainy_share) * plan.studies
        books += plan.loans
    return _Record(absent / days, library / days, late / days, rain_preference / days, books)


def _company(students: Students, record: _Record) -> Floats:
    """Score the company each student keeps: how much their friends study, and how many they are.

    The first needs friends' behaviour to be seen; the second shows in the graph alone.
    """
    friends_study = students.mean_over_friends(_standardized(record.library_share))
    popularity = np.log1p(students.friend_count)
    return _standardized(0.8 * _standardized(friends_study) + 0.6 * _standardized(popularity))


def _standardized(values: Floats) -> Floats:
    """Scale to mean 0 and deviation 1; all zeros if the values do not vary."""
    deviation = float(values.std())
    return (
        (values - float(values.mean())) / deviation if deviation > 1e-9 else np.zeros_like(values)
    )
