"""The commands that need no Kafka."""

from contextlib import closing, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from habitus.api import existing_store
from habitus.cli import display, options
from state.connect import open_store
from state.errors import HabitusError
from stream.files import runner
from stream.files.outputs import Folder, Format
from stream.lookup import describe_user


def run(
    files: options.Events,
    out: Annotated[Path, typer.Option(help="The folder for the outputs.")],
    state: options.OptionalState = None,
    format: Annotated[Format, typer.Option(help="The format of the outputs.")] = "jsonl",
    final: Annotated[
        bool, typer.Option("--final", help="With --state: close the last day too.")
    ] = False,
    friends: options.Friends = None,
    profiles: options.Profiles = None,
    outcomes: options.Outcomes = None,
    context: options.Context = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Run files through the engine, in time order."""
    settings = options.read_config(config, writing_to=state)
    side = options.side_files(
        friends=friends, profiles=profiles, outcomes=outcomes, context=context
    )
    with (
        closing(open_store(state, settings.engine.namespace)) if state else nullcontext() as store,
        Folder(out, format, inputs=[*files, *side.values()]) as sink,
        display.progress_bar() as progress,
    ):
        summary = runner.run(
            files, side, settings, sink, store, final=final or not state, progress=progress
        )
    if json:
        display.show_json(summary)
    else:
        display.show_summary(summary, out, format, left_open=bool(state) and not final)


def user(
    id: options.UserId,
    state: options.State,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Show all that is known of a user."""
    with existing_store(state, options.read_config(config)) as store:
        described = describe_user(id, store)
    if described is None:
        raise HabitusError(f"the state knows no user {id!r}")
    if json:
        display.show_json(described)
    else:
        display.show_user(described)
