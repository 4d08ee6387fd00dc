"""Options that several commands take."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from habitus.api import existing_store, writer_config
from state.errors import SettingsError
from state.store import Store
from stream.config import Config

if TYPE_CHECKING:
    from stream.kafka.cluster import Cluster


def _without_login(address: str | None) -> str | None:
    if address and "@" in address:  # Messages quote the address.
        raise SettingsError("--kafka: expected host:port; the login belongs under [kafka]")
    return address


_DEFAULT_CONFIG = Path("habitus.toml")
_STATE = typer.Option(envvar="HABITUS_STATE", help="A folder, or a Redis URL.")
_KAFKA = typer.Option(
    envvar="HABITUS_KAFKA", callback=_without_login, help="A bootstrap host:port."
)

Events = Annotated[
    list[Path],
    typer.Argument(metavar="FILE...", help="Events: CSV, JSON, Parquet, workbooks or folders."),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option(envvar="HABITUS_CONFIG", help="Settings. Default: habitus.toml, or the state's."),
]
Friends = Annotated[
    Path | None, typer.Option(help="Declared friendships: user, friend and perhaps since.")
]
Profiles = Annotated[Path | None, typer.Option(help="user, perhaps as_of, then any attributes.")]
Outcomes = Annotated[Path | None, typer.Option(help="user, term, then a column for each task.")]
Context = Annotated[Path | None, typer.Option(help="day, then any attributes, such as weather.")]
State = Annotated[str, _STATE]
OptionalState = Annotated[str | None, _STATE]
Kafka = Annotated[str, _KAFKA]
OptionalKafka = Annotated[str | None, _KAFKA]
UserId = Annotated[str, typer.Argument(metavar="ID", help="The user's id.")]
Json = Annotated[bool, typer.Option("--json", help="Report as JSON.")]


def read_config(path: Path | None, writing_to: str | None = None) -> Config:
    """With no file, a command that is `writing_to` a state keeps that state's settings."""
    path = path or (_DEFAULT_CONFIG if _DEFAULT_CONFIG.exists() else None)
    return writer_config(path, writing_to)


def side_files(**paths: Path | None) -> dict[str, Path]:
    return {name: path for name, path in paths.items() if path}


@contextmanager
def deployment(
    state: str, kafka: str | None, config: Config
) -> Iterator[tuple[Store, "Cluster | None"]]:
    """Open state that is there already and, if it is named, Kafka."""
    with existing_store(state, config) as store:
        if kafka is None:
            yield store, None
            return
        from stream.kafka.cluster import Cluster  # Slow to import.

        with closing(Cluster(kafka, config)) as cluster:
            yield store, cluster
