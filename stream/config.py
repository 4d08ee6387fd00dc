"""All settings: read from a TOML file or a dict, overridden by the environment, then checked."""

import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import polars as pl

from operators.base import Operator, ReaderName
from operators.days import SECOND_US, local_us
from operators.registry import ALWAYS, MODELS, load_operators
from operators.settings import Behavior, Duration, Section, Settings, Task, parse, parse_each
from state.errors import SettingsError
from stream.decode.options import Input

_SHARED_KEYS = set(Settings.__struct_fields__) - {"sections"}
_NO_SETTINGS = {
    *("config", "state", "kafka", "host", "port", "log_format"),
    *("push_token", "read_token", "admin_token", "test_data"),
}
"""The `HABITUS_*` variables that the command line, the server and the tests read themselves."""


class KafkaSecurity(Section, frozen=True):
    """How to connect to Kafka. A username turns SASL on."""

    tls: bool | None = None
    """By default, on with a file or a username, so that no password travels in the clear."""
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: str | None = None

    def __post_init__(self) -> None:
        if (self.username is None) != (self.password is None):
            raise ValueError("password: a username and a password go together")
        for key in ("ca_file", "cert_file", "key_file"):
            if (path := getattr(self, key)) and not Path(path).is_file():
                raise ValueError(f"{key}: there is no file {path}")

    def __repr__(self) -> str:
        return f"KafkaSecurity({self.protocol})"

    @property
    def protocol(self) -> str:
        wanted = self.username if self.tls is None else self.tls
        transport = "SSL" if wanted or self.ca_file or self.cert_file else "PLAINTEXT"
        return f"SASL_{transport}" if self.username else transport


class Engine(Section, frozen=True):
    """The top-level settings that operators do not see."""

    operators: tuple[str, ...] = tuple(MODELS)
    namespace: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}$")] = "habitus"
    live_readers: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1
    kafka: KafkaSecurity = KafkaSecurity()
    session_timeout: Duration = Duration("10s")
    idle_after: Duration = Duration("10s")
    on_gap: Literal["continue", "stop"] = "continue"
    input: Input = Input()

    def __post_init__(self) -> None:
        # A silent member must be dropped before Faust's time for a rebalance, a minute, is up.
        if not SECOND_US <= self.session_timeout.us <= 60 * SECOND_US:
            raise ValueError("session_timeout: expected 1s to 1m")


class Config:
    """Checked settings. Each operator checks its own section when it is made."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        self.table = {key: value for key, value in table.items() if key != "kafka"}
        """The settings as given, less those that hold secrets."""
        shared = {key: value for key, value in table.items() if key in _SHARED_KEYS}
        listed = parse(table.get("operators", tuple(MODELS)), tuple[str, ...], "operators")
        self._operators = load_operators(listed)
        named = {*MODELS, *(kind.name for kind in self._operators if kind not in ALWAYS)}
        sections = {key: value for key, value in table.items() if key in named}
        rest = {key: value for key, value in table.items() if key not in shared | sections}
        self.engine = parse(rest, Engine)
        if self.engine.input.from_apps:  # Two people who open one page have not met.
            sections.setdefault("friendship", {"types": []})
        self.settings = msgspec.structs.replace(
            parse(shared | {"behaviors": {}, "tasks": {}}, Settings),
            behaviors=parse_each(table.get("behaviors", {}), Behavior, "behaviors"),
            tasks=parse_each(table.get("tasks", {}), Task, "tasks"),
            sections=sections,
        )
        _check_timezone(self.settings.timezone)

    @property
    def readers(self) -> list[str]:
        """Name the readers, and so their scopes in the store: the live ones, then the daily one."""
        return ["live", *(f"live-{n}" for n in range(1, self.engine.live_readers)), "daily"]

    def operators(self, reader: ReaderName) -> list[type[Operator]]:
        """List the operators of a reader, in the order in which they run."""
        return [kind for kind in self._operators if kind.reader == reader]

    @property
    def outputs(self) -> tuple[str, ...]:
        """Name every output, also those of the built-in operators that are off."""
        built_in = (name for model in MODELS.values() for kind in model for name in kind.emits)
        return (*built_in, *self.own_outputs, "scores", "rejected")

    @property
    def own_outputs(self) -> list[str]:
        """Name the outputs of the user's own operators."""
        built_in = {kind for model in MODELS.values() for kind in model}
        return [name for kind in self._operators if kind not in built_in for name in kind.emits]


def load_config(source: str | Path | Mapping[str, Any] | None) -> Config:
    """Read settings from a file or a table, and lay the `HABITUS_*` variables over them."""
    table = _read_toml(Path(source)) if isinstance(source, str | Path) else dict(source or {})
    return Config(_with_environment(deepcopy(table), os.environ))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from error
    _find_cards_in(path.absolute().parent, table)
    return table


def _find_cards_in(folder: Path, table: dict[str, Any]) -> None:
    """Take the paths of card tables as relative to `folder`."""
    with suppress(TypeError, AttributeError):  # `Config` names what has the wrong shape.
        layout = table.get("input", {})
        for source in (layout, *layout.get("sources", ())):
            if "file" in (cards := source.get("cards", {})):
                cards["file"] = str(folder / cards["file"])


def _with_environment(table: dict[str, Any], environment: Mapping[str, str]) -> dict[str, Any]:
    """`HABITUS_TIMEZONE` sets `timezone`, and `HABITUS_FRIENDSHIP_WINDOW` `friendship.window`."""
    for variable, text in _own_variables(environment).items():
        key = variable.removeprefix("HABITUS_").lower()
        section, _, inner = key.partition("_")
        if key in _NO_SETTINGS:
            continue
        if key in _SHARED_KEYS or key in Engine.__struct_fields__:
            table[key] = _variable_value(variable, text)
        elif section not in (*MODELS, "input", "kafka"):
            known = (*_NO_SETTINGS, *_SHARED_KEYS, *Engine.__struct_fields__)
            hints = (f"; did you mean HABITUS_{k.upper()}?" for k in get_close_matches(key, known))
            raise SettingsError(f"{variable}: no such variable{next(hints, '')}")
        elif isinstance(table.setdefault(section, {}), dict):
            table[section][inner] = text if section == "kafka" else _variable_value(variable, text)
    return table


def _own_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Leave out those that Kubernetes sets for a service with a name such as `habitus-server`."""
    services = [n.removesuffix("SERVICE_HOST") for n in environment if n.endswith("_SERVICE_HOST")]
    links = tuple(service + kind for service in services for kind in ("SERVICE_", "PORT"))
    return {
        name: text
        for name, text in environment.items()
        if name.startswith("HABITUS_") and not name.startswith(links)
    }


def _variable_value(variable: str, text: str) -> Any:
    if not text.startswith(("[", "{")):
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError as error:
        raise SettingsError(f"{variable}: not a TOML list or table: {error}") from error


def _check_timezone(timezone: str) -> None:
    try:
        local_us(np.zeros(1, np.int64), timezone or "?")
    except pl.exceptions.PolarsError:
        raise SettingsError(
            f"timezone: expected a zone such as Europe/Paris, got {timezone!r}"
        ) from None
