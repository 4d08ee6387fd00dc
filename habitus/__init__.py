"""Habitus: streaming online inference over behaviour events. Import from this package alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from habitus.api import Results, run, user
    from habitus.evaluation.models import evaluate, report_html
    from habitus.network.api import build_network, friendship_graph, next_steps
    from habitus.rates import estimate_rates, overdue_users
    from habitus.scoring import models, score, train
    from habitus.simulator import Campus, simulate
    from habitus.starter import starter_config
    from operators.base import RECORD, Batch, Day, Operator, Outputs, World, records
    from operators.days import day_text
    from operators.settings import Section
    from state.errors import HabitusError
    from state.tables import DayLog, Document, Rows, UserRows
    from stream.files.runner import Summary

# These are imported on first use: some bring in libraries that take seconds to load, and the
# command tunes the garbage collector before it loads any.
_MODULES = {
    "habitus.api": ("Results", "run", "user"),
    "habitus.evaluation.models": ("evaluate", "report_html"),
    "habitus.network.api": ("build_network", "friendship_graph", "next_steps"),
    "habitus.rates": ("estimate_rates", "overdue_users"),
    "habitus.scoring": ("models", "score", "train"),
    "habitus.simulator": ("Campus", "simulate"),
    "habitus.starter": ("starter_config",),
    "operators.base": ("RECORD", "Batch", "Day", "Operator", "Outputs", "World", "records"),
    "operators.days": ("day_text",),
    "operators.settings": ("Section",),
    "state.errors": ("HabitusError",),
    "state.tables": ("DayLog", "Document", "Rows", "UserRows"),
    "stream.files.runner": ("Summary",),
}

__all__ = [
    "RECORD",
    "Batch",
    "Campus",
    "Day",
    "DayLog",
    "Document",
    "HabitusError",
    "Operator",
    "Outputs",
    "Results",
    "Rows",
    "Section",
    "Summary",
    "UserRows",
    "World",
    "build_network",
    "day_text",
    "estimate_rates",
    "evaluate",
    "friendship_graph",
    "models",
    "next_steps",
    "overdue_users",
    "records",
    "report_html",
    "run",
    "score",
    "simulate",
    "starter_config",
    "train",
    "user",
]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'habitus' has no attribute {name!r}")
