"""Analyses of files see the events that a run applies."""

import json

import polars as pl
import pytest

import habitus
from tests.network.samples import START_S

SEGMENT = {"input": {"preset": "segment"}}


@pytest.fixture
def logins(tmp_path):
    """Each user browses, logs in, and goes on under the anonymous id. Every message comes twice."""
    messages = []
    for user in range(12):
        anonymous = {"anonymousId": f"a{user}"}
        steps = [
            {"type": "track", "event": "browse"},
            {"type": "identify", "userId": f"u{user}"},
            {"type": "track", "event": "log in", "userId": f"u{user}"},
        ]
        messages += [(60 * step, anonymous | fields) for step, fields in enumerate(steps)]
        page = {"type": "track", "event": "buy", "properties": {"product_id": "hat"}}
        messages += [(day * 86_400, anonymous | page) for day in range(1, 24) if (day + user) % 3]
    lines = [
        json.dumps(fields | {"messageId": f"m{number}", "timestamp": START_S + at_s})
        for number, (at_s, fields) in enumerate(messages)
    ]
    path = tmp_path / "events.jsonl"
    path.write_text("\n".join(lines * 2))
    return path


def test_a_network_follows_links_and_drops_duplicates(logins, tmp_path):
    habitus.run(logins, config=SEGMENT, state=tmp_path / "state", final=True)
    rules = habitus.build_network(logins, config=SEGMENT).rules
    assert ('"log in"', "buy", 12) in rules.rows()
    assert rules.equals(habitus.build_network(state=tmp_path / "state").rules)


def test_an_evaluation_scores_the_forecasts_that_a_run_publishes(logins):
    run, results = habitus.run(logins, config=SEGMENT), habitus.evaluate(logins, config=SEGMENT)
    activity = results["activity"]
    days = pl.col("day").is_between(pl.lit(activity["first_day"]), pl.lit(activity["last_day"]))
    assert activity["scored"] == len(run.activity.filter(days, kind="forecast")) == 12 * 10
    assert results["input"]["duplicates"] == run.summary.duplicates > 0
    assert "Friendship is off" in results["friendship"]["missing"]


def test_the_settings_of_a_users_own_operator_are_set_aside(logins):
    config = SEGMENT | {"operators": ["examples.streaks:Streaks"], "streaks": {}}
    assert habitus.evaluate(logins, config=config)["input"]["users"] == 24
