from contextlib import ExitStack

import httpx
import pytest

from habitus.server import serving
from stream.config import Config


@pytest.fixture
def serve(tmp_path):
    """Start a server in this process, and return a client of it. `client.server` is the server."""
    with ExitStack() as stack:

        def start(settings=None, state=tmp_path / "state", **options):
            server = stack.enter_context(serving(Config(settings or {}), state, port=0, **options))
            client = stack.enter_context(httpx.Client(base_url=server.url, timeout=120))
            client.server = server
            return client

        start.stop_all = stack.close
        yield start
