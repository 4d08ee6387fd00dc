"""Events written by hand."""

import json
from datetime import UTC, date, datetime, timedelta

START = datetime(2025, 3, 3, tzinfo=UTC)


def event(user, day, hour=12, type="gym", **fields):
    """Return an event of the `day`-th day from `START`, as a message."""
    ts = START + timedelta(days=day, hours=hour)
    return json.dumps({"user": user, "ts": ts.isoformat(), "type": type, **fields}).encode()


def daily(users, days):
    """One event for each user and day, in time order."""
    return [event(user, day, 8 + n / 60) for day in days for n, user in enumerate(users)]


def day_text(day):
    return str(START.date() + timedelta(days=day))


def first_hour(day):
    """The ledger's `open_hour` when every day before this one has closed."""
    return ((START.date() - date(1970, 1, 1)).days + day) * 24


def crowd(size):
    return [f"u{number}" for number in range(size)]
