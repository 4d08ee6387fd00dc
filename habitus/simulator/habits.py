"""What each student decides to do on each day, and how those habits drift.

Outcomes and events are both made from these plans, which is why they agree. Plans hold no clock
times or places, so a pass over them is cheap.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from habitus.simulator.calendar import Day, Term
from habitus.simulator.draws import Bools, Floats, Ints, Stream, happens, wander
from habitus.simulator.students import Students

DRIFT_PER_DAY = math.exp(-1 / 60)
"""The day-to-day correlation of a drifting habit: it has a memory of about two months."""

_FADE_DAYS = 21


@dataclass(frozen=True)
class Plan:
    """One day's decisions, one element per student. Inactive students do none of the rest."""

    day: Day
    is_active: Bools
    studies_by_day: Bools
    studies_at_night: Bools
    studies_with_friends: Bools
    """A subset of `studies_at_night`."""
    stays_out_late: Bools
    loans: Ints

    @property
    def studies(self) -> Bools:
        return self.studies_by_day | self.studies_at_night


def plans(students: Students, terms: tuple[Term, ...], seed: int) -> Iterator[Plan]:
    """Yield the plan of every day of term, in order; the same on each call."""
    rng = Stream.HABITS.generator(seed)
    count = len(students)
    motivation, restlessness = rng.standard_normal((2, count))
    for term in terms:
        # Drawn anew each term, so that past grades cannot stand in for the weather.
        liking_for_rain = rng.standard_normal(count)
        was_active = np.ones(count, dtype=np.bool_)
        for day in term.days:
            motivation = wander(rng, motivation, DRIFT_PER_DAY)
            restlessness = wander(rng, restlessness, DRIFT_PER_DAY)
            fading = np.clip(1.0 - (students.leaves_on - day.number) / _FADE_DAYS, 0.0, 1.0)
            effort = 0.8 * students.diligence + 0.6 * motivation - 2.0 * fading
            if day.is_rainy:
                effort += 1.3 * liking_for_rain - 0.3
            is_active = _turn_up(rng, students, day, was_active, fading)
            lateness = 0.9 * students.lateness + 0.5 * restlessness
            yield _decide(rng, students, day, is_active, effort, lateness)
            was_active = is_active


def _turn_up(
    rng: np.random.Generator, students: Students, day: Day, was_active: Bools, fading: Floats
) -> Bools:
    """Decide who is on campus, from yesterday, friends' yesterday, the weekday and the weather."""
    friends_away = students.mean_over_friends(np.where(was_active, 0.0, 1.0))
    log_odds = (
        1.5
        + 0.7 * students.presence
        + 1.7 * was_active
        - 1.3 * friends_away
        - 1.1 * day.is_weekend
        - 0.5 * day.is_rainy
        - 1.0 * fading
    )
    return happens(rng, log_odds) & (day.number < students.leaves_on)


def _decide(
    rng: np.random.Generator,
    students: Students,
    day: Day,
    is_active: Bools,
    effort: Floats,
    lateness: Floats,
) -> Plan:
    count = len(students)
    group_studies = rng.random(count)[students.host] < 0.35 * students.closeness
    with_friends = (
        is_active & group_studies & (students.friend_count > 0) & happens(rng, effort + 1.2)
    )
    by_day = is_active & happens(rng, effort - 1.6 + 0.5 * day.is_weekend)
    at_night = with_friends | (is_active & happens(rng, effort - 1.2 - 0.4 * day.is_weekend))
    loans_per_visit = 0.17 * np.exp(0.7 * students.reading)
    return Plan(
        day=day,
        is_active=is_active,
        studies_by_day=by_day,
        studies_at_night=at_night,
        studies_with_friends=with_friends,
        stays_out_late=is_active & happens(rng, lateness - 2.0 + 0.6 * day.is_weekend),
        loans=rng.poisson(loans_per_visit * (by_day | at_night)),
    )
