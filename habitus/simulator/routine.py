"""When and where the day's plans happen: timetables, favourite places and the events."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from habitus.simulator.calendar import Day
from habitus.simulator.draws import Bools, Floats, Ints, Stream, happens, wander
from habitus.simulator.habits import DRIFT_PER_DAY, Plan
from habitus.simulator.students import Students

_MINUTE_H = 1 / 60
# The choices of each classroom, per weekday, for the start or end of its lessons.
_FIRST_LESSON_H = (8.0, 8.0, 9.0, 10.0)
_MORNING_END_H = (11.25, 11.6, 12.0, 12.3)
_AFTERNOON_END_H = (16.9, 17.3, 17.7, 18.1)
_WEEKEND_H = (9.5, 11.9, 17.5)
_LOYALTY = 0.55
"""The chance of going to one's favourite place, rather than to any place nearby."""
_NEW_FAVOURITE_PER_DAY = 1 / 90


@dataclass(frozen=True)
class _Venue:
    """A kind of place. Their number grows with the campus, so crowding stays the same."""

    name: str
    students_per_place: int
    nearby: int
    """How many of them one student chooses between."""


_VENUES = {
    "canteen": _Venue("counter", students_per_place=130, nearby=6),
    "library_gate": _Venue("gate", students_per_place=350, nearby=2),
    "dorm": _Venue("dorm", students_per_place=150, nearby=1),
    "store": _Venue("store", students_per_place=600, nearby=2),
    "bathroom": _Venue("bath", students_per_place=250, nearby=1),
}


@dataclass(frozen=True)
class _Stop:
    """One step of the day. `who` indexes the students who take it; the rest cover everyone."""

    type: str
    who: Ints
    hour: Floats
    place: Ints | None = None
    value: Floats | None = None


class Routine:
    """Turns plans into events. It must be given every day's plan, in order."""

    def __init__(self, students: Students, seed: int) -> None:
        self._students = students
        self._count = len(students)
        self._rng = Stream.ROUTINE.generator(seed)
        self._events_so_far = 0
        self._last_day: Day | None = None
        self._timetable_h = np.empty((3, 5, students.classrooms))
        self._dawdling = self._rng.standard_normal(self._count)
        self._favourite = {
            kind: self._rng.integers(venue.nearby, size=self._count)
            for kind, venue in _VENUES.items()
        }

    def events(self, plan: Plan) -> pl.DataFrame:
        """Return the day's events in time order, all within the local day."""
        self._advance_to(plan.day)
        first_lesson_h, morning_end_h, afternoon_end_h = self._lesson_hours(plan.day)
        stops = [
            *self._morning(plan, first_lesson_h),
            *self._midday(plan, morning_end_h),
            *self._evening(plan, afternoon_end_h),
        ]
        events = self._as_events(plan.day, stops)
        self._events_so_far += events.height
        return events

    def _advance_to(self, day: Day) -> None:
        """Let habits drift by a day, and hand out new timetables when a term begins."""
        if self._last_day is None or (day.date - self._last_day.date).days > 1:
            choices = (_FIRST_LESSON_H, _MORNING_END_H, _AFTERNOON_END_H)
            shape = self._timetable_h.shape[1:]
            self._timetable_h = np.stack([self._rng.choice(hours, shape) for hours in choices])
        self._last_day = day
        self._dawdling = wander(self._rng, self._dawdling, DRIFT_PER_DAY)
        fickle = self._chance(_NEW_FAVOURITE_PER_DAY)
        self._favourite["canteen"][fickle] = self._rng.integers(
            _VENUES["canteen"].nearby, size=int(fickle.sum())
        )

    def _lesson_hours(self, day: Day) -> Floats:
        """Return three rows: when lessons start, break for lunch and end for each student."""
        if day.is_weekend:
            # No lessons, so nothing holds a class together.
            return np.stack([self._around(hour, spread_min=25) for hour in _WEEKEND_H])
        return self._timetable_h[:, day.date.weekday(), self._students.classroom]

    def _morning(self, plan: Plan, first_lesson_h: Floats) -> Iterator[_Stop]:
        rises_early = happens(self._rng, -0.1 - 0.7 * self._students.lateness - plan.day.is_weekend)
        yield _Stop(
            "canteen",
            np.flatnonzero(plan.is_active & rises_early),
            self._around(first_lesson_h - 0.6, spread_min=10),
            self._place("canteen"),
            self._spend(4.0),
        )

    def _midday(self, plan: Plan, morning_end_h: Floats) -> Iterator[_Stop]:
        lunch = self._meal(plan, morning_end_h, chance=0.83, typical_price=10.0)
        yield lunch
        top_up = np.digitize(self._rng.normal(self._students.wealth, 0.5), (-0.6, 0.8))
        yield _Stop(
            "recharge",
            np.flatnonzero(plan.is_active & self._chance(0.09)),
            self._after(lunch.hour, -8, -3),
            value=np.array([100.0, 200.0, 300.0])[top_up],
        )
        yield self._shopping(plan, lunch.hour)
        yield _Stop(
            "dorm",
            np.flatnonzero(plan.is_active & self._chance(0.45 - 0.35 * plan.studies_by_day)),
            self._after(lunch.hour, 27, 40),
            self._place("dorm"),
        )
        library_h = self._after(lunch.hour, 70, 170)
        yield _Stop(
            "library_gate",
            np.flatnonzero(plan.studies_by_day),
            library_h,
            self._place("library_gate"),
        )
        yield self._loans(plan.loans * ~plan.studies_at_night, library_h)

    def _evening(self, plan: Plan, afternoon_end_h: Floats) -> Iterator[_Stop]:
        dinner = self._meal(plan, afternoon_end_h, chance=0.74, typical_price=9.0)
        yield dinner
        yield self._shopping(plan, dinner.hour)
        library_h, gate = self._follow_host(
            plan.studies_with_friends,
            self._around(19.4 + 0.15 * self._dawdling, spread_min=20),
            self._place("library_gate"),
        )
        yield _Stop("library_gate", np.flatnonzero(plan.studies_at_night), library_h, gate)
        yield self._loans(plan.loans * plan.studies_at_night, library_h)
        home_h = np.select(
            [plan.stays_out_late, plan.studies_at_night],
            [self._after(23.0, 0, 59), self._after(21.5, 0, 89)],
            default=self._after(19.5, 0, 180),
        )
        yield _Stop(
            "bathroom",
            np.flatnonzero(plan.is_active & self._chance(0.42)),
            self._after(home_h, -35, -15),
            self._place("bathroom"),
            self._spend(2.5),
        )
        # Everyone comes home, so a student is active exactly when they have an event.
        yield _Stop("dorm", np.flatnonzero(plan.is_active), home_h, self._place("dorm"))

    def _meal(
        self, plan: Plan, lessons_end_h: Floats, chance: float, typical_price: float
    ) -> _Stop:
        students = self._students
        closeness = students.closeness * (0.6 if plan.day.is_weekend else 1.0)
        group_meets = self._chance(closeness)[students.host] & (students.friend_count > 0)
        joins = group_meets & self._chance(0.9)
        hour, counter = self._follow_host(
            joins,
            self._around(lessons_end_h + (15 + 6 * self._dawdling) * _MINUTE_H, spread_min=9),
            self._place("canteen"),
        )
        eats = plan.is_active & (joins | self._chance(chance))
        return _Stop("canteen", np.flatnonzero(eats), hour, counter, self._spend(typical_price))

    def _shopping(self, plan: Plan, meal_h: Floats) -> _Stop:
        shops = plan.is_active & happens(self._rng, 0.5 * self._students.wealth - 1.8)
        hour = self._after(meal_h, 15, 25)
        return _Stop("store", np.flatnonzero(shops), hour, self._place("store"), self._spend(8.0))

    def _loans(self, books: Ints, library_h: Floats) -> _Stop:
        """Make one event per book, at one instant, as a loan desk records them."""
        borrowers = np.repeat(np.arange(self._count), books)
        return _Stop("borrow", borrowers, self._after(library_h, 10, 50))

    def _follow_host(self, joins: Bools, hour: Floats, place: Ints) -> tuple[Floats, Ints]:
        """Move those who join their group to its host's place, within 90 seconds of each other."""
        host = self._students.host
        return (
            np.where(joins, self._after(hour[host], 0, 1.5), hour),
            np.where(joins, place[host], place),
        )

    def _place(self, kind: str) -> Ints:
        """Choose a place per student. Places form a ring; a class uses those next to it."""
        venue, students = _VENUES[kind], self._students
        places = max(venue.nearby, round(self._count / venue.students_per_place))
        nearest = students.classroom * places // students.classrooms
        any_nearby = self._rng.integers(venue.nearby, size=self._count)
        choice = np.where(self._chance(_LOYALTY), self._favourite[kind], any_nearby)
        return (nearest + choice) % places

    def _spend(self, typical_price: float) -> Floats:
        log_ratio = 0.2 * self._students.wealth + 0.25 * self._rng.standard_normal(self._count)
        return np.round(typical_price * np.exp(log_ratio), 1)

    def _chance(self, probability: Floats | float) -> Bools:
        return self._rng.random(self._count) < probability

    def _around(self, hour: Floats | float, spread_min: float) -> Floats:
        return hour + self._rng.normal(0.0, spread_min * _MINUTE_H, self._count)

    def _after(self, hour: Floats | float, least_min: float, most_min: float) -> Floats:
        return hour + self._rng.uniform(least_min, most_min, self._count) * _MINUTE_H

    def _as_events(self, day: Day, stops: list[_Stop]) -> pl.DataFrame:
        def gathered(column: Floats | Ints | None, stop: _Stop) -> Floats | Ints:
            return np.full(len(stop.who), np.nan) if column is None else column[stop.who]

        step = np.repeat(np.arange(len(stops)), [len(stop.who) for stop in stops])
        rows = pl.DataFrame(
            {
                "step": step,
                "student": np.concatenate([stop.who for stop in stops]),
                "hour": np.concatenate([gathered(stop.hour, stop) for stop in stops]),
                "place": np.concatenate([gathered(stop.place, stop) for stop in stops]),
                "value": np.concatenate([gathered(stop.value, stop) for stop in stops]),
            },
            nan_to_null=True,
        )
        types = pl.Series([stop.type for stop in stops])
        prefixes = types.replace_strict(
            {kind: f"{venue.name}-" for kind, venue in _VENUES.items()}, default=None
        )
        serial = pl.int_range(pl.len(), dtype=pl.Int64) + self._events_so_far
        return rows.sort("hour", maintain_order=True).select(
            id="e-" + serial.cast(pl.String),
            user=pl.lit(self._students.users).gather("student"),
            ts=day.midnight_utc + pl.duration(seconds=(pl.col("hour") * 3600).cast(pl.Int64)),
            type=pl.lit(types).gather("step"),
            object=pl.lit(prefixes).gather("step") + pl.col("place").cast(pl.Int64).cast(pl.String),
            value="value",
        )
