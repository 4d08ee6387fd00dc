"""Communities of nodes. An action is in all those of its nodes, which is how they overlap."""

from collections.abc import Callable, Iterable
from math import inf
from typing import Any

import networkx as nx
import numpy as np
import polars as pl

from habitus.network.graph import Network
from habitus.network.ranks import steady_sum
from state.arrays import Array

SEED = 1


def _infomap(network: Network) -> Array:
    import infomap  # It is under the GPL, so the other methods must work without it.

    modules = infomap.run(network.links(), directed=True, two_level=True, seed=SEED).modules()
    return np.array([modules[node] for node in range(network.size)])


def _louvain(network: Network) -> Array:
    return _labels(nx.community.louvain_communities(_numbered(network), seed=SEED), network.size)


def _greedy(network: Network) -> Array:
    parts = nx.community.greedy_modularity_communities(_numbered(network), weight=None)
    return _labels(parts, network.size)


METHODS: dict[str, Callable[[Network], Array]] = {
    "infomap": _infomap,
    "louvain": _louvain,
    "greedy": _greedy,
}
MOST_EDGES = {"infomap": inf, "louvain": 200_000, "greedy": 20_000}
"""On more edges a method can take minutes, so it runs only when asked for by name."""


def find(network: Network, method: str, flow: Array) -> Array:
    """Number each node's community from 1, in falling order of the `flow` that it holds."""
    labels = np.unique(METHODS[method](network), return_inverse=True)[1]
    places = np.argsort(np.argsort(-np.bincount(labels, flow), kind="stable"))
    return places[labels] + 1


def memberships(nodes: pl.DataFrame, method: str) -> pl.DataFrame:
    """List each community's actions, with their `nodes` and the `share` of their PageRank there."""
    return (
        nodes.group_by("action", community=method)
        .agg(nodes=pl.len(), share=steady_sum(pl.col("pagerank")))
        .with_columns(pl.col("share") / steady_sum(pl.col("share")).over("action"))
        .select("community", "action", "nodes", "share")
        .sort("community", "action")
    )


def statistics(members: pl.DataFrame) -> dict[str, Any]:
    """Return the figures of the paper's Table 6. Sizes are in nodes."""
    sizes = members.group_by("community").agg(pl.sum("nodes"))["nodes"]
    return {
        "communities": len(sizes),
        "average_size": sizes.mean(),
        "largest": sizes.max(),
        "communities_per_action": len(members) / members["action"].n_unique(),
    }


def _numbered(network: Network) -> nx.DiGraph:
    """Number the nodes: sets of names would make the result depend on Python's hash seed."""
    graph = nx.DiGraph()
    graph.add_weighted_edges_from(network.links())
    return graph


def _labels(parts: Iterable[Iterable[int]], size: int) -> Array:
    labels = np.empty(size, np.int64)
    for label, part in enumerate(parts):
        labels[list(part)] = label
    return labels
