"""Daily feature vectors: B(m, n) in section 4.1.2 of the HUBS paper."""

from operators.features.operator import Features

__all__ = ["Features"]
