"""Helpers for developing Habitus. They are not installed."""
