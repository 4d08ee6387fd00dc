"""The `habitus` command."""

import logging
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from habitus.cli import (
    demo,
    evaluation,
    files,
    network,
    operating,
    rate,
    scoring,
    servers,
    setup,
    simulation,
)
from state.errors import HabitusError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    files.run,
    files.user,
    servers.worker,
    servers.send,
    servers.tail,
    *operating.COMMANDS,
    *scoring.COMMANDS,
    *rate.COMMANDS,
    *network.COMMANDS,
    *evaluation.COMMANDS,
    *setup.COMMANDS,
    simulation.simulate,
)
for command in _COMMANDS:
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"habitus {version('habitus')}")
        raise typer.Exit


@app.callback()
def habitus(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Behaviour events in, predictions out: from files, or live on Kafka with Redis."""


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.CRITICAL)
    # The clients of Kafka log every retry. Our own loggers say what matters, once.
    for package in ("habitus", "stream", "operators", "state"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app(prog_name="habitus")
    except HabitusError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename or 'cannot go on'}: {error.strerror or error}")
