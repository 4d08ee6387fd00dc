"""Every command, and the options that they share."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from habitus.cli import (
    demo,
    evaluation,
    files,
    network,
    operating,
    rate,
    scoring,
    serve,
    servers,
    setup,
    simulation,
)
from habitus.monitoring.logs import LogFormat, set_up_logs
from state.errors import SettingsError
from stream.decode.side import SIDE_INPUTS


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Of a repeated option only the last counts, which would drop a file without a word."""
        given = [argument.partition("=")[0] for argument in args]
        for name in SIDE_INPUTS:
            if given.count(f"--{name}") > 1:
                raise SettingsError(f"--{name}: give it once; it may name a folder of files")
        return super().parse_args(ctx, args)


app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    files.run,
    files.user,
    servers.worker,
    servers.send,
    servers.tail,
    serve.serve,
    *operating.COMMANDS,
    *scoring.COMMANDS,
    rate.rate,
    *network.COMMANDS,
    *evaluation.COMMANDS,
    setup.init,
    simulation.simulate,
)
for command in _COMMANDS:
    app.command(cls=_Command)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"habitus {version('habitus')}")
        raise typer.Exit


@app.callback()
def habitus(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
    log_format: Annotated[
        LogFormat, typer.Option(envvar="HABITUS_LOG_FORMAT", help="How to log to standard error.")
    ] = "text",
) -> None:
    """Behaviour events in, predictions out: from files, or live on Kafka with Redis."""
    set_up_logs(log_format)
