"""The commands that talk to Kafka. They import its clients when they run, as that is slow."""

import os
import sys
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from enum import Enum
from typing import Annotated, Literal

import typer

from habitus.cli import display, options
from habitus.monitoring.worker_health import WorkerHealth
from state.connect import open_store
from state.errors import SettingsError

Start = Literal["earliest", "latest"]


class Role(Enum):
    ROUTER = "router"
    LIVE = "live"
    DAILY = "daily"


def worker(
    kafka: options.Kafka,
    state: options.State,
    topic: Annotated[
        list[str] | None, typer.Option(help="Read events from this topic. May be repeated.")
    ] = None,
    start: Annotated[
        Start, typer.Option("--from", help="Where to begin in a topic that is new to workers.")
    ] = "earliest",
    role: Annotated[
        list[Role] | None, typer.Option(help="Do only this. May be repeated. Default: all.")
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve /metrics, /healthz and /readyz.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(help="Their address. Default: 127.0.0.1; others need a token.")
    ] = None,
    config: options.ConfigFile = None,
) -> None:
    """Run a Faust worker. Start more to share the work."""
    from stream.kafka.cluster import Cluster
    from stream.kafka.worker import run_worker

    health = WorkerHealth()
    with _exposed(health, host, metrics_port), ExitStack() as stack:
        settings = options.read_config(config, writing_to=state)
        store = stack.enter_context(closing(open_store(state, settings.engine.namespace)))
        cluster = stack.enter_context(closing(Cluster(kafka, settings)))
        roles = [chosen.value for chosen in role or Role]
        run_worker(
            settings,
            cluster,
            store,
            roles=roles,
            topics=topic or [],
            start=start,
            watch=health.watch,
        )


def _exposed(
    health: WorkerHealth, host: str | None, port: int | None
) -> AbstractContextManager[None]:
    if port is None:
        if host is not None:
            raise SettingsError("--host: this needs --metrics-port")
        return nullcontext()
    from habitus.monitoring.endpoint import exposed
    from habitus.server import Tokens

    return exposed(health, host or "127.0.0.1", port, Tokens.from_environment(os.environ))


def send(
    files: options.Events,
    kafka: options.Kafka,
    topic: Annotated[str | None, typer.Option(help="Send the events to this topic.")] = None,
    final: Annotated[
        bool, typer.Option("--final", help="Have the workers close the last day too.")
    ] = False,
    friends: options.Friends = None,
    profiles: options.Profiles = None,
    outcomes: options.Outcomes = None,
    context: options.Context = None,
    state: options.OptionalState = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Produce the events of files to Kafka, in time order.

    With no settings file, they are read with the time zone and mapping of --state.
    """
    from stream.kafka import send as sending
    from stream.kafka.cluster import Cluster

    settings = options.read_config(config, writing_to=state)
    side = options.side_files(
        friends=friends, profiles=profiles, outcomes=outcomes, context=context
    )
    with (
        closing(Cluster(kafka, settings)) as cluster,
        display.progress_bar() as progress,
    ):
        sent = sending.send(files, side, settings, cluster, topic, final=final, progress=progress)
    if json:
        display.show_json(sent)
    else:
        display.show_counts(f"Read {sent.read:,} rows", {"sent": sent.sent}, sent.rejected)


def tail(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Such as next-action or rejected.")],
    kafka: options.Kafka,
    start: Annotated[Start, typer.Option("--from", help="Where to begin.")] = "earliest",
    follow: Annotated[bool, typer.Option(help="Wait for more at the end.")] = True,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    config: options.ConfigFile = None,
    json: Annotated[bool, typer.Option("--json", help="Records are JSON in any case.")] = False,
) -> None:
    """Print a topic, one record a line."""
    from stream.kafka import tail as tailing
    from stream.kafka.cluster import Cluster

    with closing(Cluster(kafka, options.read_config(config))) as cluster:
        batches = tailing.tail(cluster, name, from_start=start == "earliest", follow=follow)
        left = limit or sys.maxsize
        for messages in batches:
            sys.stdout.buffer.write(b"\n".join([*messages[:left], b""]))
            sys.stdout.buffer.flush()
            if (left := left - len(messages)) <= 0:
                break
