"""A higher-order network beside its first-order one, with ranks and communities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from habitus.network import communities, ranks
from habitus.network.graph import Network
from state.errors import SettingsError


@dataclass(frozen=True)
class Ranked:
    network: Network
    nodes: pl.DataFrame
    """`Network.nodes`, with a column for each rank and for each method's community."""

    @staticmethod
    def of(network: Network, methods: Sequence[str]) -> "Ranked":
        scores = ranks.node_ranks(network)
        flow = scores["pagerank"].to_numpy()
        found = {method: communities.find(network, method, flow) for method in methods}
        return Ranked(network, network.nodes.hstack(scores).with_columns(**found))


@dataclass(frozen=True)
class Analysis:
    """What `habitus network` writes, as data frames."""

    higher_order: Ranked
    first_order: Ranked
    methods: Sequence[str]
    """The community methods that ran."""
    groups: Mapping[str, "Analysis | None"] = field(default_factory=dict)
    """Each group's own analysis, or None if it has no rule."""

    @property
    def rules(self) -> pl.DataFrame:
        return self.higher_order.network.rules

    @property
    def edges(self) -> pl.DataFrame:
        return self.higher_order.network.edges

    @property
    def ranks(self) -> pl.DataFrame:
        """A row for each action, with its scores in both networks."""
        return ranks.action_ranks(self.higher_order.nodes, self.first_order.nodes)

    @property
    def communities(self) -> pl.DataFrame:
        """`network`, `method`, `community`, `action`, `nodes` and `share`."""
        return pl.concat(
            communities.memberships(side.nodes, method).select(
                pl.lit(name).alias("network"), pl.lit(method).alias("method"), pl.all()
            )
            for name, side in self.sides.items()
            for method in self.methods
        )

    @property
    def sides(self) -> dict[str, Ranked]:
        return {"first_order": self.first_order, "higher_order": self.higher_order}

    def summary(self) -> dict[str, Any]:
        """Return the statistics of both networks and of their communities, as JSON values."""
        return {
            name: side.network.statistics()
            | {
                "communities": {
                    method: communities.statistics(communities.memberships(side.nodes, method))
                    for method in self.methods
                }
            }
            for name, side in self.sides.items()
        }


def analyse(network: Network, methods: Sequence[str] | None = None) -> Analysis:
    """Analyse a network that has an edge. `methods` are by default those quick at its size."""
    if not methods:
        edges = len(network.source)
        methods = [m for m, most in communities.MOST_EDGES.items() if edges <= most]
    if unknown := [method for method in methods if method not in communities.METHODS]:
        known = ", ".join(communities.METHODS)
        raise SettingsError(f"communities: {unknown[0]!r} is not one of {known}")
    methods = list(dict.fromkeys(methods))
    return Analysis(Ranked.of(network, methods), Ranked.of(network.first_order(), methods), methods)
