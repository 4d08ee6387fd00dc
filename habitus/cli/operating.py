"""The commands that look after a deployment."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from habitus.api import existing_store, knows
from habitus.cli import display, options
from state.connect import open_store
from state.copying import copy_state
from stream import erasure
from stream.engine.stored import detach
from stream.status import Status, read_status


def status(
    state: options.State,
    kafka: options.OptionalKafka = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Show lag and state. Exit with 1 if something is wrong."""
    with options.deployment(state, kafka, options.read_config(config)) as (store, cluster):
        found = read_status(store, cluster)
    (display.show_json if json else _show_status)(found)
    raise typer.Exit(0 if found.healthy else 1)


def erase(
    id: options.UserId,
    state: options.State,
    kafka: options.OptionalKafka = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Remove all that is known of a user, for good."""
    with options.deployment(state, kafka, options.read_config(config)) as (store, cluster):
        known = knows(store, id)
        erasure.erase(id, store, cluster)  # Even an unknown id may be an object, or on its way.
    if json:
        display.show_json({"erased": id, "known": known})
        return
    if not known:
        display.note(f"No user {id!r} was known. Check the id, and its letter case.")
    display.note(f"The state holds nothing of {id}, and will refuse their past events.")


def backup(
    folder: Annotated[Path, typer.Argument(help="A new folder. It will be an embedded state.")],
    state: options.State,
    config: options.ConfigFile = None,
) -> None:
    """Copy the state to a folder. Workers may keep running."""
    settings = options.read_config(config)
    with (
        existing_store(state, settings) as source,
        closing(open_store(folder, settings.engine.namespace)) as target,
    ):
        display.note(f"Copied {', '.join(copy_state(source, target))} to {folder}.")


def restore(
    folder: Annotated[Path, typer.Argument(help="A backup, or any embedded state.")],
    state: options.State,
    from_namespace: Annotated[
        str | None, typer.Option(help="The backup's namespace, if it is not the present one.")
    ] = None,
    detached: Annotated[
        bool, typer.Option("--detach", help="Untie it from its journal: for a new one, or files.")
    ] = False,
    config: options.ConfigFile = None,
) -> None:
    """Copy a backup into an empty store."""
    namespace = options.read_config(config).engine.namespace
    with (
        closing(open_store(folder, from_namespace or namespace, create=False)) as source,
        closing(open_store(state, namespace)) as target,
    ):
        scopes = copy_state(source, target)
        if detached:
            detach(target)
    display.note(f"Restored {', '.join(scopes)} from {folder}.")


def _show_status(status: Status) -> None:
    display.heading("Healthy" if status.healthy else "Unhealthy")
    display.show_table((problem,) for problem in status.problems)
    tally = status.input
    counts = {"applied": tally.applied, "duplicates": tally.duplicates, "parked": tally.parked}
    display.show_counts(f"Read {tally.read:,} rows", counts, tally.rejected)
    display.heading("State")
    size = decimal(status.state_bytes)
    display.show_table(
        [("watermark", status.watermark), ("open day", status.open_day), ("size", size)]
    )
    if any(reader.committed_at for reader in status.readers):
        display.heading("Readers")
        display.show_table(
            ((r.name, r.owner, r.committed_at, r.lag_records, r.behind_s) for r in status.readers),
            ("reader", "owner", "last commit", "records behind", "seconds behind"),
        )
    if oversized := sum(reader.oversized for reader in status.readers):
        display.heading(f"Left out: {oversized:,} outputs that were too large for their topics")
    if status.partitions:
        display.heading(f"Lag: {status.lag:,} messages")
        rows = ((p.topic, p.partition, p.lag) for p in status.partitions)
        display.show_table(rows, ("topic", "partition", "lag"))
    if accuracy := status.figures.get("accuracy"):
        display.heading("Live accuracy")
        keys = ("metric", "model", "baseline", "baseline_name", "scored")
        display.show_table(
            ((name, *(figures[key] for key in keys)) for name, figures in accuracy.items()),
            ("", "metric", "model", "baseline", "", "scored"),
        )
    if serving := [model for model in status.models if model["serving"]]:
        display.heading("Serving models")
        columns = ("task", "version", "metric", "hubs", "baseline", "baseline_name")
        rows_of_models = ([model[key] for key in columns] for model in serving)
        display.show_table(rows_of_models, (*columns[:-1], ""))
    if volume := status.figures.get("volume"):
        display.heading("Volume")
        counts_of_type = ("today", "usual_by_now", "yesterday", "usual")
        display.show_table(
            ((name, *(figures[key] for key in counts_of_type)) for name, figures in volume.items()),
            ("type", "open day", "usual by now", "day before", "usual"),
        )


COMMANDS = (status, erase, backup, restore)
