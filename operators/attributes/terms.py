"""The terms of the settings or, where they list none, calendar quarters."""

import re
from datetime import date, timedelta

from operators.days import day_text
from operators.settings import Settings, Term


def term_named(settings: Settings, name: str) -> Term | None:
    """Quarters are named like `2026Q3` or `2026-Q3`."""
    if settings.terms:
        return next((term for term in settings.terms if term.name == name), None)
    match = re.fullmatch(r"([12]\d{3})-?Q([1-4])", name)
    return _quarter(int(match[1]) * 4 + int(match[2]) - 1) if match else None


def terms_between(settings: Settings, first_day: int, last_day: int) -> list[Term]:
    """List the terms that overlap these days, in the order of their starts."""
    first, last = (date.fromisoformat(day_text(day)) for day in (first_day, last_day))
    terms = settings.terms or map(_quarter, range(first.year * 4, last.year * 4 + 4))
    overlapping = (term for term in terms if term.start <= last and term.end >= first)
    return sorted(overlapping, key=lambda term: term.start)


def _quarter(number: int) -> Term:
    start, following = (date(n // 4, n % 4 * 3 + 1, 1) for n in (number, number + 1))
    return Term(f"{start.year}Q{number % 4 + 1}", start, following - timedelta(1))
