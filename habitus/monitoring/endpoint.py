"""A worker's metrics and probes over HTTP, under the same rules of access as the server."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fastapi.security import HTTPBearer
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from habitus.monitoring.metrics import CONTENT_TYPE
from habitus.monitoring.worker_health import WorkerHealth
from habitus.server.access import BrowserGuard, Tokens
from habitus.server.running import http_server, listen


@contextmanager
def exposed(health: WorkerHealth, host: str, port: int, tokens: Tokens) -> Iterator[None]:
    """Answer in a thread of its own, so that a hung worker can still say so."""
    tokens.check_address(host)
    server = http_server(BrowserGuard(_app(health, tokens), tokens))
    with listen(host, port) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


def _app(health: WorkerHealth, tokens: Tokens) -> Starlette:
    async def metrics(request: Request) -> Response:
        given = await HTTPBearer(auto_error=False)(request)
        tokens.require("read", given.credentials if given else None)
        return Response(health.metrics_text(), media_type=CONTENT_TYPE)

    return Starlette(
        routes=[
            Route("/metrics", metrics),
            Route("/healthz", lambda _: _probe("alive", health.hung())),
            Route("/readyz", lambda _: _probe("ready", health.problems())),
        ]
    )


def _probe(quality: str, problems: Sequence[str]) -> Response:
    if problems:
        return JSONResponse({"error": f"not {quality}: {'; '.join(problems)}"}, 503)
    return JSONResponse({quality: True})
