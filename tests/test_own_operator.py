"""An operator loaded from the settings gains checkpoints, lookups and erasure by its tables."""

import numpy as np
import polars as pl
import pytest

import habitus
from operators.base import records
from state.connect import open_store
from stream.erasure import erase

CONFIG = {"operators": ["examples.streaks:Streaks"], "streaks": {"announce_every": 3}}


def visits(user, days):
    return pl.DataFrame({"user": user, "ts": [f"2025-01-{day:02}" for day in days], "type": "t"})


def test_an_own_operator_runs_resumes_and_forgets(tmp_path):
    habitus.run([visits("ann", [1, 2]), visits("bo", [1])], config=CONFIG, state=tmp_path)
    later = [visits("ann", [3, 4]), visits("bo", [3, 4])]
    results = habitus.run(later, config=CONFIG, state=tmp_path, final=True)
    assert results.own["streaks"].select("user", "day", "days").rows() == [("ann", "2025-01-03", 3)]
    assert habitus.user("ann", state=tmp_path)["streak"] == 4

    erase("ann", open_store(tmp_path, "habitus"))
    habitus.run(visits("cy", [5]), config=CONFIG, state=tmp_path, final=True)
    assert habitus.user("ann", state=tmp_path) is None
    assert habitus.user("cy", state=tmp_path)["streak"] == 1


def test_records_keep_their_values_when_the_table_changes():
    totals = np.array([1.0, 2.0, 3.0])
    made = records({"total": pl.Float64}, total=totals[:2])
    totals[:] = 0
    assert made["total"].to_list() == [1.0, 2.0]


@pytest.mark.parametrize("name", ["absent:Thing", "examples.streaks:Options", "habitus:Operator"])
def test_what_is_not_an_operator_is_refused(name):
    with pytest.raises(habitus.HabitusError, match=f"^operators: .*{name}"):
        habitus.run(visits("ann", [1]), config={"operators": [name]})


def test_every_public_name_exists():
    assert all(getattr(habitus, name) for name in habitus.__all__)
