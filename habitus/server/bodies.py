"""From the body of a push to checked rows, and the answer to it."""

import codecs
import time
from dataclasses import dataclass

import numpy as np
import polars as pl
from starlette.exceptions import HTTPException
from starlette.requests import Request

from stream.config import Config
from stream.decode.checks import Frames
from stream.decode.decoder import events_decoder
from stream.decode.json import JsonParser
from stream.embedded.journal import ORIGIN

LARGEST_BODY_BYTES = 4 << 20
MOST_RECORDS = 50_000
# A page of another site cannot send any of these without asking first, and is never allowed to.
MEDIA_TYPES = ("application/json", "application/x-ndjson", "application/jsonl")
_ALIASES = ("application/ndjson", "application/jsonlines", "application/x-jsonlines")


@dataclass(frozen=True)
class Pushed:
    arrival_us: int
    frames: Frames


@dataclass(frozen=True)
class Refusal:
    line: int
    """The line of the body, or the place in its list, counted from 1."""
    reason: str


@dataclass(frozen=True)
class Receipt:
    accepted: int
    """How many events are now durable. The engine may yet find some duplicate or too late."""
    rejected: list[Refusal]


class BodyDecoder:
    """Reads a body as a router would read it from `topic`."""

    def __init__(self, config: Config, topic: str) -> None:
        self._decoder = events_decoder(config, topic)
        self._parser = JsonParser(self._decoder.fields)

    def decode(self, body: bytes) -> tuple[Pushed, Receipt]:
        now_us = time.time_ns() // 1000
        parsed = self._parser.messages([body], pl.Series([ORIGIN]), np.array([now_us]))
        if (count := len(parsed.places)) > MOST_RECORDS:
            raise HTTPException(
                413, f"the body has {count:,} records; send at most {MOST_RECORDS:,}"
            )
        frames = self._decoder.check(parsed, now_us)
        refused = frames["rejected"].select("line", "reason").rows() if "rejected" in frames else []
        receipt = Receipt(
            sum(map(len, frames.values())) - len(refused),
            [Refusal(line or 1, reason) for line, reason in refused],
        )
        return Pushed(now_us, frames), receipt


async def read_body(request: Request) -> bytes:
    """Return the body, or refuse it before more than the limit is in memory."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in MEDIA_TYPES + _ALIASES and not media_type.endswith("+json"):
        raise HTTPException(415, f"set Content-Type to {' or '.join(MEDIA_TYPES)}")
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "send the body with no Content-Encoding")
    too_large = HTTPException(413, f"the body is over {LARGEST_BODY_BYTES:,} bytes; split it")
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY_BYTES:
            raise too_large
    if not body or body.isspace():
        raise HTTPException(400, "the body is empty; send an event, a list of them or JSON Lines")
    return bytes(body).removeprefix(codecs.BOM_UTF8)
