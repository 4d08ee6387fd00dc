"""The main nodes of a network, placed on a ring so that each community is one arc."""

from typing import Any

import numpy as np
import polars as pl

from habitus.network.analysis import Ranked

MOST_NODES, EDGES_PER_NODE = 64, 4
_GAP = 0.7
"""Between communities, in places on the ring."""


def ring(ranked: Ranked, method: str) -> dict[str, Any]:
    """Return the `nodes` with the highest PageRank, and the heaviest `edges` among them.

    Both are lists of JSON objects. A node has `node`, `action`, `history`, `pagerank`, `community`,
    and `x` and `y` on the unit circle. An edge has `weight`, `p`, and its `source` and `target` as
    places in `nodes`.
    """
    network = ranked.network
    shown = (
        ranked.nodes.with_row_index()
        .select("index", "node", "action", "history", "pagerank", community=method)
        .sort("pagerank", descending=True, maintain_order=True)
        .head(MOST_NODES)
        .sort("community", "action", "index")
    )
    arcs = shown["community"].rle_id().to_numpy()
    turns = (np.arange(len(shown)) + 0.5 + _GAP * arcs) / (len(shown) + _GAP * (arcs[-1] + 1))
    places = np.full(network.size, -1)
    places[shown["index"].to_numpy()] = np.arange(len(shown))
    ends = {"source": places[network.source], "target": places[network.target]}
    edges = (
        pl.DataFrame({**ends, "weight": network.weight, "p": network.p})
        .filter(pl.min_horizontal("source", "target") >= 0)
        .sort("weight", descending=True, maintain_order=True)
        .head(EDGES_PER_NODE * MOST_NODES)
    )
    nodes = shown.drop("index").with_columns(
        x=np.sin(2 * np.pi * turns), y=-np.cos(2 * np.pi * turns)
    )
    return {"nodes": nodes.to_dicts(), "edges": edges.to_dicts()}
