"""Live accuracy, and erasing a user who was someone's object."""

import pytest

from operators.sequence import NextAction, Transitions
from operators.sequence.accuracy import DECAY
from state.arrays import digests
from state.embedded import EmbeddedStore
from tests.operators.sequence_bench import Bench, counts_of, random_events, steps

SECRET = "zebedee"
SECRET_KEY = int(digests([SECRET.encode()])[0])


@pytest.fixture
def store(tmp_path):
    store = EmbeddedStore(tmp_path / "state.sqlite")
    yield store
    store.close()


@pytest.mark.parametrize("merge_repeats", [False, True])
def test_live_accuracy_is_that_of_the_published_records(store, merge_repeats):
    events = [event | {"session": None} for event in random_events(0, 800)]
    bench = Bench(NextAction, store, merge_repeats=merge_repeats)
    assert bench.operator.report() == {}
    records = bench.feed(events[:300], batch_size=7)
    bench = bench.restarted()
    records += bench.feed(events[300:])

    pasts, guesses, outcomes = {}, {}, []
    for record in records:
        past, truth = pasts.setdefault(record["user"], []), record["after"]
        if not (merge_repeats and past[-1:] == [truth]):
            if past:
                naive = past[-2:-1] if merge_repeats else past[-1:]
                outcomes.append((guesses[record["user"]] == [truth], naive == [truth], 1))
            past.append(truth)
        guesses[record["user"]] = record["actions"][:1]
    hits, naive_hits, weight = (
        sum(DECAY**age * value for age, value in enumerate(column[::-1]))
        for column in zip(*outcomes, strict=True)
    )
    figures = bench.operator.report()["accuracy"]["next-action"]
    assert figures["scored"] == len(outcomes)
    assert figures["model"] == pytest.approx(hits / weight)
    assert figures["baseline"] == pytest.approx(naive_hits / weight)
    assert figures["model"] > figures["baseline"]


def visits(start=0):
    pairs = [("call", SECRET), ("call", "bob"), ("text", SECRET), ("call", "bob")]
    return [steps([t], start=start + n, object=o)[0] for n, (t, o) in enumerate(pairs)]


@pytest.mark.parametrize("kind", [NextAction, Transitions])
def test_an_erased_object_leaves_neither_its_name_nor_its_hash(store, kind):
    bench = Bench(kind, store, symbol="type+object")
    bench.feed(visits())
    tables = {table.name.partition(".")[2]: table for table in bench.world.scope}
    hashes = set(tables["symbol_keys"]["entry"]["key"][[0, 2]].tolist())
    bench = bench.restarted()
    bench.operator.erase(SECRET, SECRET_KEY)
    tables = {table.name.partition(".")[2]: table for table in bench.restarted().world.scope}
    names = tables["symbols"].texts(range(len(tables["symbols"]))).to_list()
    assert names[:3] == ["call+(erased 1)", "call+bob", "text+(erased 1)"]
    assert SECRET not in "".join(names)
    assert hashes.isdisjoint(tables["symbol_keys"]["entry"]["key"].tolist())


def test_counting_goes_on_after_an_erasure():
    bench = Bench(Transitions, symbol="type+object")
    bench.feed(visits())
    bench.close_day(visits()[:2])
    bench.operator.erase(SECRET, SECRET_KEY)
    bench.close_day([visits()[2] | {"object": None}, visits()[3]])
    bench.feed(visits(start=10)[:1])
    bench.close_day(visits(start=10)[:1])
    bench.operator.erase(SECRET, SECRET_KEY)
    assert {(s[0], y) for s, y in counts_of(bench.operator) if len(s) == 1} == {
        ("call+(erased 1)", "call+bob"),
        ("call+bob", "text"),
        ("text", "call+bob"),
        ("call+bob", "call+(erased 2)"),
    }
