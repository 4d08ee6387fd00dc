"""The report as one HTML file, which loads nothing and runs no script."""

import io
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from habitus.evaluation.layout import Plot
from habitus.evaluation.sections import describe_input, sections

_INK, _FAINT = "#5b6472", "#e3e6eb"
_STYLE: Any = {
    # Okabe and Ito's colours, which colour-blind readers can tell apart.
    "axes.prop_cycle": "cycler(color=['#0072b2', '#e69f00', '#009e73', '#cc79a7', '#56b4e9'])",
    "axes.axisbelow": True,
    "axes.edgecolor": _INK,
    "axes.grid": True,
    "axes.labelcolor": _INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "date.converter": "concise",
    "font.size": 9,
    "grid.color": _FAINT,
    "svg.fonttype": "none",
    "svg.hashsalt": "habitus",
    "text.parse_math": False,
    "xtick.color": _INK,
    "ytick.color": _INK,
}


def render(results: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"svg": _svg, "cell": _cell}
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    return template.render(about=describe_input(results["input"]), sections=sections(results))


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.3f}"
    return "–" if value is None else str(value)


def _svg(plot: Plot) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(5, 3.3), layout="constrained")
        axes = figure.subplots()
        for line in plot.lines:
            if line.style == "guide":
                axes.plot(line.x, line.y, "--", color=_INK, linewidth=1, label=line.label)
            elif line.style == "bars":
                axes.bar(line.x, line.y, label=line.label)
            else:
                axes.plot(line.x, line.y, marker="o", markersize=2.5, label=line.label)
        if plot.logarithmic:
            axes.loglog(nonpositive="mask")
            for axis in axes.xaxis, axes.yaxis:
                axis.set_major_locator(LogLocator(subs=(1, 3)))
                axis.set_major_formatter("{x:,.10g}")
                axis.set_minor_formatter("")
        axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
        figure.legend(loc="outside upper center", ncols=3, frameon=False, columnspacing=1.2)
        drawing = io.StringIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(drawing, format="svg", metadata=no_metadata)
    return "<svg" + drawing.getvalue().partition("<svg")[2]
