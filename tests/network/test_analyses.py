"""Ranks against networkx, communities, paths, files and the friendship graph."""

import csv
import json
from collections import Counter
from xml.etree import ElementTree

import networkx as nx
import numpy as np
import polars as pl
import pytest

import habitus
from benchmarks.network import draw_events
from habitus.network import files, ranks, walks
from habitus.network.api import build_network, friendship_graph, next_steps
from state.errors import HabitusError
from tests.network.samples import START_S, events_of, network_of


@pytest.fixture(scope="module")
def network():
    events = draw_events(3000, symbols=25, length=10)
    leavers = events.tail(150).with_columns(symbol=pl.lit("exit"))
    return network_of(pl.concat([events, leavers]), min_support=3, multiplier=0.5)


def test_ranks_match_networkx(network):
    graph = network.to_networkx()
    assert any(degree == 0 for _, degree in graph.out_degree)
    grounded = nx.DiGraph(list(graph.edges))
    grounded.add_edges_from(edge for node in graph for edge in ((node, 0), (0, node)))
    led = nx.pagerank(grounded, alpha=1, tol=1e-13, max_iter=5000)
    expected = {
        "pagerank": nx.pagerank(graph, tol=1e-13, max_iter=1000),
        "leaderrank": {node: led[node] * len(graph) + led[0] for node in graph},
        "hits": nx.hits(graph)[1],
        "eigenvector": nx.eigenvector_centrality(graph, tol=1e-13, max_iter=5000),
    }
    for scores in ranks.node_ranks(network):
        assert scores.to_list() == pytest.approx(
            [expected[scores.name][n] for n in graph], abs=1e-7
        )


@pytest.mark.parametrize("sequence", ["aa", "ab", "abab", "abcde"])
def test_the_smallest_networks_are_ranked_and_drawn(tmp_path, sequence):
    found = build_network(events_of(sequence, times=5))
    assert np.isfinite(found.ranks.drop("action").to_numpy()).all()
    assert found.ranks["pagerank"].sum() == pytest.approx(1)
    assert all(path.stat().st_size for path in files.write(found, tmp_path))


def test_a_shared_action_is_in_both_routines_only_in_the_higher_order():
    found = build_network(events_of("abxc" * 9, "pqxr" * 9, times=20))
    shared = found.communities.filter(action="x", method="infomap")
    assert shared.filter(network="first_order")["share"].to_list() == [1]
    homes = dict(found.higher_order.nodes.select("node", "infomap").rows())
    assert homes["x|b"] == homes["a|"] != homes["p|"] == homes["x|q"]
    assert found.summary()["higher_order"]["communities"]["greedy"]["communities_per_action"] > 1


def all_paths(network, node, steps):
    edges = np.flatnonzero(network.source == node)
    if not (steps and len(edges)):
        return {(): 1.0}
    return {
        (network.alphabet[int(network.symbol[edge])], *rest): network.p[edge] * p
        for edge in edges
        for rest, p in all_paths(network, network.target[edge], steps - 1).items()
    }


def test_likeliest_paths_are_exact_and_walks_follow_their_probabilities(network):
    start = walks.start_of(network, ["unheard of", "s1"])
    expected = all_paths(network, start, 3)
    best = walks.likeliest(network, start, steps=3, top=7)
    assert best["p"].to_list() == pytest.approx(sorted(expected.values())[::-1][:7])
    drawn = walks.sampled(network, start, steps=3, walks=20_000, seed=0)
    shares = Counter(map(tuple, drawn["actions"].to_list()))
    for actions, p in [*best.rows(), *drawn.head(50).rows()]:
        assert p == pytest.approx(expected[tuple(actions)])
        assert shares[tuple(actions)] / len(drawn) == pytest.approx(p, abs=0.01)


def test_a_users_paths_start_from_their_history(tmp_path, habitus_cli):
    late = events_of("bc").with_columns(user=pl.lit("ann"))
    events = pl.concat([events_of("acdf", "bce", times=10), late])
    habitus.run(events, config={"operators": ["sequence"]}, state=tmp_path / "state", final=True)
    assert next_steps(events, user="ann").rows() == [(["b", "c"], ["e"], 1.0)]
    assert next_steps(events, after=["a"], sample=2)["actions"].to_list() == [list("cdf")] * 2
    shown = habitus_cli("paths", "--state", "state", "--user", "ann", "--json")
    assert json.loads(shown.stdout) == {"after": ["b", "c"], "paths": [{"actions": ["e"], "p": 1}]}
    for arguments, cause in [({"user": "bob"}, "'bob'"), ({"after": ["f"]}, "follows 'f'")]:
        with pytest.raises(HabitusError, match=cause):
            next_steps(events, **arguments)


def test_awkward_text_stays_text_in_every_file(tmp_path):
    symbols = ["=1+1", "@x", "-2", "a b", "a|b.c", '"q"', "<script>&", "bell\x07", "é,ü"]
    events = events_of(symbols, symbols, times=5, room=["../up", "=room"])
    written = files.write(build_network(events, by="room"), tmp_path)
    assert all(path.resolve().is_relative_to(tmp_path) for path in written)
    for path in written:
        if path.suffix == ".csv":
            cells = [cell for row in csv.reader(path.read_text().splitlines()) for cell in row]
            assert not [cell for cell in cells if cell.startswith(("=", "@", "+")) or cell == "-2"]
        elif path.suffix != ".json":
            assert not [e for e in ElementTree.parse(path).iter() if "script" in e.tag]
    actions = pl.read_csv(tmp_path / "ranks.csv")["action"]
    assert {json.loads(a) if a[0] == '"' else a for a in actions} == set(symbols)
    graph = nx.read_graphml(tmp_path / "network.graphml")
    assert sorted(graph.edges(data="weight")) == sorted(
        pl.read_csv(tmp_path / "network.csv").rows()
    )


def test_an_input_is_never_replaced(tmp_path):
    events_of("ab", times=5).write_csv(source := tmp_path / "network.csv")
    with pytest.raises(HabitusError, match="is an input"):
        files.write(build_network(source), tmp_path, [source])
    assert list(tmp_path.iterdir()) == [source]


def test_the_friendship_graph_from_records_and_from_state(tmp_path, habitus_cli):
    meetings = [("007", "7", day) for day in range(30)] + [("c", "d", day) for day in range(4)]
    events = pl.DataFrame(
        {"user": user, "ts": START_S + day * 86_400, "type": "gate", "object": pair[0]}
        for *pair, day in meetings
        for user in pair
    )
    config = {"operators": ["friendship"], "friendship": {"threshold": 3, "horizon": "7d"}}
    records = habitus.run(events, config=config, state=tmp_path / "state", final=True).friendships
    assert not records["friends"].all()
    records.write_ndjson(tmp_path / "friendships.jsonl")
    assert habitus_cli("friends", "friendships.jsonl", "--out", "f.graphml").returncode == 0
    since = records.filter(user="007")["day"].item()
    stored = friendship_graph(state=tmp_path / "state")
    for graph in (friendship_graph(records), stored, nx.read_graphml(tmp_path / "f.graphml")):
        assert list(graph.edges(data="since")) == [("007", "7", since)]
