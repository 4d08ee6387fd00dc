"""Habitus: streaming online inference over behaviour events. Import from this package alone."""

from habitus.api import Results, run, user
from habitus.simulator import Campus, simulate
from state.errors import HabitusError
from stream.files.runner import Summary

__all__ = ["Campus", "HabitusError", "Results", "Summary", "run", "simulate", "user"]
