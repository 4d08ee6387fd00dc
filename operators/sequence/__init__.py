"""Sequences: each user's likely next action, and the counts of the higher-order network."""

from operators.sequence.next_action import NextAction
from operators.sequence.transitions import Transitions

__all__ = ["NextAction", "Transitions"]
