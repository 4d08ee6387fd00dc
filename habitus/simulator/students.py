"""Who the students are: profiles, hidden traits, classes, friend groups and drop-outs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from habitus.simulator.draws import Floats, Ints, Stream

_CLASS_SIZE = 30
_SCHOOLS = ("arts", "business", "engineering", "law", "medicine", "science")
_SCHOOL_READING = np.array([0.8, -0.4, -0.5, 0.5, -0.2, -0.2])
_HOMES = ("city", "town", "rural")
_HOME_SHARES = (0.45, 0.30, 0.25)
_HOME_WEALTH = np.array([0.5, -0.1, -0.8])
_GROUP_SIZES = (1, 2, 3, 4, 5, 6)
_GROUP_SIZE_SHARES = (0.28, 0.24, 0.20, 0.14, 0.09, 0.05)
_DROPOUT_SHARE_PER_TERM = 0.02
_NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Students:
    """Everything about the students that never changes, one element or row per student.

    Traits are about standard normal. Friends are the members of one group. Groups are formed
    without regard to traits, so a friend's habits say nothing about a student's own traits.
    """

    profiles: pl.DataFrame
    classroom: Ints
    host: Ints
    """The member whom a student's group follows when it goes out; also the group's name."""
    closeness: Floats
    """The chance that the student's group takes a given weekday meal together."""
    ability: Floats
    diligence: Floats
    presence: Floats
    lateness: Floats
    reading: Floats
    wealth: Floats
    leaves_on: Ints
    """The number of a drop-out's first day away; beyond every day for the others."""

    def __len__(self) -> int:
        return self.profiles.height

    @property
    def users(self) -> pl.Series:
        return self.profiles["user"]

    @cached_property
    def classrooms(self) -> int:
        return int(self.classroom.max()) + 1

    @cached_property
    def friend_count(self) -> Ints:
        return np.bincount(self.host)[self.host] - 1

    def mean_over_friends(self, values: Floats) -> Floats:
        """Average `values` over each student's friends; 0 for a student with none."""
        others = np.bincount(self.host, weights=values)[self.host] - values
        return others / np.maximum(self.friend_count, 1)

    def friendships(self) -> pl.DataFrame:
        """Return every pair of friends once, the smaller id as `user`."""
        members = pl.DataFrame({"user": self.users, "host": self.host, "closeness": self.closeness})
        return (
            members.join(members.select("host", friend="user"), on="host")
            .filter(pl.col("user") < pl.col("friend"))
            .select("user", "friend", pl.col("closeness").round(3))
            .sort("user", "friend")
        )

    def traits(self) -> pl.DataFrame:
        """Return what the profiles do not tell, one row per student."""
        return pl.DataFrame(
            {
                "user": self.users,
                "classroom": self.classroom,
                "group": self.host,
                "ability": self.ability,
                "diligence": self.diligence,
                "presence": self.presence,
                "lateness": self.lateness,
                "reading": self.reading,
                "wealth": self.wealth,
            }
        ).with_columns(pl.col(pl.Float64).round(3))

    def dropouts(self, dates: pl.Series) -> pl.DataFrame:
        """Return each drop-out and their first `day` away, given the dates of the days of term."""
        leavers = np.flatnonzero(self.leaves_on != _NEVER)
        return pl.DataFrame(
            {"user": self.users.gather(leavers), "day": dates.gather(self.leaves_on[leavers])}
        )


def enrol(count: int, terms: int, days_per_term: int, seed: int) -> Students:
    """Draw a student body. Ids are shuffled, so they give away neither class nor group."""
    rng = Stream.STUDENTS.generator(seed)
    seat = rng.permutation(count)
    classroom = seat // _CLASS_SIZE
    classrooms = math.ceil(count / _CLASS_SIZE)
    school = rng.integers(len(_SCHOOLS), size=classrooms)[classroom]
    year = rng.integers(1, 5, size=classrooms)[classroom]
    home = rng.choice(len(_HOMES), size=count, p=_HOME_SHARES)
    host = _form_groups(rng, seat)
    ability, diligence, presence, lateness, reading, wealth = rng.standard_normal((6, count))
    digits = max(5, len(str(count - 1)))
    profiles = pl.select(
        user="sim-" + pl.int_range(count).cast(pl.String).str.zfill(digits),
        gender=pl.Series(["female", "male"]).gather(rng.integers(2, size=count)),
        school=pl.Series(_SCHOOLS).gather(school),
        year=pl.Series(year),
        home=pl.Series(_HOMES).gather(home),
    )
    return Students(
        profiles=profiles,
        classroom=classroom,
        host=host,
        closeness=rng.uniform(0.1, 0.6, count)[host],
        ability=ability,
        diligence=0.95 * diligence + 0.25 * (year - 2.5),
        presence=presence,
        lateness=lateness,
        reading=0.85 * reading + _SCHOOL_READING[school],
        wealth=0.85 * wealth + _HOME_WEALTH[home],
        leaves_on=_plant_dropouts(rng, count, terms, days_per_term),
    )


def _form_groups(rng: np.random.Generator, seat: Ints) -> Ints:
    """Return each student's host, cutting a loosely shuffled seating order into groups."""
    count = len(seat)
    # A shuffle about one class wide: some friends are classmates, most classmates are not friends.
    queue = np.argsort(seat + rng.normal(0.0, _CLASS_SIZE, count))
    sizes = rng.choice(_GROUP_SIZES, size=count, p=_GROUP_SIZE_SHARES)
    group_start = np.repeat(np.cumsum(sizes) - sizes, sizes)[:count]
    host = np.empty(count, dtype=np.int64)
    host[queue] = queue[group_start]
    return host


def _plant_dropouts(rng: np.random.Generator, count: int, terms: int, days_per_term: int) -> Ints:
    """Return the day on which each student leaves for good."""
    leavers = rng.choice(count, round(_DROPOUT_SHARE_PER_TERM * terms * count), replace=False)
    # Mid-term, so that there is a habit before the silence and a silence long enough to notice.
    day_of_term = (rng.uniform(0.3, 0.8, len(leavers)) * days_per_term).astype(np.int64)
    leaves_on = np.full(count, _NEVER, dtype=np.int64)
    leaves_on[leavers] = rng.integers(terms, size=len(leavers)) * days_per_term + day_of_term
    return leaves_on
