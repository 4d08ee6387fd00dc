"""`habitus simulate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from habitus import simulator
from habitus.cli import display, options
from state.errors import SettingsError


def simulate(
    out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("simulated-campus"),
    students: Annotated[int, typer.Option(help="How many students.")] = 1000,
    days: Annotated[int, typer.Option(help="How many days a term has.")] = 126,
    terms: Annotated[int, typer.Option(help="How many terms.")] = 1,
    seed: Annotated[int, typer.Option(help="The same seed gives the same campus.")] = 0,
    format: Annotated[
        Literal["jsonl", "csv", "parquet"], typer.Option(help="The format of the events.")
    ] = "jsonl",
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Write a simulated campus: events, settings, side files and the truth."""
    try:
        campus = simulator.simulate(students, days, terms, seed)
    except ValueError as error:
        raise SettingsError(f"--{error}") from error
    events = write_campus(campus, out, format)
    if json:
        display.show_json({"simulated": True, "events": str(events), **campus.parameters})
    else:
        display.heading(f"Simulated {students:,} students for {terms * days:,} days, in {out}")
        display.note(f"Try: habitus run {events} --config {out / 'habitus.toml'} --out out")


def write_campus(campus: simulator.Campus, folder: Path, format: str) -> Path:
    """Write into a folder that is new, empty or simulated, since real files have the same names."""
    label = folder / "README.txt"
    simulated = label.exists() and label.read_bytes().startswith(simulator.LABEL.encode())
    if folder.exists() and any(folder.iterdir()) and not simulated:
        raise SettingsError(f"--out: {folder} holds other files; name a new or empty folder")
    return campus.write(folder, format)
