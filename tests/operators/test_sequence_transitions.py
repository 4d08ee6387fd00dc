"""The higher-order counts against a plain dictionary, and at their bound."""

import pytest

from operators.sequence import Transitions, symbols, transitions
from state.embedded import EmbeddedStore
from tests.operators.sequence_bench import Bench, counts_of, random_events, steps
from tests.operators.sequence_twin import transition_counts


def counted(events, day_size=97, arrival=list, store=None, **options):
    """Feed and close the events day by day. With a store, restart before every close."""
    bench = Bench(Transitions, store, **options)
    for start in range(0, len(events), day_size):
        day = events[start : start + day_size]
        bench.feed(arrival(day), batch_size=40)
        bench = bench.restarted() if store else bench
        bench.close_day(day)
    return counts_of(bench.operator)


@pytest.mark.parametrize("symbol", ["type", "type+object"])
@pytest.mark.parametrize("merge_repeats", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_counts_match_the_twin(seed, merge_repeats, symbol):
    options = {"symbol": symbol, "merge_repeats": merge_repeats}
    events = random_events(seed, 600, users=1 + 3 * seed, types=1 + seed, objects=3)
    assert counted(events, **options) == transition_counts(events, **options)


@pytest.mark.parametrize("max_runs", [transitions.MAX_RUNS, 100])
def test_arrival_order_and_restarts_change_nothing(monkeypatch, tmp_path, max_runs):
    monkeypatch.setattr(transitions, "MAX_RUNS", max_runs)
    events, store = random_events(0, 900, objects=3), EmbeddedStore(tmp_path / "state.sqlite")
    expected = counted(events, symbol="type+object")
    shaken = counted(events, 131, lambda day: day[::-1], store, symbol="type+object")
    store.close()
    assert shaken == expected


def test_events_from_before_the_operator_was_on_are_skipped():
    bench, events = Bench(Transitions), steps("xab")
    bench.feed(events[1:])
    bench.close_day(events)
    assert counts_of(bench.operator) == {(("a",), "b"): 1}


def test_past_the_run_limit_short_contexts_stay_exact(monkeypatch):
    monkeypatch.setattr(transitions, "MAX_RUNS", 400)
    events = random_events(0, 3000, types=4)
    counts, exact = counted(events), transition_counts(events)
    assert len(counts) < len(exact)
    assert all(count <= exact[pair] for pair, count in counts.items())
    assert all(counts[pair] == exact[pair] for pair in exact if len(pair[0]) <= 2)


def test_even_first_order_pairs_cannot_pass_the_limit(monkeypatch):
    monkeypatch.setattr(transitions, "MAX_RUNS", 40)
    events = steps([*"ab" * 20, *map(str, range(500)), *"cd" * 20])
    counts = {pair: count for pair, count in counted(events).items() if len(pair[0]) == 1}
    assert len(counts) <= 40
    assert min(counts[("a",), "b"], counts[("c",), "d"]) >= 15


def test_past_the_symbol_limit_an_event_is_its_type(monkeypatch):
    monkeypatch.setattr(symbols, "MAX_SYMBOLS", 1)
    events = [{"user": "ann", "ts": 0, "type": "buy", "object": o} for o in ("tea", "jam")]
    assert counted(events, symbol="type+object") == {(("buy+tea",), "buy"): 1}
