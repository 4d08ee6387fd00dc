"""Habitus."""
