"""`habitus rate`: a behaviour's rate from a few remembered episodes."""

from pathlib import Path
from typing import Annotated

import polars as pl
import typer

from habitus.cli import display, options
from habitus.rates import estimate_rates
from operators.rate.cases import GAPS
from operators.rate.model import CLASS_NAMES
from state.errors import InputError

_SHOWN_ROWS = 50
Days = float | None


def rate(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Events to learn from, in place of --state."),
    ] = None,
    state: options.OptionalState = None,
    behavior: Annotated[
        str | None, typer.Option(help="The behaviour. Default: all the events of the files.")
    ] = None,
    t12: Annotated[Days, typer.Option(help="Days between the last two episodes.")] = None,
    t23: Annotated[Days, typer.Option(help="Days in the gap before that.")] = None,
    t_min: Annotated[Days, typer.Option(help="Days in the month's shortest gap.")] = None,
    t_max: Annotated[Days, typer.Option(help="Days in the month's longest gap.")] = None,
    t_next: Annotated[
        Days, typer.Option(help="Days from the month's last episode to the next.")
    ] = None,
    answers: Annotated[
        Path | None,
        typer.Option(help=f"Many answers, with any of the columns {', '.join(GAPS)}."),
    ] = None,
    config: options.ConfigFile = None,
    json: options.Json = False,
) -> None:
    """Estimate a behaviour's rate from a few remembered episodes."""
    gaps = zip(GAPS, (t12, t23, t_min, t_max, t_next), strict=True)
    given = {gap: days for gap, days in gaps if days is not None}
    if bool(given) == bool(answers):
        raise InputError("expected either gaps, such as --t12 2 --t23 3.5, or --answers FILE")
    estimates = estimate_rates(
        answers or pl.DataFrame([given]),
        events=files or None,
        state=None if files else state,  # It may come from the environment.
        behavior=behavior,
        config=options.read_config(config).table,
    )
    (_show_many if answers else _show_one)(estimates, json)


def _show_one(estimates: pl.DataFrame, json: bool) -> None:
    estimate = estimates.row(0, named=True)
    if problem := estimate.pop("problem"):
        raise InputError(problem)
    if json:
        display.show_json(estimate)
        return
    display.heading(f"About {estimate['rate']:.2f} episodes a day")
    display.show_table(zip(CLASS_NAMES, estimate["rate_p"], strict=True), ("per day", "p"))


def _show_many(estimates: pl.DataFrame, json: bool) -> None:
    if json:
        display.show_json(estimates.to_dicts())
        return
    shown = estimates.drop("rate_p").head(_SHOWN_ROWS)
    display.show_table(shown.iter_rows(), [display.printable(name) for name in shown.columns])
    if len(estimates) > _SHOWN_ROWS:
        display.note(f"These are {_SHOWN_ROWS} of {len(estimates):,} answers; --json gives all.")
    if unusable := estimates["problem"].count():
        display.note(f"Answers that could not be used: {unusable:,}.")
