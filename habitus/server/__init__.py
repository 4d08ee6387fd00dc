"""The HTTP API and the dashboard. Importing this is slow, so commands do it when they run."""

from habitus.server.access import Tokens
from habitus.server.replay import replay_demo
from habitus.server.running import Server, serving

__all__ = ["Server", "Tokens", "replay_demo", "serving"]
