"""A first config, guessed from a sample of events."""

from habitus.starter.writing import Starter, starter_config

__all__ = ["Starter", "starter_config"]
