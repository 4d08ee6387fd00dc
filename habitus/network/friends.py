"""The friendship graph, for networkx and GraphML."""

from pathlib import Path

import networkx as nx
import polars as pl

from habitus.frames import read_whole
from habitus.network.spelling import xml_safe
from operators.friendship.graph import Graph
from state.errors import InputError
from state.store import Store
from stream.engine.stored import stored_tables
from stream.files.sources import Source

_FIELDS = ("user", "friend", "day", "friends", "count")


def from_records(source: Source) -> nx.Graph:
    """Return the friendships that stand after these `friendships` records."""
    records = read_whole(source, ".jsonl", ".parquet")
    if records.is_empty():
        return nx.Graph()
    if missing := [name for name in _FIELDS if name not in records]:
        raise InputError(f"expected `friendships` records, but they lack {', '.join(missing)}")
    latest = records.sort("day", maintain_order=True).unique(["user", "friend"], keep="last")
    return _graph(latest.filter("friends").select("user", "friend", "count", since="day"))


def from_store(store: Store) -> nx.Graph:
    users, present = stored_tables(
        store,
        lambda world: (world.scope.add(world.users), Graph(world).present),
        needs="friendship",
    )
    columns = {name: users.texts(present[name]) for name in ("user", "friend")}
    since = pl.Series(present["since"]).cast(pl.Date)
    return _graph(pl.DataFrame({**columns, "count": present["count"], "since": since}))


def write_graphml(graph: nx.Graph, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    nx.write_graphml(nx.relabel_nodes(graph, xml_safe), path)


def _graph(pairs: pl.DataFrame) -> nx.Graph:
    return nx.Graph(
        (user, friend, {"count": count, "since": str(since)})
        for user, friend, count, since in pairs.sort("user", "friend").iter_rows()
    )
