"""Starting and stopping a server."""

import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from habitus.server.access import Tokens
from habitus.server.app import make_app
from habitus.server.backends import Backend, Embedded, OnKafka
from habitus.server.bodies import BodyDecoder
from habitus.server.routes import Site
from habitus.server.watch import Watch
from state.connect import open_store
from state.errors import HabitusError, SettingsError
from state.store import Store
from stream.broadcast import Broadcast
from stream.config import Config
from stream.embedded import Engine
from stream.kafka.cluster import Cluster

_GRACE_S = 5
_CHECK_EVERY_S = 0.2


@dataclass(frozen=True)
class Server:
    url: str
    site: Site
    stop: threading.Event = field(default_factory=threading.Event)

    def stop_on_signals(self) -> None:
        """Let SIGINT and SIGTERM set `stop`. A second one ends the process, which loses nothing."""

        def on_signal(number: int, _: object) -> None:
            signal.signal(number, signal.SIG_DFL)
            self.stop.set()

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)

    def wait(self) -> None:
        """Return once `stop` is set, or raise why the server cannot go on."""
        while not self.stop.is_set():  # A signal handler may not set an event that is waited for.
            self.site.backend.check()
            time.sleep(_CHECK_EVERY_S)


@contextmanager
def serving(
    config: Config,
    state: str | Path,
    *,
    kafka: str | None = None,
    topic: str | None = None,
    host: str = "127.0.0.1",
    port: int = 8700,
    tokens: Tokens = Tokens(),  # noqa: B008
) -> Iterator[Server]:
    """Answer requests in other threads. Port 0 is any free one.

    On leaving, requests under way are finished, and then the engine, if it runs here.
    """
    tokens.check_address(host)
    if topic and not kafka:
        raise SettingsError("--topic: this needs --kafka")
    with ExitStack() as stack:

        def connect() -> Store:
            return stack.enter_context(closing(open_store(state, config.engine.namespace)))

        listener = stack.enter_context(listen(host, port))
        store = connect()
        backend: Backend
        if kafka:
            cluster = stack.enter_context(closing(Cluster(kafka, config)))
            backend = stack.enter_context(closing(OnKafka(cluster, store, topic)))
        else:
            # With a connection of its own, the engine and lookups never queue for each other.
            broadcast = Broadcast()
            engine = stack.enter_context(Engine.running(config, connect(), broadcast))
            backend = Embedded(config, store, engine, broadcast)
        site = Site(backend, store, tokens, BodyDecoder(config, backend.topic), Watch(backend))
        stack.enter_context(_answering(site, listener))
        address = f"[{host}]" if ":" in host else host
        yield Server(f"http://{address}:{listener.getsockname()[1]}", site)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise HabitusError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def http_server(app: ASGIApp) -> uvicorn.Server:
    """Workers answer their probes with this and `listen` too."""
    settings = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_S,
    )
    return uvicorn.Server(settings)


@contextmanager
def _answering(site: Site, listener: socket.socket) -> Iterator[None]:
    server = http_server(make_app(site))
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    site.watch.start()
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        site.watch.stop.set()
        site.backend.broadcast.end()
        thread.join()
        site.watch.join()
