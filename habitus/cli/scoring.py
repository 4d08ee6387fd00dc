"""`habitus train`, `score` and `models`."""

import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from habitus.api import existing_store
from habitus.cli import display, options
from habitus.cli.training_report import show_report
from operators.days import SECOND_US
from operators.settings import Duration
from state.errors import SettingsError
from stream.files.outputs import Format
from stream.scoring.lease import Lease
from stream.scoring.outputs import publish_scores, write_scores
from stream.scoring.periodic import repeat
from stream.scoring.registry import Registry, model_summaries

if TYPE_CHECKING:
    from stream.scoring.score import Scores

TaskName = Annotated[str, typer.Argument(metavar="TASK", help="The task's name.")]


def train(
    task: TaskName,
    state: options.State,
    before: Annotated[
        str | None, typer.Option(metavar="TERM", help="Learn only from the terms before this one.")
    ] = None,
    ablate: Annotated[
        bool, typer.Option("--ablate", help="Also try the paper's variants.")
    ] = False,
    seed: Annotated[int | None, typer.Option(min=0, max=2**31, help="Seeds the training.")] = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Fit HUBS from the state, compare it with simple models, and register it."""
    from stream.scoring import train as job

    settings = options.read_config(config)
    with existing_store(state, settings) as store, display.progress_bar() as progress:
        report = job.train(
            store, settings, task, before=before, ablate=ablate, seed=seed, progress=progress
        )
    if json:
        display.show_json(report)
    else:
        show_report(report)


def score(
    task: TaskName,
    state: options.State,
    term: Annotated[str | None, typer.Option(help="Default: the current one.")] = None,
    day: Annotated[
        int | None,
        typer.Option(help="Use this many days. Default: all so far, or with --term observe_days."),
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, help="List this many most at risk.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write a scores file into this folder.")] = None,
    format: Annotated[Format, typer.Option(help="The format of that file.")] = "jsonl",
    kafka: options.OptionalKafka = None,
    every: Annotated[str | None, typer.Option(help="Go on, at an interval such as 1h.")] = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Score every user with the model that serves, once or periodically."""
    from stream.scoring import score as job

    settings, interval_s = options.read_config(config), _seconds(every)
    with options.deployment(state, kafka, settings) as (store, cluster):

        def compute() -> "Scores":
            with display.progress_bar() as progress:
                return job.score(store, settings, task, term, day, progress)

        def deliver(scores: "Scores") -> None:
            if out:
                write_scores(scores.records, out, format)
            if cluster:
                publish_scores(scores.records, cluster)
            summary = summarize(scores, top or 0)
            if json:
                display.show_json(summary)
            else:
                show_scores(summary)
            sys.stdout.flush()

        if interval_s is None:
            deliver(compute())
            return
        stop = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        repeat(Lease(store, task), interval_s, compute, deliver, stop)


def models(
    state: options.State,
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="Default: all.")] = None,
    promote: Annotated[int | None, typer.Option(help="Let this version serve.")] = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Go back to the version that served before.")
    ] = False,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """List model versions, promote one, or roll back."""
    changes = (promote is not None) + rollback
    if changes > (task is not None):
        raise SettingsError("name a task, and give one of --promote and --rollback")
    with existing_store(state, options.read_config(config)) as store:
        if task and promote is not None:
            Registry(store).promote(task, promote)
        elif task and rollback:
            Registry(store).roll_back(task)
        versions = [each for each in model_summaries(store) if task in (None, each["task"])]
    if json:
        display.show_json(versions)
    elif versions:
        show_models(versions)
    else:
        whose = f" of {task}" if task else ""
        display.note(f"There is no model{whose} yet; make one with habitus train.")


def summarize(scores: "Scores", top: int) -> dict[str, Any]:
    notes = scores.notes
    if top and "p_risk" not in scores.records:
        notes = [*notes, "Nobody is listed as at risk, since the task has no risk setting."]
    elif top and (unlisted := len(scores.records) - len(scores.at_risk)):
        notes = [
            *notes,
            f"The list leaves out {unlisted:,} who have had no event in these days and may have "
            "left. Their scores have p_risk too: check them against your roll.",
        ]
    return scores.records.select("task", "term", "day", "model").row(0, named=True) | {
        "scored": len(scores.records),
        "top": scores.at_risk.head(top).to_dicts(),
        "notes": notes,
    }


def show_scores(summary: Mapping[str, Any]) -> None:
    display.heading(
        f"Scored {summary['scored']:,} users for {summary['task']} in {summary['term']}, "
        f"as of {summary['day']}, with version {summary['model']}"
    )
    rows = ((r["user"], f"{r['p_risk']:.0%}", _answer(r), _reasons(r)) for r in summary["top"])
    display.show_table(rows, ("contact first", "risk", "expected", "why"))
    for note in summary["notes"]:
        display.note(note)


def show_models(versions: Sequence[Mapping[str, Any]]) -> None:
    rows = (
        (
            *(each["task"], each["version"], "yes" if each["serving"] else ""),
            *(each["held_out"], each["metric"], each["hubs"], each["baseline"]),
            each["baseline_name"] + (" (better)" if each["baseline_was_better"] else ""),
        )
        for each in versions
    )
    header = ("task", "version", "serves", "held out", "metric", "HUBS", "baseline", "which")
    display.show_table(rows, header)


def _answer(record: Mapping[str, Any]) -> str:
    if "label" in record:
        return str(record["label"])
    return "{value:,.5g} ({low:,.5g} to {high:,.5g})".format_map(
        {name: round(record[name], 1) for name in ("value", "low", "high")}
    )


def _reasons(record: Mapping[str, Any]) -> str:
    why = record["why"]
    others = (pair for pair in why["branches"].items() if pair[0] != "habits")
    strongest = sorted([*others, *why["behaviors"].items()], key=lambda pair: -abs(pair[1]))
    return ", ".join(f"{name} {effect:+.3g}" for name, effect in strongest[:2])


def _seconds(every: str | None) -> float | None:
    try:
        return None if every is None else max(Duration(every).us / SECOND_US, 1)
    except ValueError as error:
        raise SettingsError(f"--every: {error}") from None


COMMANDS: tuple[Callable[..., None], ...] = (train, score, models)
