"""The next-action mixture against its slow twin, and at its bounds."""

import time

import numpy as np
import pytest

from operators.sequence import NextAction, history, shared, symbols
from state.embedded import EmbeddedStore
from state.errors import SettingsError, StateError
from state.tables import Reach
from tests.operators.sequence_bench import Bench, random_events, steps
from tests.operators.sequence_twin import Mixture, symbol_of

OBJECTS = {"symbol": "type+object"}


@pytest.fixture
def store(tmp_path):
    store = EmbeddedStore(tmp_path / "state.sqlite")
    yield store
    store.close()


@pytest.fixture
def tight_bounds(monkeypatch):
    monkeypatch.setattr(history, "MAX_STEPS", 32)
    monkeypatch.setattr(shared, "MAX_PAIRS", 200)
    monkeypatch.setattr(symbols, "MAX_SYMBOLS", 30)


def assert_matches_twin(events, **options):
    twin = Mixture(**options, max_steps=history.MAX_STEPS)
    for event, record in zip(events, Bench(NextAction, **options).feed(events), strict=True):
        expected = twin.take(event)
        assert record["after"] == symbol_of(event, twin.kind)
        assert len(set(record["actions"])) == len(record["actions"])
        assert record["p"] == pytest.approx([expected[y] for y in record["actions"]], abs=1.01e-6)
        assert record["p"] == pytest.approx(sorted(expected.values())[::-1][:5], abs=1.01e-6)


def predictions(records):
    return [(record["actions"], record["p"]) for record in records]


@pytest.mark.parametrize("merge_repeats", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_few_symbols_match_the_twin(seed, merge_repeats):
    events = random_events(seed, 250, users=1 + seed % 5, types=1 + seed % 7, unruly=True)
    assert_matches_twin(events, merge_repeats=merge_repeats)


@pytest.mark.parametrize("merge_repeats", [False, True])
@pytest.mark.parametrize(("users", "objects"), [(2, 10), (30, 25), (150, 15)])
def test_the_best_five_of_many_symbols_match_the_twin(users, objects, merge_repeats):
    events = random_events(users, 600, users=users, types=3, objects=objects, unruly=True)
    assert_matches_twin(events, merge_repeats=merge_repeats, **OBJECTS)


def test_a_symbol_that_leads_no_context_can_still_win():
    """`x` is 13th after `hub` and 13th overall, behind different symbols, but first in sum."""
    lone = [[f"a{n}"] for n in range(12) for _ in range(4)] + [["x"]] * 2
    pairs = [["hub", f"b{n}"] for n in range(12)] + [["hub", "x"]]
    visits = [*lone, *pairs, ["hub"]]
    events = [event for n, visit in enumerate(visits) for event in steps(visit, user=f"u{n}")]
    assert_matches_twin(events)
    assert "x" in Bench(NextAction).feed(events)[-1]["actions"]


@pytest.mark.parametrize("merge_repeats", [False, True])
@pytest.mark.parametrize("max_steps", [12, 150])
def test_a_cut_history_matches_the_twin(monkeypatch, max_steps, merge_repeats):
    monkeypatch.setattr(history, "MAX_STEPS", max_steps)
    assert_matches_twin(random_events(3, 600, users=2), merge_repeats=merge_repeats)


def test_the_largest_counts_of_a_full_history_match_the_twin():
    assert_matches_twin(steps("b" + "a" * (history.MAX_STEPS + 20) + "bab"))


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("merge_repeats", [False, True])
def test_batch_sizes_and_restarts_change_nothing(request, store, bounded, merge_repeats):
    if bounded:
        request.getfixturevalue("tight_bounds")
    options = OBJECTS | {"merge_repeats": merge_repeats}
    events = random_events(1, 700, users=9, objects=20, unruly=True)
    expected = Bench(NextAction, **options).feed(events)
    for batch_size in (1, 7, 256):
        assert Bench(NextAction, **options).feed(events, batch_size) == expected

    bench, records = Bench(NextAction, store, **options), []
    for start in range(0, len(events), 53):
        records += bench.feed(events[start : start + 53])
        bench = bench.restarted()
    assert records == expected


def test_ids_are_unique_and_do_not_depend_on_other_users():
    events = random_events(2, 300, unruly=True)
    records = Bench(NextAction).feed(events)
    alone = Bench(NextAction).feed([event for event in events if event["user"] == "u1"])
    assert len({record["id"] for record in records}) == len(events)
    assert [r["id"] for r in records if r["user"] == "u1"] == [r["id"] for r in alone]


def test_a_first_record():
    assert Bench(NextAction).feed(steps("a", start=60)) == [
        {
            "id": "1970-01-01T00:01:00Z/1/ann",
            "version": 1,
            "user": "ann",
            "ts": "1970-01-01T00:01:00Z",
            "after": "a",
            "actions": ["a"],
            "p": [1.0],
        }
    ]


def test_with_nothing_to_offer_the_lists_are_empty():
    assert predictions(Bench(NextAction).feed(steps("a", late=True))) == [([], [])]
    assert predictions(Bench(NextAction, merge_repeats=True).feed(steps("aa"))) == [([], [])] * 2


@pytest.mark.parametrize("oddity", [{"start": 50, "late": True}, {"start": 2}])
def test_a_late_or_stale_event_is_answered_and_teaches_nothing(oddity):
    before, after = steps("abcabc"), steps("abc", start=10)
    records = Bench(NextAction).feed(before + steps("z", session="new", **oddity) + after)
    odd = records.pop(len(before))
    assert odd["after"] == "z"
    assert predictions([odd]) == predictions([records[len(before) - 1]])
    assert predictions(records) == predictions(Bench(NextAction).feed(before + after))


def test_a_stray_date_does_not_make_later_events_stale():
    events = steps("abcabcab")
    strayed = [*events[:3], events[3] | {"ts": 10**9, "ahead": True}, *events[4:]]
    assert predictions(Bench(NextAction).feed(strayed)) == predictions(
        Bench(NextAction).feed(events)
    )


def test_describe_needs_only_the_users_own_rows(store):
    bench = Bench(NextAction, store)
    bench.feed(steps("xy", user="bob") + steps("abc", session="1"))
    last = bench.feed(steps("de", start=5, session="2") + steps("vwxyz", user="bob", start=5))[1]
    assert bench.operator.describe(0)["walk"] == list("wxyz")
    assert bench.restarted(Reach(user=1)).operator.describe(1) == {
        "walk": ["d", "e"],
        "next_action": {"actions": last["actions"], "p": last["p"]},
    }


def test_a_retired_user_starts_afresh():
    bench = Bench(NextAction)
    bench.feed(steps("abcabc", start=100))
    for table in bench.world.scope:
        table.retire(np.array([0]))
    bench.operator.restore()
    assert bench.operator.describe(0) == {}
    bench.feed(steps("b"))
    assert bench.operator.describe(0)["walk"] == ["b"]


def test_past_the_symbol_limit_an_event_is_its_type(monkeypatch):
    monkeypatch.setattr(symbols, "MAX_SYMBOLS", 2)
    visits = [("buy", "tea"), ("buy", "jam"), ("buy", "ink"), ("see", "tea"), ("buy", "tea")]
    events = [{"user": "ann", "ts": 0, "type": t, "object": o} for t, o in visits]
    after = [record["after"] for record in Bench(NextAction, **OBJECTS).feed(events)]
    assert after == ["buy+tea", "buy+jam", "buy", "see", "buy+tea"]


def test_past_the_pair_limit_habits_are_kept_and_new_ones_learned(tight_bounds):
    bench, random = Bench(NextAction), np.random.default_rng(0)
    for number in range(60):
        bench.feed(
            steps("pqr", user=f"old{number}") + steps("sqt", user=f"new{number}") * (number > 40)
        )
        noise = bench.feed(
            steps(random.choice(list("abcdefghijklmn"), 15).tolist(), user=f"{number}")
        )
        assert all(0 < sum(record["p"]) <= 1 for record in noise)
    (pairs,) = (table for table in bench.world.scope if table.name == "sequence.pairs")
    assert len(pairs) <= shared.MAX_PAIRS
    for user, (context, target) in enumerate([("pq", "r"), ("sq", "t")]):
        actions = bench.feed(steps(context, user=f"stranger{user}"))[-1]["actions"]
        assert next(action for action in actions if action not in context) == target


def test_many_symbols_cost_no_pass_over_them():
    """A hub followed by 50,000 equally rare symbols: such a pass would take many seconds."""
    events = [
        event
        for n in range(50_000)
        for event in steps(["hub", f"leaf{n}"], user=f"u{n % 20_000}", start=2 * n)
    ]
    Bench(NextAction).feed(events[:2])
    bench = Bench(NextAction)
    batch = bench.batch(events)
    started_s = time.process_time()
    bench.operator.on_events(batch)
    assert time.process_time() - started_s < 2


def test_settings_are_checked_and_pinned(store):
    with pytest.raises(SettingsError, match=r"sequence\.symbol"):
        Bench(NextAction, symbol="object")
    Bench(NextAction, store).restarted()
    with pytest.raises(StateError, match=r"sequence\.merge_repeats"):
        Bench(NextAction, store, merge_repeats=True)
