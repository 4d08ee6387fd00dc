"""The `[sequence]` settings, which both operators read."""

from typing import Literal

from operators.base import World
from operators.settings import Section


class Options(Section, frozen=True):
    symbol: Literal["type", "type+object"] = "type"
    merge_repeats: bool = False
    """Whether a run of one symbol within a sequence is a single step."""


def read_options(world: World) -> Options:
    """Read the settings and pin them, since stored counts mean nothing under others."""
    options = world.settings.section("sequence", Options)
    world.scope.settings["sequence.symbol"] = options.symbol
    world.scope.settings["sequence.merge_repeats"] = options.merge_repeats
    return options
