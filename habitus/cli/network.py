"""The commands that build networks, walk on them and export them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from habitus.cli import display, options
from habitus.network import api
from habitus.network.graph import MAX_ORDER, MIN_SUPPORT, MULTIPLIER, Thresholds

Files = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[FILE...]", help="Events. Without them, --state is read."),
]
MaxOrder = Annotated[int, typer.Option(help="The most actions that a node may remember.")]
MinSupport = Annotated[int, typer.Option(help="How often a rule must have been seen.")]
_TOP_ACTIONS = 10


def network(
    out: Annotated[Path, typer.Option(help="The folder for the tables, graphs and picture.")],
    files: Files = None,
    state: options.OptionalState = None,
    max_order: MaxOrder = MAX_ORDER,
    min_support: MinSupport = MIN_SUPPORT,
    multiplier: Annotated[
        float, typer.Option(help="Scales the threshold: more gives fewer higher-order nodes.")
    ] = MULTIPLIER,
    by: Annotated[
        str | None, typer.Option(help="A column whose values each get a network of their own.")
    ] = None,
    communities: Annotated[
        list[str] | None,
        typer.Option(help="infomap, louvain or greedy; repeatable. Default: all that are quick."),
    ] = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Build the higher-order network of actions, with its ranks and communities."""
    from habitus.network.communities import METHODS
    from habitus.network.files import write

    settings = options.read_config(config)
    thresholds = Thresholds(max_order, min_support, multiplier)
    with display.progress_bar() as progress:
        state = _unless(files, state)
        origin = api.Origin(files or None, state, settings, thresholds, by, progress)
        progress("Analysing", 0.0)
        analysis = origin.analyse(communities)
        written = write(analysis, out, files or [])
    report = analysis.summary() | {
        "ranks": analysis.ranks.head(_TOP_ACTIONS).to_dicts(),
        "groups": {name: group and group.summary() for name, group in analysis.groups.items()},
        "skipped": [] if communities else [m for m in METHODS if m not in analysis.methods],
        "duplicates": origin.reading.duplicates if origin.reading else 0,
        "rejected": origin.reading.rejected if origin.reading else 0,
        "files": list(map(str, written)),
    }
    if json:
        display.show_json(report)
    else:
        _show_network(report)
        display.heading(f"Wrote {len(written)} files to {out}; the picture is network.svg")


def paths(
    files: Files = None,
    state: options.OptionalState = None,
    user: Annotated[str | None, typer.Option(help="Start where this user now stands.")] = None,
    after: Annotated[
        list[str] | None, typer.Option(help="Or start after this action; repeat it, oldest first.")
    ] = None,
    steps: Annotated[int, typer.Option(help="The length of a path.")] = 3,
    top: Annotated[int, typer.Option(help="How many of the likeliest paths to show.")] = 5,
    sample: Annotated[int | None, typer.Option(help="Draw this many random walks instead.")] = None,
    seed: Annotated[int, typer.Option(help="For --sample.")] = 0,
    max_order: MaxOrder = MAX_ORDER,
    min_support: MinSupport = MIN_SUPPORT,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Show a user's likeliest next few steps, or sample walks."""
    found = api.next_steps(
        files or None,
        state=_unless(files, state),
        config=options.read_config(config).table,
        user=user,
        after=after or (),
        steps=steps,
        top=top,
        sample=sample,
        seed=seed,
        max_order=max_order,
        min_support=min_support,
    )
    recent = found["after"][0].to_list()
    if json:
        display.show_json({"after": recent, "paths": found.drop("after").to_dicts()})
    else:
        display.heading(f"{'Walks' if sample else 'Likeliest paths'} after {' > '.join(recent)}")
        display.show_table((p, " > ".join(actions)) for _, actions, p in found.iter_rows())


def friends(
    out: Annotated[Path, typer.Option(help="The GraphML file to write.")],
    records: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="A run's friendships. Without it, --state is read."),
    ] = None,
    state: options.OptionalState = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Export the friendship graph as GraphML."""
    from habitus.network.files import refuse_to_replace
    from habitus.network.friends import write_graphml

    settings = options.read_config(config).table
    graph = api.friendship_graph(records, state=_unless(records, state), config=settings)
    refuse_to_replace(out, [records] if records else [])
    write_graphml(graph, out)
    users, pairs = graph.number_of_nodes(), graph.number_of_edges()
    if json:
        display.show_json({"users": users, "friendships": pairs, "file": str(out)})
    else:
        display.heading(f"Wrote {pairs:,} friendships among {users:,} users to {out}")


def _unless(files: object, state: str | None) -> str | None:
    """Files come first, because the state may be named by the environment alone."""
    return None if files else state


def _show_network(report: dict[str, Any]) -> None:
    first, higher = report["first_order"], report["higher_order"]
    keys = ("nodes", "edges", "average_degree", "average_weighted_degree", "density")
    rows = [(key.replace("_", " "), first[key], higher[key]) for key in keys]
    for method, found in higher["communities"].items():
        for key in ("communities", "communities_per_action"):
            name = f"{method} {key.replace('_', ' ')}"
            rows.append((name, first["communities"][method][key], found[key]))
    display.heading("Networks")
    display.show_table(rows, ("", "first order", "higher order"))
    display.heading("Actions by PageRank")
    display.show_table(
        ((row["action"], row["first_order_pagerank"], row["pagerank"]) for row in report["ranks"]),
        ("", "first order", "higher order"),
    )
    if report["groups"]:
        display.heading("Groups")
        display.show_table(
            (
                (name, *(group["higher_order"][key] if group else 0 for key in keys[:2]))
                for name, group in report["groups"].items()
            ),
            ("", *keys[:2]),
        )
    for method in report["skipped"]:
        display.note(f"Left out {method}, which is slow at this size: --communities {method}")
    if report["duplicates"] or report["rejected"]:
        display.note(
            f"Left out {report['duplicates']:,} duplicates and {report['rejected']:,} bad rows, "
            "which `habitus run` lists."
        )


COMMANDS = (network, paths, friends)
