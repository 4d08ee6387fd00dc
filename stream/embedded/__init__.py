"""The engine inside a server: the workers' readers, fed from a journal that the store holds."""

from stream.embedded.engine import Engine

__all__ = ["Engine"]
