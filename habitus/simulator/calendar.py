"""Terms, their days and the weather."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone

import polars as pl

from habitus.simulator.draws import Stream

TIMEZONE = "Asia/Shanghai"

# The zone has kept this offset since 1991, and no campus reaches back that far.
_LOCAL_TIME = timezone(timedelta(hours=8))
# Fixed, so that a seed gives the same data whenever it is run.
_LAST_SUNDAY = date(2025, 12, 28)
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
# Today's weather -> the chances of tomorrow's, in the order of the keys.
_NEXT_WEATHER = {
    "sunny": (0.55, 0.25, 0.20),
    "cloudy": (0.35, 0.35, 0.30),
    "rain": (0.25, 0.30, 0.45),
}


@dataclass(frozen=True)
class Day:
    """One day of term. `number` counts such days from 0, across terms."""

    number: int
    date: date
    weather: str

    @property
    def is_rainy(self) -> bool:
        return self.weather == "rain"

    @property
    def is_weekend(self) -> bool:
        return self.date.weekday() >= 5

    @property
    def midnight_utc(self) -> datetime:
        """The instant at which this local day begins."""
        return datetime.combine(self.date, time(), _LOCAL_TIME).astimezone(UTC)


@dataclass(frozen=True)
class Term:
    """Consecutive days, the first of them a Monday."""

    name: str
    days: tuple[Day, ...]


def plan_terms(terms: int, days_per_term: int, seed: int) -> tuple[Term, ...]:
    """Lay out terms with breaks of 7 to 13 days between them, the last ending in late 2025."""
    rng = Stream.WEATHER.generator(seed)
    stride = timedelta(weeks=math.ceil(days_per_term / 7) + 1)
    first_monday = _LAST_SUNDAY + timedelta(days=8) - terms * stride
    weather = "sunny"
    planned = []
    for term in range(terms):
        days = []
        for offset in range(days_per_term):
            weather = str(rng.choice(list(_NEXT_WEATHER), p=_NEXT_WEATHER[weather]))
            today = first_monday + term * stride + timedelta(days=offset)
            days.append(Day(term * days_per_term + offset, today, weather))
        planned.append(Term(f"term-{term + 1}", tuple(days)))
    return tuple(planned)


def context_frame(terms: tuple[Term, ...]) -> pl.DataFrame:
    """Return `day`, `weather` and `weekday` for every day of term."""
    days = [day for term in terms for day in term.days]
    return pl.DataFrame(
        {
            "day": [day.date for day in days],
            "weather": [day.weather for day in days],
            "weekday": [_WEEKDAYS[day.date.weekday()] for day in days],
        }
    )
