"""Four measures of a node's importance, all by power iteration on one sparse matrix.

networkx gives the same scores where it has them. It raises an error on some networks that real
logs give, such as a single node, and it takes seconds to load a large one.
"""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy import sparse

from habitus.network.graph import Network
from state.arrays import Array

DAMPING = 0.85
TOLERANCE, MAX_ITERATIONS = 1e-9, 1000


def pagerank(network: Network) -> Array:
    """Weighted, with uniform jumps from dead ends. The scores sum to 1."""
    inflow = _inflow(network, network.p)

    def step(scores: Array) -> Array:
        followed: Array = DAMPING * (inflow @ scores)
        return followed + (1 - float(followed.sum())) / network.size

    return _settle(step, network.size)


def leaderrank(network: Network) -> Array:
    """Unweighted, with a ground node linked both ways to every other. The scores average 1."""
    size = network.size
    inflow, shares = _inflow(network), 1 / (np.bincount(network.source, minlength=size) + 1)

    def step(scores: Array) -> Array:
        sent = scores[:-1] * shares
        return np.append(inflow @ sent + scores[-1] / size, sent.sum())

    settled = _settle(step, size + 1)
    scores: Array = settled[:-1] * size + settled[-1]
    return scores


def hits(network: Network) -> Array:
    """The weighted authority score. The scores sum to 1."""
    inflow = _inflow(network, network.weight)
    outflow = inflow.T
    return _settle(lambda scores: inflow @ (outflow @ scores), network.size)


def eigenvector(network: Network) -> Array:
    """Unweighted, over incoming edges. The squares of the scores sum to 1."""
    inflow = _inflow(network)
    # Adding the scores themselves leaves the eigenvectors alone, and ends oscillation on cycles.
    scores = _settle(lambda scores: scores + inflow @ scores, network.size)
    return scores / float(np.linalg.norm(scores))


MEASURES = (pagerank, leaderrank, hits, eigenvector)


def node_ranks(network: Network) -> pl.DataFrame:
    return pl.DataFrame({measure.__name__: measure(network) for measure in MEASURES})


def action_ranks(higher: pl.DataFrame, first: pl.DataFrame) -> pl.DataFrame:
    """Sum both networks' ranked nodes by action, and set them side by side, the best first."""
    sums = steady_sum(pl.col(measure.__name__ for measure in MEASURES))
    return (
        higher.group_by("action")
        .agg(sums)
        .join(first.group_by("action").agg(sums.name.prefix("first_order_")), on="action")
        .with_columns(pagerank_change=pl.col("pagerank") - pl.col("first_order_pagerank"))
        .sort(-pl.col("pagerank"), "action")
    )


def steady_sum(scores: pl.Expr) -> pl.Expr:
    """Add up in rising order. The order of a plain sum, and so its last bit, varies by run."""
    return scores.sort().cum_sum().last()


def _inflow(network: Network, weights: Array | None = None) -> sparse.csr_array:
    values = np.ones(len(network.source)) if weights is None else weights.astype(np.float64)
    return sparse.csr_array((values, (network.target, network.source)), (network.size,) * 2)


def _settle(step: Callable[[Array], Array], size: int) -> Array:
    scores = np.full(size, 1 / size)
    for _ in range(MAX_ITERATIONS):
        before, scores = scores, step(scores)
        scores /= scores.sum()
        if np.abs(scores - before).sum() < TOLERANCE:
            break
    return scores
