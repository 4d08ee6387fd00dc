"""`habitus demo`: everything, on a small simulated campus, checked against its truth."""

import os
import shutil
import sys
import tomllib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import polars as pl
import typer

from habitus import simulator
from habitus.api import existing_store
from habitus.cli import display, options, scoring
from habitus.cli.serve import Port, announce
from habitus.cli.simulation import write_campus
from state.connect import open_store
from state.errors import HabitusError
from stream.config import Config
from stream.files import runner
from stream.files.outputs import Folder
from stream.files.sources import Source
from stream.lookup import describe_user
from stream.scoring.outputs import write_scores

_STUDENTS, _TERMS, _TERM_DAYS = 500, 3, 35
_LISTED = 3


def demo(
    out: Annotated[Path, typer.Option(help="The folder for its files.")] = Path("habitus-demo"),
    serve: Annotated[bool, typer.Option("--serve", help="Replay it on the dashboard.")] = False,
    port: Port = 8700,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Simulate a small campus, run everything on it, and show the results."""
    campus = simulator.simulate(_STUDENTS, _TERM_DAYS, _TERMS)
    events, settings = write_campus(campus, out, "jsonl"), Config(tomllib.loads(campus.config))
    if not json:
        display.heading(
            f"A simulated campus: {_STUDENTS} students for {_TERMS} terms of {_TERM_DAYS} days"
        )
        display.note("The first run also compiles the models, which can take half a minute.")
    term = settings.settings.terms[-1].name
    shutil.rmtree(out / "state", ignore_errors=True)
    if serve:
        from habitus.server import Tokens, replay_demo

        tokens = Tokens.from_environment(os.environ)
        replay_demo(campus, settings, out / "state", port=port, tokens=tokens, on_start=announce)
        return
    with (
        closing(open_store(out / "state", settings.engine.namespace)) as store,
        Folder(out / "out", "jsonl", inputs=[]) as sink,
        display.progress_bar() as progress,
    ):
        side: dict[str, Source] = {n: out / f"{n}.csv" for n in ("friends", "profiles", "context")}
        # The last term's outcomes are withheld, so that its scores can be checked against them.
        side["outcomes"] = campus.outcomes.filter(pl.col("term") != term)
        summary = runner.run([events], side, settings, sink, store, progress=progress)
        friendships = _standing(pl.read_ndjson(out / "out" / "friendships.jsonl"))
        student = describe_user(friendships["user"][0], store) or {}

    checks = _against_truth(campus, friendships, pl.read_ndjson(out / "out" / "next-action.jsonl"))
    if json:
        shown = {"simulated": True, "summary": summary, **checks, "student": student}
        display.show_json(shown | {"tasks": list(_scored(campus, settings, term, out))})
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
    for task in _scored(campus, settings, term, out):
        scoring.show_scores(task)
        display.note(
            f"  Against the withheld outcomes, {task['metric']} is {task['hubs']:.3g}; "
            f"repeating the term before gives {task['last_term']:.3g}."
        )


def _scored(
    campus: simulator.Campus, settings: Config, term: str, out: Path
) -> Iterator[dict[str, Any]]:
    """Train and score each task halfway through the last term, if the train extra is there."""
    try:
        from stream.scoring import score, train, trial
    except HabitusError as error:
        print(f"Grades, books and aid were not scored, since {error}", file=sys.stderr)
        return
    with existing_store(str(out / "state"), settings) as store:
        for task in settings.settings.tasks:
            with display.progress_bar() as progress:
                train.train(store, settings, task, progress=progress)
                scores = score.score(store, settings, task, term, progress=progress)
            write_scores(scores.records, out / "out" / task, "jsonl")
            truth = campus.outcomes.select(
                "user", "term", truth=task, before=pl.col(task).shift().over("user")
            )
            rows = scores.records.join(truth, on=["user", "term"])
            judge = trial.Judge(rows["truth"])
            yield scoring.summarize(scores, _LISTED if len(scores.at_risk) else 0) | {
                "metric": judge.metric,
                "hubs": judge.figure("HUBS", trial.answers(rows)).value,
                "last_term": judge.figure("last term", rows["before"]).value,
            }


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
