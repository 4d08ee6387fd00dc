"""Who may do what: tokens, and the defences of a server that has none."""

import hashlib
import ipaddress
import re
from collections.abc import Mapping, Sequence
from typing import Literal, Self, get_args

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from state.errors import SettingsError

Right = Literal["push", "read", "admin"]

_TOKEN = re.compile(r"[!-~]{16,}")
_HOST = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Tokens:
    """The tokens of each right. An admin may also push and read. With no tokens, anyone may."""

    def __init__(self, **tokens: Sequence[str]) -> None:
        self._rights: dict[bytes, set[str]] = {}
        for right, listed in tokens.items():
            for token in listed:
                if not _TOKEN.fullmatch(token):
                    raise SettingsError(
                        f"{_variable(right)}: expected 16 or more ASCII characters with no spaces; "
                        "`openssl rand -hex 16` makes a token"
                    )
                self._rights.setdefault(_digest(token), set()).add(right)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        """Read `HABITUS_PUSH_TOKEN` and its like. Each may hold several, between commas."""
        texts = {right: environment.get(_variable(right), "") for right in get_args(Right)}
        return cls(
            **{r: [t.strip() for t in text.split(",") if t.strip()] for r, text in texts.items()}
        )

    def __bool__(self) -> bool:
        return bool(self._rights)

    def check_address(self, host: str) -> None:
        if not (self or is_loopback(host)):
            variables = ", ".join(map(_variable, get_args(Right)))
            raise SettingsError(
                f"--host: {host!r} is not loopback, so it needs tokens; set any of {variables}"
            )

    def require(self, right: Right, token: str | None) -> None:
        if not self:
            return
        # Comparing digests takes a time that says nothing of how much of a guess was right.
        rights = self._rights.get(_digest(token or ""))
        if rights is None:
            problem = "this token is not known" if token else "send `Authorization: Bearer TOKEN`"
            raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})
        if not rights & {right, "admin"}:
            raise HTTPException(403, f"this token lacks the {right} right")


class BrowserGuard:
    """Keeps other sites in a browser from reading, writing or framing the server.

    A browser never sends a token by itself, so where tokens are needed, `Host` and `Origin` may be
    whatever a proxy makes them.
    """

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        problem = None if self._tokens else _foreign(Headers(scope=scope), scope["path"])
        app = JSONResponse({"error": problem}, 403) if problem else self._app
        await app(scope, receive, send_guarded)


def is_loopback(host: str) -> bool:
    """Judge by the text alone: another name may resolve to loopback only for now."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _foreign(headers: Headers, path: str) -> str | None:
    """Say what shows that a request comes from another site, if anything does."""
    host = headers.get("host", "")
    named = _HOST.fullmatch(host)
    if not (named and is_loopback(named[1] or named[2])):
        return "without tokens, the Host header must name loopback"
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return "requests from other origins are refused"
    followed_link = path == "/" and headers.get("sec-fetch-dest") == "document"
    if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not followed_link:
        return "requests from other sites are refused"
    return None


def _variable(right: str) -> str:
    return f"HABITUS_{right.upper()}_TOKEN"


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
