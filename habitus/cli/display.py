"""What the commands show. Users' text is printed as text: never as markup or control codes."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from stream.files import intake
from stream.files.runner import Summary

console = Console(markup=False, emoji=False, highlight=False)

_WORDED = {"user", "open_day", "walk", "next_action", "activity", "features"}
_LISTED = {
    "friends": ("user", "count", "since"),
    "declared_friends": ("user", "since"),
    "rates": ("behavior", "rate", "silent_days", "overdue"),
    "outcomes": ("term", "task", "value"),
    "scores": ("task", "term", "day", "value", "low", "high", "label", "p_risk"),
}


def show_json(value: object) -> None:
    """JSON is UTF-8, whatever the terminal's encoding."""
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def heading(text: str) -> None:
    console.print(printable(text), style="bold", soft_wrap=True)


def note(text: str) -> None:
    console.print(printable(text), soft_wrap=True)


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def show_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    """Show an indented table. Numbers are grouped or rounded, and set to the right."""
    rows = list(rows)
    table = Table(box=None, show_header=bool(header), header_style="dim", padding=(0, 0, 0, 2))
    for index, column in enumerate(zip(*rows, strict=True)):
        numeric = any(isinstance(cell, int | float) for cell in column)
        name = header[index] if header else ""
        table.add_column(name, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    if rows:
        console.print(table)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "" if value is None else printable(str(value))


@contextmanager
def progress_bar() -> Iterator[intake.Progress]:
    """Draw a bar on standard error, if that is a terminal."""
    errors = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TaskProgressColumn())
    with Progress(
        *columns,
        TimeElapsedColumn(),
        console=errors,
        transient=True,
        disable=not errors.is_terminal,
    ) as bar:
        task = bar.add_task("Starting", total=1.0)
        yield lambda stage, share: bar.update(task, description=stage, completed=min(share, 0.99))


def show_counts(title: str, counts: Mapping[str, int], rejected: Mapping[str, int]) -> None:
    heading(title)
    reasons = ", ".join(f"{reason} ({count:,})" for reason, count in rejected.items())
    rows = [(count, name, "") for name, count in counts.items()]
    show_table([*rows, (sum(rejected.values()), "rejected", reasons)])


def show_summary(summary: Summary, out: Path, format: str, *, left_open: bool = False) -> None:
    counts = {"applied": summary.applied, "duplicates": summary.duplicates}
    if summary.parked:
        counts["parked, as dated far past the rest"] = summary.parked
    show_counts(f"Read {summary.read:,} rows in {summary.seconds:.1f} s", counts, summary.rejected)
    heading("Wrote")
    show_table((count, out / f"{name}.{format}") for name, count in summary.records.items())
    if "too late" in summary.rejected:
        note(
            "Rows that are too late are of days that the state has left behind. If no earlier "
            "run had them, give all the exports to one run, with a new --state and --out."
        )
    if summary.late:
        note(f"{summary.late:,} late events corrected days that had closed.")
    if left_open and summary.open_day:
        note(f"Days from {summary.open_day} on stay open for the next file; --final closes them.")


def show_user(user: Mapping[str, Any]) -> None:
    heading(f"User {user['user']}")
    if user["open_day"]:
        note(f"The state has closed the days before {user['open_day']}.")
    if "next_action" in user:
        heading(f"Likely next, after {' > '.join(user['walk'])}")
        show_table(zip(user["next_action"]["p"], user["next_action"]["actions"], strict=True))
    if "activity" in user:
        heading(f"Active on {user['activity']['day']} with probability {user['activity']['p']:.2f}")
    for key, columns in _LISTED.items():
        if records := user.get(key):
            heading(key.replace("_", " ").capitalize())
            shown = [name for name in columns if any(r.get(name) is not None for r in records)]
            show_table(([record.get(name) for name in shown] for record in records), shown)
    for key in sorted(user.keys() - _LISTED.keys() - _WORDED):  # Such as the profile.
        heading(key.replace("_", " ").capitalize())
        show_table(user[key].items() if isinstance(user[key], dict) else [(user[key],)])
    if days := user.get("features"):
        heading("Recent days")
        show_table(
            ("" if index else day["day"], name, " ".join(f"{number:g}" for number in vector))
            for day in days
            for index, (name, vector) in enumerate(_busy(day["behaviors"]))
        )


def _busy(behaviors: Mapping[str, list[float]]) -> list[tuple[str, list[float]]]:
    return [(name, vector) for name, vector in behaviors.items() if any(vector)]
