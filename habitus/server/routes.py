"""The HTTP API. The docstrings of its routes are published in /openapi.json."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.convertors import PathConvertor, register_url_convertor

from habitus import monitoring
from habitus.api import knows
from habitus.monitoring.metrics import gauge
from habitus.network.api import network_view
from habitus.server import lists
from habitus.server.access import Right, Tokens
from habitus.server.backends import Backend
from habitus.server.bodies import MEDIA_TYPES, BodyDecoder, Pushed, Receipt, read_body
from habitus.server.streaming import server_sent_events
from habitus.server.views import behavior_columns, overdue_rows
from habitus.server.watch import Sample, Watch
from state.errors import HabitusError
from state.store import Store
from stream.broadcast import Subscription
from stream.engine.stored import stored_config
from stream.lookup import describe_user
from stream.scoring.latest import top_risk
from stream.scoring.registry import model_summaries
from stream.status import Status

MOST_SUBSCRIBERS = 100


@dataclass(frozen=True)
class Site:
    """What the routes work with."""

    backend: Backend
    store: Store
    tokens: Tokens
    decoder: BodyDecoder
    watch: Watch
    scanning: threading.Lock = field(default_factory=threading.Lock)
    """Held while whole tables are loaded, so that memory holds one copy at a time."""


@dataclass(frozen=True)
class Failure:
    error: str


class _AnyText(PathConvertor):
    """Starlette's `path` stops at a line break, and would take the id "a\\n" for "a"."""

    regex = r"[\s\S]+"


register_url_convertor("text", _AnyText())
router = APIRouter(responses={"default": {"model": Failure, "description": "What went wrong."}})
_bearer = HTTPBearer(auto_error=False, description="Needed once the server is given tokens.")


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


Here = Annotated[Site, Depends(_site)]
Format = Annotated[Literal["json", "csv"], Query(description="json or csv.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="How many to list.")]
UserId = Annotated[str, Query(min_length=1, description="The user's id.")]


def _needs(right: Right, answer: Any = None) -> dict[str, Any]:
    """Return the options of a route that needs a right, and answers with the type `answer`."""

    async def check(
        site: Here, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
    ) -> None:
        site.tokens.require(right, given.credentials if given else None)

    return {"dependencies": [Depends(check)], "tags": [right], "response_model": answer}


def _json(value: object, status_code: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status_code, media_type="application/json")


_EVENT = {"id": "e-81", "user": "s1042", "ts": "2026-09-14T12:03:11+08:00", "type": "canteen"}
_BODY = {"required": True, "content": {kind: {"example": _EVENT} for kind in MEDIA_TYPES}}


@router.post("/v1/events", openapi_extra={"requestBody": _BODY}, **_needs("push", Receipt))
def push_events(
    site: Here,
    body: Annotated[bytes, Depends(read_body)],
    wait: Annotated[
        bool, Query(description="Without Kafka: answer only once lookups show the events.")
    ] = False,
) -> Response:
    """Push one event, a list of them, or JSON Lines. The answer comes once they are durable.

    It lists the lines that were refused, and has the status 400 if all were.
    """
    pushed, receipt = site.decoder.decode(body)
    site.backend.push(pushed, wait=wait)
    if receipt.accepted:
        return _json(receipt)
    first = receipt.rejected[0]
    return _json({"error": f"line {first.line}: {first.reason}", **vars(receipt)}, 400)


@router.get("/v1/users/{id:text}", **_needs("read", dict[str, Any]))
def get_user(site: Here, id: str) -> Response:
    """All that is known of a user. Percent-encode the id."""
    if (user := describe_user(id, site.store)) is None:
        raise HTTPException(404, "no such user is known")
    return _json(user)


@router.get("/v1/users", **_needs("read", dict[str, Any]))
def find_user(site: Here, id: UserId) -> Response:
    """The same, for ids such as `..` that browsers and proxies rewrite in a path."""
    return get_user(site, id)


@router.delete("/v1/users/{id:text}", **_needs("admin", dict[str, str | bool]))
def erase_user(site: Here, id: str) -> Response:
    """Erase a user for good. The answer comes once the store holds nothing of them.

    `known` is false if the id was no user's. Whatever else named it is erased all the same.
    """
    if not (known := knows(site.store, id)):  # Their first event may still await a commit.
        site.backend.push(Pushed(time.time_ns() // 1000, {}), wait=True)
        known = knows(site.store, id)
    site.backend.erase(id)
    return _json({"erased": id, "known": known})


@router.delete("/v1/users", **_needs("admin", dict[str, str]))
def find_and_erase_user(site: Here, id: UserId) -> Response:
    """The same, with the id in the query."""
    return erase_user(site, id)


def _subscription(site: Here, name: str) -> Iterator[Subscription]:
    backend = site.backend
    if name not in backend.outputs:
        raise HTTPException(404, f"this server streams {', '.join(backend.outputs)}")
    if len(backend.broadcast.subscribers()) >= MOST_SUBSCRIBERS:
        raise HTTPException(429, f"there are already {MOST_SUBSCRIBERS} subscribers")
    with backend.subscribe(name) as subscription:
        yield subscription


class _EventStream(StreamingResponse):
    media_type = "text/event-stream"


@router.get("/v1/stream/{name}", response_class=_EventStream, **_needs("read"))
async def stream_records(
    subscription: Annotated[Subscription, Depends(_subscription)],
    limit: Annotated[int | None, Query(ge=1, description="End after this many records.")] = None,
    last_event_id: Annotated[str | None, Header(description="Sent on reconnecting.")] = None,
) -> Response:
    """An output's records from now on, as server-sent events. A `missed` event marks a gap."""
    events = server_sent_events(subscription, resumed=last_event_id is not None, limit=limit)
    return _EventStream(events, headers={"X-Accel-Buffering": "no"})


@router.get("/v1/status", **_needs("read", Status))
def get_status(site: Here) -> Response:
    """Lag, state, rejections, volumes and live accuracy, as `habitus status --json` gives them."""
    return _json(site.backend.status())


@router.get("/v1/history", **_needs("read", list[Sample]))
def get_history(site: Here) -> Response:
    """The input read and the lag, every two seconds of the last five minutes."""
    return _json(list(site.watch.samples))


@router.get("/v1/models", **_needs("read", list[dict[str, Any]]))
def list_models(site: Here) -> Response:
    """Every kept version of every task's model."""
    return _json(model_summaries(site.store))


@router.get("/v1/behaviors", **_needs("read", dict[str, list[str]]))
def list_behaviors(site: Here) -> Response:
    """What each number of a configured behaviour's daily vector is."""
    return _json(behavior_columns(stored_config(site.store)))


@router.get("/v1/risk/{task:text}", **_needs("read", list[dict[str, Any]]))
def list_at_risk(site: Here, task: str, limit: Limit = 100, format: Format = "json") -> Response:
    """The latest scores of the users most at risk in a task."""
    if task not in {model["task"] for model in model_summaries(site.store)}:
        raise HTTPException(404, "no task of this name has a model; make one with habitus train")
    rows = top_risk(site.store, task, limit)
    return lists.csv_response(rows, lists.RISK_COLUMNS, "risk") if format == "csv" else _json(rows)


@router.get("/v1/overdue", **_needs("read", list[dict[str, Any]]))
def list_overdue(site: Here, limit: Limit = 100, format: Format = "json") -> Response:
    """The users whose silence in a behaviour is longest, against their own rhythm."""
    with site.scanning:
        rows = overdue_rows(site.store, limit)
    if format == "csv":
        return lists.csv_response(rows, lists.OVERDUE_COLUMNS, "overdue")
    return _json(rows)


@router.get("/v1/network", **_needs("read", dict[str, Any]))
def get_network(site: Here) -> Response:
    """The main nodes of the behaviour network, with their communities. Empty until days close."""
    if "sequence" not in stored_config(site.store).engine.operators:
        return _json({})
    with site.scanning:
        return _json(network_view(site.store))


@router.get("/metrics", response_class=Response, **_needs("read"))
def get_metrics(site: Here) -> Response:
    """The status, in Prometheus's text format."""
    try:
        status = site.backend.status()
    except HabitusError:
        status = None
    subscribers = len(site.backend.broadcast.subscribers())
    own = [gauge("http_subscribers", "Open streams of server-sent events.", subscribers)]
    return Response(monitoring.metrics_text(status, own), media_type=monitoring.CONTENT_TYPE)


@router.get("/healthz", tags=["open"])
async def check_alive() -> dict[str, bool]:
    """Answers for as long as the server runs."""
    return {"alive": True}


@router.get("/readyz", tags=["open"])
async def check_ready(site: Here) -> dict[str, bool]:
    """503 while Kafka or the store is away, or a reader in this server is stuck."""
    if site.watch.problems:
        # Anyone may ask, and the problems can name servers.
        cause = "see /v1/status" if site.tokens else "; ".join(site.watch.problems)
        raise HTTPException(503, f"not ready: {cause}")
    return {"ready": True}
