"""The application: its routes, its files and how failures are answered."""

import logging
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from habitus.server.access import BrowserGuard
from habitus.server.routes import Site, router
from state.errors import HabitusError, InputError

log = logging.getLogger(__name__)

_STATIC = Path(__file__).parent / "static"


def make_app(site: Site) -> BrowserGuard:
    # FastAPI's own pages of documentation load scripts from a CDN. The dashboard has one instead.
    app = FastAPI(
        title="Habitus",
        version=version("habitus"),
        summary="Behaviour events in, predictions out.",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.site = site
    app.include_router(router)
    app.add_api_route("/", lambda: FileResponse(_STATIC / "index.html"), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=_STATIC))
    for kind in (HTTPException, RequestValidationError, ClientDisconnect, HabitusError, Exception):
        app.add_exception_handler(kind, _answer_failure)
    return BrowserGuard(app, site.tokens)


async def _answer_failure(request: Request, error: Exception) -> JSONResponse:
    match error:
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        case RequestValidationError():
            first = error.errors()[0]
            return JSONResponse({"error": f"{first['loc'][-1]}: {first['msg']}"}, 422)
        case ClientDisconnect():
            return JSONResponse({"error": "the body was cut off"}, 400)
        case InputError():
            return JSONResponse({"error": str(error)}, 400)
        case HabitusError():
            return JSONResponse({"error": str(error)}, 503, {"Retry-After": "1"})
    log.error("A %s request failed", request.method, exc_info=error)  # Its URL may name a user.
    return JSONResponse({"error": "the server failed; its log has the cause"}, 500)
