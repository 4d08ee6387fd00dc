"""`habitus init`."""

from pathlib import Path
from typing import Annotated

import typer

from habitus.cli import display, options
from state.errors import SettingsError


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A sample of your events.")],
    config: Annotated[
        Path, typer.Option("--config", "--out", help="The settings file to write.")
    ] = Path("habitus.toml"),
    timezone: Annotated[str | None, typer.Option(help="Such as Asia/Shanghai.")] = None,
    encoding: Annotated[
        str | None, typer.Option(help="Such as gbk, if it is guessed wrong.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the settings file.")] = False,
    json: options.Json = False,
) -> None:
    """Write starter settings from a sample of events."""
    from habitus.starter import starter_config

    if config.exists() and (not force or (file.exists() and config.samefile(file))):
        raise SettingsError(f"{config} exists; name another with --config, or use --force")
    starter = starter_config(file, timezone=timezone, encoding=encoding)
    config.write_text(starter.toml, encoding="utf-8")
    if json:
        display.show_json(starter)
        return
    counts = {"events": starter.events, "users": starter.users}
    display.show_counts(f"Wrote {config}, which reads in the sample", counts, starter.rejected)
    if starter.guesses:
        display.heading("Guessed")
        display.show_table((key, *guess) for key, guess in starter.guesses.items())
    display.note(f"Next: habitus run {file} --config {config} --out out")


COMMANDS = (init,)
