"""The command that shows how well the models do on the user's own data."""

from pathlib import Path
from typing import Annotated

import typer

from habitus.cli import display, options
from habitus.evaluation import models
from state.errors import InputError


def evaluate(
    files: options.Events,
    out: Annotated[Path, typer.Option(help="The HTML report, or a folder for it.")] = Path(),
    friends: options.Friends = None,
    true_friends: Annotated[
        Path | None, typer.Option(help="user, friend: the pairs to judge inferred friendships by.")
    ] = None,
    users: Annotated[
        int | None, typer.Option(min=1, help="The most users to sample. Default: by input size.")
    ] = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Score each model beside its baselines on your data, and write an HTML report."""
    report = out if out.suffix.lower() in (".html", ".htm") else out / "evaluation.html"
    if report.parent.is_file():
        raise InputError(f"--out: expected a folder or a name ending in .html, got {out}")
    report.parent.mkdir(parents=True, exist_ok=True)
    with display.progress_bar() as progress:
        results = models.evaluate(
            files,
            config=options.read_config(config).table,
            friends=friends,
            true_friends=true_friends,
            users=users,
            progress=progress,
        )
    report.write_text(models.report_html(results), encoding="utf-8")
    if json:
        display.show_json(results | {"report": str(report)})
        return

    from habitus.evaluation.sections import describe_input, sections

    for line in describe_input(results["input"]):
        display.note(line)
    for section in sections(results):
        display.console.print()
        display.heading(section.title)
        display.note(section.verdict)
        for table in (table for table in section.tables if table.rows):
            display.console.print()
            display.note(table.title)
            display.show_table(([*map(_aligned, row)] for row in table.rows), table.header)
    display.console.print()
    display.note(f"Wrote {report}, with plots and notes.")


def _aligned(cell: object) -> object:
    """Give all scores three decimals, so that a column can be compared by eye."""
    return f"{cell:.3f}" if isinstance(cell, float) and abs(cell) < 10 else cell


COMMANDS = (evaluate,)
