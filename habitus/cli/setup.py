"""`habitus init`."""

from pathlib import Path
from typing import Annotated

import typer

from habitus.cli import display, options
from state.errors import InputError, SettingsError
from stream.decode.options import DateOrder, DecimalMark


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A sample of your events.")],
    config: Annotated[
        Path, typer.Option("--config", "--out", help="The settings file to write.")
    ] = Path("habitus.toml"),
    timezone: Annotated[str | None, typer.Option(help="Such as Asia/Shanghai.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as gbk. Default: utf-8.")] = None,
    date_order: Annotated[DateOrder | None, typer.Option(help="For 03/04/2026.")] = None,
    decimal: Annotated[DecimalMark | None, typer.Option(help="For 1,234.")] = None,
    sheet: Annotated[str | None, typer.Option(help="Of a workbook that has several.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the settings file.")] = False,
    json: options.Json = False,
) -> None:
    """Write starter settings from a sample of events."""
    from habitus.starter import starter_config

    if config.exists() and (not force or (file.exists() and config.samefile(file))):
        raise SettingsError(f"{config} exists; name another with --config, or use --force")
    spelling = {"encoding": encoding, "date_order": date_order, "decimal": decimal, "sheet": sheet}
    try:
        starter = starter_config(
            file, timezone=timezone, **{k: v for k, v in spelling.items() if v}
        )
    except InputError as error:  # It may ask for a setting, and there is no file to hold one yet.
        cause = str(error)
        for key in spelling:
            cause = cause.replace(f"input.{key}", f"--{key.replace('_', '-')}")
        raise InputError(cause) from error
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
