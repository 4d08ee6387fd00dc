"""A built network, and its tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from habitus.network import rules
from habitus.network.counting import NONE, Level, count_levels, find_sorted
from habitus.network.sequences import Steps
from habitus.network.spelling import spell, xml_safe
from state.arrays import Array
from state.errors import SettingsError

if TYPE_CHECKING:
    import networkx as nx

MAX_ORDER, MIN_SUPPORT, MULTIPLIER = 5, 5, 1.0


@dataclass(frozen=True)
class Thresholds:
    """What a context needs to become a node."""

    max_order: int = MAX_ORDER
    min_support: int = MIN_SUPPORT
    multiplier: float = MULTIPLIER

    def __post_init__(self) -> None:
        for name, value in (("max order", self.max_order), ("min support", self.min_support)):
            if not 1 <= value < 2**63:
                raise SettingsError(f"{name}: expected a count of 1 or more, got {value}")
        if not (isfinite(self.multiplier) and self.multiplier >= 0):
            raise SettingsError(f"multiplier: expected 0 or more, got {self.multiplier}")


class Network:
    """A node for each kept context, and an edge for each of its surviving pairs.

    Nodes are numbered by order, and then alphabetically from the present symbol back. The edge
    arrays `source`, `symbol`, `target` and `weight` are sorted by the first two. Nothing depends on
    the order in which steps were given.
    """

    def __init__(self, alphabet: pl.Series, levels: Sequence[Level], multiplier: float) -> None:
        self.alphabet = alphabet
        self._levels = levels
        kept, continued = rules.search(levels, multiplier), rules.continuations(levels)
        rules.add_prefixes(levels, continued, kept)
        self._kept = [np.flatnonzero(marks) for marks in kept]
        self._nodes, self.size = [], 0
        for level, contexts in zip(levels, self._kept, strict=True):
            self._nodes.append(np.full(len(level.keys) + 1, NONE))
            self._nodes[-1][contexts] = self.size + np.arange(len(contexts))
            self.size += len(contexts)

        edges = []
        reached = rules.destinations(levels, continued, self._nodes)
        for level, nodes, target in zip(levels, self._nodes, reached, strict=True):
            source = nodes[level.context]
            columns = (source, level.target, target, level.count)
            edges.append(np.stack([column[source != NONE] for column in columns]))
        table = np.hstack(edges)
        keys = table[0] * len(alphabet) + table[1]
        order = np.argsort(keys)
        self._edge_keys = keys[order]
        self.source, self.symbol, self.target, self.weight = table.take(order, axis=1)

    @staticmethod
    def build(steps: Steps, thresholds: Thresholds) -> "Network":
        levels = count_levels(steps, thresholds.max_order, thresholds.min_support)
        return Network(steps.alphabet, levels, thresholds.multiplier)

    def first_order(self) -> "Network":
        """Return the network of the same counts in which nodes have no memory."""
        return Network(self.alphabet, self._levels[:2], MULTIPLIER)

    @cached_property
    def p(self) -> Array:
        """By edge: its share of the weight that leaves its source."""
        shares: Array = self.weight / np.bincount(self.source, self.weight)[self.source]
        return shares

    def locate(self, tape: Array, places: Array) -> Array:
        """Return the node of the longest kept context that ends at each place, or `NONE`."""
        found, context = np.full(len(places), NONE), np.zeros(len(places), np.int64)
        for back, (level, nodes) in enumerate(zip(self._levels[1:], self._nodes[1:], strict=True)):
            context = level.find(context, tape[np.maximum(places.astype(np.int64) - back, 0)])
            found = np.maximum(found, nodes[context])
        return found

    def edge_of(self, nodes: Array, symbols: Array) -> Array:
        """Return the edge by which each symbol leaves its node, or `NONE`."""
        return find_sorted(self._edge_keys, nodes * len(self.alphabet) + symbols)

    @cached_property
    def nodes(self) -> pl.DataFrame:
        """`node` (its name), `action` (its present symbol) and `history` (newest first)."""
        spelled = self._contexts(spell(self.alphabet))
        plain = self._contexts(self.alphabet)
        name = spelled.list.first() + "|" + spelled.list.slice(1).list.join(".")
        return pl.DataFrame(
            {"node": name, "action": plain.list.first(), "history": plain.list.slice(1)}
        )

    @property
    def edges(self) -> pl.DataFrame:
        """`source`, `target` and `weight`, with nodes by name."""
        names = self.nodes["node"]
        return pl.DataFrame(
            {"source": names[self.source], "target": names[self.target], "weight": self.weight}
        )

    @property
    def rules(self) -> pl.DataFrame:
        """`context` (oldest first), `target` and `count`, spelled as in files."""
        spelled = spell(self.alphabet)
        contexts = self._contexts(spelled, oldest_first=True).list.join(" ")
        return pl.DataFrame(
            {"context": contexts[self.source], "target": spelled[self.symbol], "count": self.weight}
        )

    def statistics(self) -> dict[str, Any]:
        """Return the figures of the paper's Table 3, and the number of nodes of each order."""
        nodes, edges = self.size, len(self.source)
        return {
            "nodes": nodes,
            "edges": edges,
            "average_degree": edges / max(nodes, 1),
            "average_weighted_degree": int(self.weight.sum()) / max(nodes, 1),
            "density": edges / (nodes * (nodes - 1)) if nodes > 1 else 0.0,
            "nodes_by_order": {str(k): len(kept) for k, kept in enumerate(self._kept) if len(kept)},
        }

    def to_networkx(self) -> "nx.DiGraph":
        """Return a graph of named nodes with `action` and `order`, and edges with `weight`."""
        import networkx as nx

        graph, names = nx.DiGraph(), list(map(xml_safe, self.nodes["node"]))
        for name, (_, action, history) in zip(names, self.nodes.iter_rows(), strict=True):
            graph.add_node(name, action=xml_safe(action), order=len(history) + 1)
        graph.add_weighted_edges_from((names[s], names[t], w) for s, t, w in self.links())
        return graph

    def links(self) -> list[tuple[int, int, int]]:
        """List each edge's source, target and weight, with nodes by number."""
        columns = (self.source.tolist(), self.target.tolist(), self.weight.tolist())
        return list(zip(*columns, strict=True))

    def _contexts(self, texts: pl.Series, *, oldest_first: bool = False) -> pl.Series:
        """Return each node's symbols as a list of `texts`."""
        lists = [pl.Series(dtype=pl.List(pl.String))]
        for order, contexts in enumerate(self._kept):
            if not len(contexts):
                continue
            symbols = np.empty((len(contexts), order), np.uint32)
            for age in range(order - 1, -1, -1):
                level = self._levels[age + 1]
                contexts, symbols[:, age] = np.divmod(level.keys[contexts], level.symbols)
            flat = (symbols[:, ::-1] if oldest_first else symbols).ravel()
            lists.append(texts[flat].reshape(symbols.shape).cast(pl.List(pl.String)))
        return pl.concat(lists, rechunk=True)
