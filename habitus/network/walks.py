"""Paths on a network: the likeliest ones, and sampled ones. A path ends early at a dead end."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from habitus.network.counting import NONE
from habitus.network.graph import Network
from habitus.network.sequences import BREAK
from state.arrays import Array, spans
from state.errors import InputError


def start_of(network: Network, recent: Sequence[str]) -> int:
    """Return the node of the longest kept context with which `recent`, oldest first, ends."""
    symbols = pl.Series(recent, dtype=pl.String).cast(pl.Enum(network.alphabet), strict=False)
    tape = np.append(BREAK, symbols.to_physical().cast(pl.Int64).fill_null(BREAK).to_numpy())
    node = int(network.locate(tape, np.array([len(recent)]))[0])
    if node not in network.source:
        raise InputError(f"the network has no rule for what follows {recent[-1]!r}")
    return node


def likeliest(network: Network, start: int, steps: int, top: int) -> pl.DataFrame:
    """Return the `top` most probable paths, exactly, as `actions` and `p`."""
    firsts = _first_edges(network)
    paths, nodes, p = np.zeros((1, 0), np.int64), np.array([start]), np.ones(1)
    for _ in range(steps):
        degrees = np.diff(firsts)[nodes]
        ways = np.maximum(degrees, 1)
        before = np.repeat(np.arange(len(nodes)), ways)
        edges = np.where(degrees[before] > 0, spans(firsts[nodes], ways), NONE)
        nodes, shares = _follow(network, nodes[before], edges)
        p = p[before] * shares
        # Paths that meet at a node go on alike, so only its best `top` can end among the best.
        order = np.lexsort((-p, nodes))
        kept = order[np.arange(len(order)) - np.searchsorted(nodes[order], nodes[order]) < top]
        paths, nodes, p = np.column_stack([paths[before[kept]], edges[kept]]), nodes[kept], p[kept]
    best = np.argsort(-p, kind="stable")[:top]
    return _named(network, paths[best], p[best])


def sampled(network: Network, start: int, steps: int, walks: int, seed: int) -> pl.DataFrame:
    """Return random walks, as `actions` and their probability `p`."""
    firsts, random = _first_edges(network), np.random.default_rng(seed)
    weight_before = np.append(0, np.cumsum(network.weight))
    paths, nodes, p = np.empty((walks, steps), np.int64), np.full(walks, start), np.ones(walks)
    for step in range(steps):
        low, high = weight_before[firsts[nodes]], weight_before[firsts[nodes + 1]]
        drawn = np.searchsorted(
            weight_before, random.integers(low, np.maximum(high, low + 1)), "right"
        )
        paths[:, step] = np.where(high > low, drawn - 1, NONE)
        nodes, shares = _follow(network, nodes, paths[:, step])
        p *= shares
    return _named(network, paths, p)


def _first_edges(network: Network) -> Array:
    return np.searchsorted(network.source, np.arange(network.size + 1))


def _follow(network: Network, nodes: Array, edges: Array) -> tuple[Array, Array]:
    """Return where each edge leads and its probability. With no edge, a walker stays for sure."""
    ended = edges == NONE
    return np.where(ended, nodes, network.target[edges]), np.where(ended, 1.0, network.p[edges])


def _named(network: Network, paths: Array, p: Array) -> pl.DataFrame:
    actions = network.alphabet[network.symbol[paths].ravel()].reshape(paths.shape)
    frame = pl.DataFrame({"actions": actions.cast(pl.List(pl.String)), "p": p})
    lengths = pl.lit(pl.Series((paths != NONE).sum(axis=1)))
    return frame.with_columns(pl.col("actions").list.head(lengths))
