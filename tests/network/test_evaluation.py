"""The sequence part of the evaluation."""

import json

import polars as pl
import pytest

import habitus
from habitus.evaluation.sequence import evaluate_sequence
from stream.config import Config
from tests.network.samples import START_S, events_of


def evaluate(events):
    settings = {"operators": ["sequence"]}
    records = habitus.run(events, config=settings).next_action
    events = events.with_columns(ts_us=pl.col("ts") * 1_000_000, session=None)
    return json.loads(json.dumps(evaluate_sequence(events, records, Config(settings))))


def in_turn(sequences):
    return events_of(*sequences).with_columns(ts=START_S + pl.row_index().cast(pl.Int64))


def test_only_memory_tells_two_routines_apart():
    result = evaluate(in_turn(["acd", "bce"] * 100))
    assert (result["transitions"], result["scored"]) == (400, 280)
    accuracy = result["accuracy"]
    assert accuracy["HON walk"] == accuracy["HON argmax"] == [1, 1, None]
    assert accuracy["first-order walk"][:2] == pytest.approx([0.75, 0.5], abs=0.01)
    assert accuracy["mixture"][0] == 1
    assert sum(row["count"] for row in result["calibration"]) == 280
    assert {len(line) for line in result["over_time"]["top_1"].values()} == {19}


def test_nothing_is_predicted_from_its_own_future():
    """Every step is new when it comes, though it is repeated often afterwards."""
    result = evaluate(in_turn([f"a{n}", f"b{n}"] for n in range(40) for _ in range(5)))
    assert result["accuracy"]["HON argmax"][0] == result["accuracy"]["first-order walk"][0] == 0


@pytest.mark.parametrize(("sequence", "cause"), [("abc", "there are 2"), ("aaa", "second kind")])
def test_too_little_is_said_plainly(sequence, cause):
    assert cause in evaluate(events_of(sequence))["missing"]
