"""How often each user does each thing, and whether the next time is overdue."""

from operators.rate.operator import Rate

__all__ = ["Rate"]
