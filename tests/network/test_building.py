"""BuildHON+ against the plain twin and the reference, from files and from state."""

import json
import re

import numpy as np
import polars as pl
import pytest

import habitus
from benchmarks.network import draw_events, plain_network
from habitus.network.api import build_network, network_view
from habitus.network.graph import Thresholds
from state.connect import open_store
from state.errors import HabitusError
from tests.network.samples import START_S, events_of, network_of
from tests.operators.sequence_bench import random_events


@pytest.mark.parametrize("seed", range(60))
def test_rules_and_edges_match_the_twin(seed):
    random = np.random.default_rng(seed)
    thresholds = {
        "max_order": int(random.choice([1, 2, 3, 5, 9])),
        "min_support": int(random.choice([1, 2, 5, 10])),
        "multiplier": float(random.choice([0.1, 0.5, 1, 2])),
    }
    events = draw_events(2000, symbols=2 + seed % 11, length=5 + seed, seed=seed)
    network = network_of(events, **thresholds)
    expected = plain_network(events.select("user", "symbol").rows(), Thresholds(**thresholds))
    assert (set(network.rules.rows()), set(network.edges.rows())) == expected
    assert network.size == len({node for edge in expected[1] for node in edge[:2]})


def test_moodle_equals_the_reference(data, habitus_cli, tmp_path):
    moodle = data / "moodle"
    done = habitus_cli(
        "network", moodle / "events.parquet", "--config", moodle / "habitus.toml", "--out", "out"
    )
    assert done.returncode == 0, done.stderr
    codes = {name: code for code, name in pl.read_csv(moodle / "reference" / "codes.csv").rows()}

    def coded(cell):
        return re.sub(r'"(\\.|[^"\\])*"', lambda quoted: codes[json.loads(quoted[0])], cell)

    for name in ("rules.csv", "network.csv"):
        ours, theirs = (pl.read_csv(f / name) for f in (tmp_path / "out", moodle / "reference"))
        assert ours.columns == theirs.columns
        assert sorted((coded(a), coded(b), n) for a, b, n in ours.rows()) == sorted(theirs.rows())


def test_a_node_remembers_what_decides_the_next_step():
    found = build_network(events_of("acd", "bce", times=10))
    assert found.edges.rows() == [
        ("a|", "c|a", 10),
        ("b|", "c|b", 10),
        ("c|", "d|", 10),
        ("c|", "e|", 10),
        ("c|a", "d|", 10),
        ("c|b", "e|", 10),
    ]
    assert found.first_order.network.statistics() == {
        "nodes": 5,
        "edges": 4,
        "average_degree": 0.8,
        "average_weighted_degree": 8.0,
        "density": 0.2,
        "nodes_by_order": {"1": 5},
    }


def test_files_may_go_past_the_order_of_the_state():
    found = build_network(events_of("apqrstuvx", "bpqrstuvy", times=600), max_order=10**9)
    assert ("v|u.t.s.r.q.p.a", "x|", 600) in found.edges.rows()


@pytest.mark.parametrize("options", [{}, {"symbol": "type+object", "merge_repeats": True}])
def test_state_and_files_give_one_network(tmp_path, options):
    events = pl.DataFrame(random_events(3, 4000, users=6, objects=2), infer_schema_length=None)
    events = events.with_columns(pl.col("ts") * 600 + START_S)
    config = {"operators": ["sequence"], "sequence": options}
    habitus.run(events, config=config, state=tmp_path, final=True)
    limits = {"min_support": 2, "multiplier": 0.5, "communities": ["infomap"]}
    stored = build_network(state=tmp_path, **limits)
    read = build_network([events, events], config=config, **limits)  # The copy is duplicates.
    assert len(stored.summary()["higher_order"]["nodes_by_order"]) > 2
    assert stored.edges.equals(read.edges)
    assert stored.communities.equals(read.communities)

    store = open_store(tmp_path, "habitus")
    view = json.loads(json.dumps(network_view(store), allow_nan=False))
    store.close()
    assert view["ranks"] == build_network(state=tmp_path).ranks.to_dicts()
    assert all(n["x"] ** 2 + n["y"] ** 2 == pytest.approx(1) for n in view["higher_order"]["nodes"])


def test_a_change_of_group_ends_a_sequence():
    events = events_of("abcdab").with_columns(room=pl.Series(["x", "x", "y", "y", "x", None]))
    found = build_network(events, by="room", min_support=1)
    assert {name: group.rules.rows() for name, group in found.groups.items()} == {
        "x": [("a", "b", 1)],
        "y": [("c", "d", 1)],
    }
    assert found.rules.equals(build_network(events, min_support=1).rules)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "no action follows another 5 times"),
        ({"max_order": 0}, "max order"),
        ({"multiplier": float("nan")}, "multiplier"),
        ({"by": "room"}, "no column 'room'"),
        ({"state": "elsewhere"}, "either events or a state"),
        ({"min_support": 1, "communities": ["leiden"]}, "'leiden' is not one of"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(HabitusError, match=cause):
        build_network(events_of("abc"), **arguments)


def test_a_state_says_what_it_lacks(tmp_path):
    habitus.run(events_of("abc", times=9), config={"operators": ["sequence"]}, state=tmp_path)
    for arguments, cause in [({}, "0 steps of the closed days"), ({"max_order": 6}, "order 5")]:
        with pytest.raises(HabitusError, match=cause):
            build_network(state=tmp_path, **arguments)
