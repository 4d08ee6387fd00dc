"""`habitus demo`: everything, on a small simulated campus, checked against its truth."""

import shutil
import tomllib
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import typer

from habitus import simulator
from habitus.cli import display, options
from habitus.cli.simulation import write_campus
from state.connect import open_store
from stream.config import Config
from stream.files import runner
from stream.files.outputs import Folder
from stream.lookup import describe_user

_STUDENTS, _DAYS = 500, 70


def demo(
    out: Annotated[Path, typer.Option(help="The folder for its files.")] = Path("habitus-demo"),
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Simulate a small campus, run everything on it, and show the results."""
    campus = simulator.simulate(_STUDENTS, _DAYS)
    events, settings = write_campus(campus, out, "jsonl"), Config(tomllib.loads(campus.config))
    if not json:
        display.heading(f"A simulated campus: {_STUDENTS} students for {_DAYS} days")
        display.note("The first run also compiles the models, which takes a few seconds.")
    shutil.rmtree(out / "state", ignore_errors=True)
    with (
        closing(open_store(out / "state", settings.engine.namespace)) as store,
        Folder(out / "out", "jsonl", inputs=[]) as sink,
        display.progress_bar() as progress,
    ):
        side = {"friends": out / "friends.csv"}
        summary = runner.run([events], side, settings, sink, store, progress=progress)
        friendships = _standing(pl.read_ndjson(out / "out" / "friendships.jsonl"))
        student = describe_user(friendships["user"][0], store) or {}

    checks = _against_truth(campus, friendships, pl.read_ndjson(out / "out" / "next-action.jsonl"))
    if json:
        display.show_json({"simulated": True, "summary": summary, **checks, "student": student})
        return
    display.show_summary(summary, out / "out", "jsonl")
    display.heading("Against the simulator's truth")
    display.note(
        f"  The likeliest next action came next {checks['next_action_top1']:.0%} of the time."
    )
    display.note(
        f"  Of {len(friendships):,} inferred friendships {checks['friendship_precision']:.0%} are "
        f"true, and {checks['friendship_recall']:.0%} of the true ones were found."
    )
    display.show_user({**student, "features": student["features"][-1:]})
    display.note(f"See another with: habitus user sim-00042 --state {out / 'state'}")


def _standing(friendships: pl.DataFrame) -> pl.DataFrame:
    return friendships.unique(["user", "friend"], keep="last", maintain_order=True).filter(
        "friends"
    )


def _against_truth(
    campus: simulator.Campus, friendships: pl.DataFrame, next_actions: pl.DataFrame
) -> dict[str, Any]:
    right = pl.col("actions").list.first() == pl.col("after").shift(-1).over("user")
    found = len(friendships.join(campus.true_friends, on=["user", "friend"]))
    return {
        "next_action_top1": next_actions.select(right.mean()).item(),
        "friendship_precision": found / len(friendships),
        "friendship_recall": found / len(campus.true_friends),
    }
