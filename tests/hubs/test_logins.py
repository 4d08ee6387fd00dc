"""Logging in is no churn."""

import pytest

from stream.config import Config
from stream.scoring.history import History
from stream.scoring.labels import Inactivity, Totals
from tests.drive import Drive


def page(day, **ids):
    return {"type": "page", "timestamp": f"2025-03-{day:02}T12:00:00Z", **ids}


@pytest.fixture
def history(tmp_path):
    calls = [
        *(page(day, userId="stays") for day in range(1, 32)),
        *(page(day, anonymousId=name) for day in (18, 19) for name in ("leaves", "joins")),
        page(26, anonymousId="joins", userId="member") | {"type": "identify"},
    ]
    terms = [{"name": "march", "start": "2025-03-01", "end": "2025-03-31"}]
    settings = {"input": {"preset": "segment"}, "operators": ["features"], "terms": terms}
    drive = Drive(settings, tmp_path).feed(sorted(calls, key=lambda call: call["timestamp"]))
    return History(drive.finish().restart().store, Config({}))


def outcomes(labels, name):
    found = labels.outcomes(labels.named(name))
    return dict(zip(labels.history.users.texts(found["user"]), found["value"], strict=True))


def test_an_id_that_was_given_up_has_no_outcome(history):
    churn = outcomes(Inactivity(history, 7, 7), "2025-03-24")
    assert churn == {"stays": "active", "leaves": "inactive"}
    assert outcomes(Totals(history, "count", "page"), "march") == {"stays": 31, "leaves": 2}


def test_an_id_is_scored_until_it_is_given_up(history):
    scored = [history.present_users(history.last_day - days) for days in (6, 5)]
    assert ["joins" in history.users.texts(users) for users in scored] == [True, False]
