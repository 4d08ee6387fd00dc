"""`habitus serve`."""

import logging
import os
from typing import TYPE_CHECKING, Annotated

import typer

from habitus.cli import options

if TYPE_CHECKING:
    from habitus.server import Server

log = logging.getLogger(__name__)

Port = Annotated[
    int, typer.Option(envvar="HABITUS_PORT", min=0, max=65535, help="The server's. 0 is any.")
]


def serve(
    state: options.State,
    kafka: options.OptionalKafka = None,
    host: Annotated[
        str, typer.Option(envvar="HABITUS_HOST", help="Any address but loopback needs tokens.")
    ] = "127.0.0.1",
    port: Port = 8700,
    topic: Annotated[str | None, typer.Option(help="Produce pushed events to this topic.")] = None,
    config: options.ConfigFile = None,
) -> None:
    """Serve the HTTP API, the dashboard and /metrics. Without Kafka, run the engine too.

    Tokens come from HABITUS_PUSH_TOKEN, HABITUS_READ_TOKEN and HABITUS_ADMIN_TOKEN.
    """
    from habitus.server import Tokens, serving

    settings = options.read_config(config, writing_to=state)
    tokens = Tokens.from_environment(os.environ)
    with serving(
        settings, state, kafka=kafka, topic=topic, host=host, port=port, tokens=tokens
    ) as server:
        announce(server)
        server.wait()


def announce(server: "Server") -> None:
    server.stop_on_signals()
    log.info("Serving at %s", server.url)
