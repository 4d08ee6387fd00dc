"""Several live readers, each of which sees every event and answers its own users."""

import numpy as np
import polars as pl
import pytest

from operators.sequence import NextAction
from operators.sequence.mixture import FOREIGN_STEPS
from state.embedded import EmbeddedStore
from tests.operators.sequence_bench import Bench, random_events


def table(bench, name):
    return next(table for table in bench.world.scope if table.name == name)


def top_1(records):
    """Score the last 70% of the changes of symbol."""
    scored = (
        pl.DataFrame(records)
        .sort("ts", "user", maintain_order=True)
        .select(
            "after",
            before=pl.col("after").shift().over("user"),
            guess=pl.col("actions").list.first().shift().over("user"),
        )
        .filter(pl.col("after") != pl.col("before"))
    )
    scored = scored[len(scored) * 3 // 10 :]
    return (scored["after"] == scored["guess"]).sum() / len(scored)


@pytest.mark.parametrize("merge_repeats", [False, True])
def test_shards_share_out_the_records_and_agree_on_the_counts(merge_repeats):
    events = random_events(0, 1500, users=12, unruly=True)
    whole = Bench(NextAction, merge_repeats=merge_repeats)
    expected, ids = whole.feed(events), []
    for index in range(4):
        shard = Bench(NextAction, shard=(index, 4), merge_repeats=merge_repeats)
        ids += [record["id"] for record in shard.feed(events, batch_size=3 + 100 * index)]
        pairs = table(shard, "sequence.pairs")["pair"]
        assert np.array_equal(pairs, table(whole, "sequence.pairs")["pair"])
        for user, key in enumerate(shard.world.users.keys):
            owned = key % 4 == index
            assert bool(shard.operator.describe(user)) == owned
            assert (len(table(shard, "sequence.histories")[user]) >= FOREIGN_STEPS) == owned
    assert sorted(ids) == sorted(record["id"] for record in expected)


def test_a_shard_survives_restarts(tmp_path):
    events, store = random_events(1, 600, users=9), EmbeddedStore(tmp_path / "state.sqlite")
    bench, records = Bench(NextAction, store, shard=(1, 2)), []
    for start in range(0, len(events), 71):
        records += bench.feed(events[start : start + 71])
        bench = bench.restarted()
    store.close()
    assert records
    assert records == Bench(NextAction, shard=(1, 2)).feed(events)


@pytest.mark.parametrize(("symbol", "target"), [("type", 0.763), ("type+object", 0.58)])
def test_top_1_on_moodle_with_one_shard_and_with_four(data, symbol, target):
    events = pl.read_parquet(data / "moodle" / "events.parquet")
    events = events.with_columns(pl.col("ts").dt.epoch("s")).to_dicts()
    options = {"symbol": symbol, "merge_repeats": True}
    one = top_1(Bench(NextAction, **options).feed(events))
    shards = [Bench(NextAction, shard=(index, 4), **options) for index in range(4)]
    four = top_1([record for shard in shards for record in shard.feed(events)])
    print(f"top-1 for {symbol}: {one:.2%} with one shard, {four:.2%} with four")
    assert one >= target
    assert four == pytest.approx(one, abs=0.005)
