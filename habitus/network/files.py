"""The files of `habitus network`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import networkx as nx
import polars as pl

from habitus.network import picture
from habitus.network.analysis import Analysis, Ranked
from habitus.network.spelling import spell
from state.errors import InputError

Content = pl.DataFrame | Ranked | str


def write(analysis: Analysis, folder: Path, inputs: Sequence[Path] = ()) -> list[Path]:
    """Write the analysis and its groups, unless that would replace one of the `inputs`."""
    contents = _contents(analysis, folder)
    for path in contents:
        refuse_to_replace(path, inputs)
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        match content:
            case pl.DataFrame():
                content.write_csv(path)
            case Ranked():
                nx.write_graphml(_annotated(content), path)
            case str():
                path.write_text(content, encoding="utf-8")
    return list(contents)


def refuse_to_replace(path: Path, inputs: Sequence[Path]) -> None:
    if path.exists() and any(path.samefile(source) for source in inputs):
        raise InputError(f"{path} is an input, and would be replaced; choose another --out")


def _contents(analysis: Analysis, folder: Path) -> dict[Path, Content]:
    contents: dict[Path, Content] = {
        folder / "rules.csv": analysis.rules,
        folder / "network.csv": analysis.edges,
        folder / "first_order.csv": analysis.first_order.network.edges,
        folder / "ranks.csv": _spelled(analysis.ranks),
        folder / "nodes.csv": _spelled(analysis.higher_order.nodes.drop("history")),
        folder / "communities.csv": _spelled(analysis.communities),
        folder / "network.graphml": analysis.higher_order,
        folder / "first_order.graphml": analysis.first_order,
        folder / "network.svg": picture.draw(analysis),
        folder / "summary.json": json.dumps(analysis.summary(), indent=2) + "\n",
    }
    places: list[str | None] = []
    for number, (name, group) in enumerate(analysis.groups.items(), 1):
        # A name may be anything; the number keeps apart those that this makes alike.
        place = f"groups/{number}-{re.sub(r'[^A-Za-z0-9]+', '-', name)[:60]}"
        places.append(place if group else None)
        contents |= _contents(group, folder / place) if group else {}
    if places:
        index = pl.DataFrame({"group": spell(analysis.groups), "folder": places})
        contents[folder / "groups.csv"] = index
    return contents


def _spelled(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(action=spell(rows["action"]))


def _annotated(ranked: Ranked) -> nx.DiGraph:
    graph = ranked.network.to_networkx()
    figures = ranked.nodes.drop("node", "action", "history").iter_rows(named=True)
    nx.set_node_attributes(graph, dict(zip(graph, figures, strict=True)))
    return graph
