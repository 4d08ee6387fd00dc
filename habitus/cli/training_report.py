"""What `habitus train` prints."""

import msgspec

from habitus.cli import display
from stream.scoring.report import Figure, Report

_WORST_GROUPS = 12


def show_report(report: Report) -> None:
    matches = report.matches
    display.heading(
        f"Trained {report.task} on {report.samples:,} samples of {', '.join(report.terms)}"
    )
    display.note(
        f"Of {matches.outcomes:,} users with outcomes, {matches.outcomes_and_events:,} have events "
        f"and {matches.outcomes_and_profiles:,} a profile. In all, {matches.events:,} have events "
        f"and {matches.profiles:,} a profile."
    )
    display.heading(
        f"Held out {report.held_out}: {report.held_out_samples:,} users "
        f"after {report.observe_days} days"
    )
    figures = map(msgspec.structs.astuple, (report.hubs, *report.baselines, *report.ablations))
    better = "higher" if report.higher_is_better else "lower"
    display.show_table(figures, (f"{better} is better", report.metric, "95% from", "to"))
    display.note(_comparison(report.gain, report.best_baseline))
    if report.interval_coverage is not None:
        display.note(f"The 80% intervals held {report.interval_coverage:.0%} of the outcomes.")

    display.heading("Error by outcome, and in the groups where it is largest")
    groups = sorted(report.by_group, key=lambda group: -group.error)[:_WORST_GROUPS]
    error = "share wrong" if report.higher_is_better else "RMSE"
    rows = map(msgspec.structs.astuple, (*report.by_outcome, *groups))
    display.show_table(rows, ("by", "group", "users", error))
    if report.catches:
        display.heading("Of those at risk, the top tenth would have caught")
        display.show_table(
            (
                (
                    c.week,
                    c.day,
                    f"{c.caught} of {c.at_risk}",
                    f"{c.newcomers_caught} of {c.newcomers_at_risk}",
                )
                for c in report.catches
            ),
            ("week", "day", "everyone", "no past outcome"),
        )
    if report.possible_leaks:
        display.note(
            "Possible leaks, as they have no as_of and may have been recorded after the outcome: "
            + ", ".join(report.possible_leaks)
        )
    for note in report.notes:
        display.note(f"Note: {note}.")
    serves = "now serves" if report.promoted else "is kept, but does not serve"
    display.heading(f"Version {report.version} {serves}. {report.verdict}")


def _comparison(gain: Figure, baseline: str) -> str:
    doubt = ", by no more than chance could explain" if gain.low <= 0 <= gain.high else ""
    if gain.value < 0:
        return f"A simple baseline was better than HUBS: {baseline}{doubt}."
    return f"HUBS was ahead of the best baseline, {baseline}{doubt}."
