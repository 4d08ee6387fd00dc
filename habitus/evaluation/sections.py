"""The results of an evaluation, put into words, tables and plots."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from habitus.evaluation.layout import LEAST_IN_BIN, Confusion, Line, Plot, Section, Table
from operators.friendship.threshold import FALSE_SHARE

Result = Mapping[str, Any]

_PERFECT = Line("perfect", [0, 1], [0, 1], "guide")
_TIE = 0.01
"""A relative difference smaller than this is not called a win."""


def describe_input(read: Result) -> list[str]:
    lines = [
        f"{read['events']:,} events of {read['users']:,} users, "
        f"from {read['first_day']} to {read['last_day']}."
    ]
    if read["users"] < read["all_users"]:
        lines.append(
            f"This is a sample of the {read['all_users']:,} users and {read['all_events']:,} "
            "events; --users sets its size. It has only the friendships within it, so the "
            "socialized models have less to go on."
        )
    left_out = {"duplicate": read["duplicates"], **read["rejected"]}
    if reasons := [f"{reason} ({count:,})" for reason, count in left_out.items() if count]:
        lines.append(f"Rows left out: {', '.join(reasons)}.")
    return lines


def sections(results: Result) -> list[Section]:
    """Lay out each model that is on."""
    layouts = {
        "sequence": ("Next action", _sequence),
        "activity": ("Activity", _activity),
        "rate": ("Rates", _rates),
        "friendship": ("Friendship", _friendship),
    }
    return [
        Section(title, result["missing"]) if "missing" in result else lay_out(title, result)
        for model, (title, lay_out) in layouts.items()
        if (result := results.get(model))
    ]


def _best_baseline(models: Result, metric: str, sign: int) -> str:
    names = [name for name, scores in models.items() if scores["baseline"]]
    return max(names, key=lambda name: sign * models[name][metric])


def _verdict(models: Result, own: str, metric: str, *, sign: int = 1) -> str:
    """Compare a model with the best baseline. `sign` is -1 where less is better."""
    rival = _best_baseline(models, metric, sign)
    ours, theirs = models[own][metric], models[rival][metric]
    lead = sign * (ours - theirs)
    if abs(lead) <= _TIE * theirs:
        standing = "No better than"
    else:
        standing = "Better than" if lead > 0 else "Worse than"
    return (
        f"{standing} the best baseline ({rival}): "
        f"{metric.replace('_', '-')} {ours:.3f} against {theirs:.3f}."
    )


def _rows(models: Result, *metrics: str) -> list[list[object]]:
    return [[name, *map(scores.get, metrics)] for name, scores in models.items()]


def _dates(texts: list[str]) -> list[date]:
    return list(map(date.fromisoformat, texts))


def _sequence(title: str, result: Result) -> Section:
    own, over_time = "mixture", result["over_time"]
    models = {
        name: {"baseline": name != own, "accuracy": by_steps[0]}
        for name, by_steps in result["accuracy"].items()
    }
    table = Table(
        f"Share of paths predicted exactly, over {result['scored']:,} steps between "
        f"{result['symbols']:,} kinds of action",
        ("model", *(f"{steps} step{'s' * (steps > 1)}" for steps in result["steps"])),
        [(name, *by_steps) for name, by_steps in result["accuracy"].items()],
        "HON is the higher-order network. A walk draws each step at random, as in its paper, and "
        "argmax takes the likeliest one. The action was among the mixture's best five "
        f"{result['top_5']:.1%} of the time.",
        own_row=own,
    )
    bins = [bin for bin in result["calibration"] if bin["count"] >= LEAST_IN_BIN]
    curve = Line(own, [bin["predicted"] for bin in bins], [bin["observed"] for bin in bins])
    instants = list(map(datetime.fromisoformat, over_time["ts"]))
    lines = [Line(name, instants, shares) for name, shares in over_time["top_1"].items()]
    plots = [
        Plot(
            "Calibration of the best guess",
            "predicted probability",
            "share right",
            [curve, _PERFECT],
        ),
        Plot("Accuracy over time", "", "accuracy at one step", lines),
    ]
    verdict, headline = _verdict(models, own, "accuracy"), f"{models[own]['accuracy']:.0%}"
    return Section(title, verdict, headline, "of next actions guessed", [table], plots)


def _activity(title: str, result: Result) -> Section:
    models, own = result["models"], result["model"]
    tables = [
        Table(
            f"Will the user be active tomorrow? {result['scored']:,} user-days from "
            f"{result['first_day']}, of which {result['active_share']:.1%} were active",
            ("model", "log-loss", "Brier", "accuracy", "AUC"),
            _rows(models, "log_loss", "brier", "accuracy", "auc"),
            "Lower log-loss and Brier scores are better. SGP is mfSGP without the daily features, "
            "and PGP is without friends as well; LAR is logistic autoregression. "
            f"The models knew of {result['friend_pairs']:,} pairs of friends.",
            own_row=own,
        )
    ]
    if nowcasts := result["nowcasts"]:
        tables.append(
            Table(
                "Nowcasts, for users not yet active",
                ("hour", "user-days", "morning's log-loss", "nowcast's", "cut, %"),
                [
                    (
                        f"{at['hour']:02}:00",
                        at["scored"],
                        at["forecast_log_loss"],
                        at["log_loss"],
                        round(100 * at["cut"]),
                    )
                    for at in nowcasts
                ],
            )
        )
    verdict = _verdict(models, own, "log_loss", sign=-1)
    headline, plots = f"{models[own]['log_loss']:.3f}", _activity_plots(result)
    return Section(title, verdict, headline, "log-loss for tomorrow", tables, plots)


def _activity_plots(result: Result) -> list[Plot]:
    """Draw the configured model beside the best baseline."""
    models, days = result["models"], _dates(result["periods"])
    names = own, rival = result["model"], _best_baseline(models, "log_loss", -1)
    curves = [
        Line(name, *(models[name]["calibration"][axis] for axis in ("predicted", "observed")))
        for name in names
    ]
    hits, losses = (
        [Line(name, days, models[name]["by_period"][metric]) for name in names]
        for metric in ("accuracy", "log_loss")
    )
    saved = [theirs - ours for ours, theirs in zip(losses[0].y, losses[1].y, strict=True)]
    lead = [Line(own, days, saved), Line(rival, [days[0], days[-1]], [0, 0], "guide")]
    return [
        Plot("Calibration", "predicted probability", "share active", [*curves, _PERFECT]),
        Plot("Accuracy over time", "", "accuracy", hits),
        Plot("Log-loss over time", "", "log-loss", losses),
        Plot("Lead over the best baseline", "", "log-loss saved", lead),
    ]


def _rates(title: str, result: Result) -> Section:
    own, classes = result["model"], result["classes"]
    (_, overall), *behaviors = result["behaviors"].items()
    models = overall["models"]
    tables = [
        Table(
            f"The month's rate class, from the gaps between a few episodes: {overall['tested']:,} "
            f"user-months from {overall['tested_months'][0]}",
            ("model", "accuracy", "precision", "recall", "BIC"),
            _rows(models, "accuracy", "precision", "recall", "bic"),
            "Events of all types count here. Precision and recall are means over the classes. "
            "A higher BIC is better, for the same bins.",
            own_row=own,
        ),
        Table(
            "By behaviour",
            ("behaviour", "user-months", "accuracy", "best baseline's"),
            [_rate_summary(behavior, scores, own) for behavior, scores in behaviors],
            " ".join(f"Left out: {name}. {why}" for name, why in result["skipped"].items()),
        ),
    ]
    confusions = [
        Confusion(name.capitalize(), classes, models[name]["confusion"])
        for name in dict.fromkeys([own, _best_baseline(models, "accuracy", 1), *models])
    ] + [
        Confusion(f"{behavior}: {own}", classes, scores["models"][own]["confusion"])
        for behavior, scores in behaviors
    ]
    verdict, headline = _verdict(models, own, "accuracy"), f"{models[own]['accuracy']:.0%}"
    caption = "of rate classes right"
    return Section(title, verdict, headline, caption, tables, confusions=confusions)


def _rate_summary(behavior: str, scores: Result, own: str) -> tuple[object, ...]:
    models = scores["models"]
    rival = _best_baseline(models, "accuracy", 1)
    return behavior, scores["tested"], models[own]["accuracy"], models[rival]["accuracy"]


def _friendship(title: str, result: Result) -> Section:
    rules, true_pairs = result["rules"], result["true_pairs"]
    own, found = next(iter(rules.items()))
    verdict = f"{found['pairs']:,} pairs are friends at the end."
    metrics = ["pairs", "precision", "recall"] if true_pairs else ["pairs"]
    if true_pairs:
        verdict += f" The {true_pairs:,} true pairs between users with events judge them below."
    elif true_pairs is None:
        verdict += " Give --true-friends to see how many of them are right."
    else:
        verdict += " No true pair is between two users with events, so they cannot be judged."
    tables = [
        Table(
            f"Friends, by the meetings of the last {result['horizon_days']} days",
            ["rule", *metrics],
            _rows(rules, *metrics),
            "All rules read the same counts. The paper's threshold is scaled by the share of the "
            "horizon that the events cover.",
            own_row=own,
        )
    ]
    curves = result["behaviors"]
    tables.append(
        Table(
            "Pairs that reach the automatic threshold, really and in the null",
            ("behaviour", "threshold", "real", "null"),
            [_at_threshold(behavior, curve) for behavior, curve in curves.items()],
            "The null counts each pair again with one of the two moved a week later, which keeps "
            "habits and removes arrangements. Where the curves part, there are friends. "
            f"Friendships start only where the null is at most {FALSE_SHARE:.0%} of the real "
            "pairs; failing that, the last threshold stays in force for those that began earlier.",
        )
    )
    plots = [_co_occurrence(behavior, curve) for behavior, curve in curves.items()]
    if days := _dates((changes := result["changes"])["days"]):
        bars = [
            Line("started", days, changes["starts"], "bars"),
            Line("ended", days, [-count for count in changes["ends"]], "bars"),
        ]
        plots.append(Plot("Friendships started and ended", "", "pairs a day", bars))
    caption = "pairs of friends"
    if found["precision"] is not None:
        caption += f", {found['precision']:.0%} of them true"
    return Section(title, verdict, f"{found['pairs']:,}", caption, tables, plots)


def _at_threshold(behavior: str, curve: Result) -> tuple[object, ...]:
    if (threshold := curve["threshold"]) is None:
        return behavior, None, None, None
    levels = zip(curve["evidence"], curve["real"], curve["null"], strict=True)
    reached = next((pairs for level, *pairs in levels if level >= threshold), (0, 0))
    return behavior, threshold, *reached


def _co_occurrence(behavior: str, curve: Result) -> Plot:
    lines = [Line(world, curve["evidence"], curve[world]) for world in ("real", "null")]
    if threshold := curve["threshold"]:
        lines.append(Line("threshold", [threshold] * 2, [1, curve["real"][0]], "guide"))
    x_label = "meetings, weighed by crowding"
    return Plot(
        f"Co-occurrence: {behavior}", x_label, "pairs with at least", lines, logarithmic=True
    )
