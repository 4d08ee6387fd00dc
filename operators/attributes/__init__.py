"""Profiles, outcomes and day context: what HUBS learns from besides events."""

from operators.attributes.operator import Attributes

__all__ = ["Attributes"]
