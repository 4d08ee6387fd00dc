"""Each user's probability of being active tomorrow, by a socialized Gaussian process (mfSGP)."""

from operators.activity.operator import Activity

__all__ = ["Activity"]
