"""From a URL to a client: standalone, Sentinel or Cluster, with or without TLS."""

import re
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import Sentinel

from state.errors import SettingsError

_URL = re.compile(
    r"(?P<scheme>rediss?|unix)(?:\+(?P<kind>sentinel|cluster))?://(?P<login>[^/?#]*@)?"
    r"(?P<servers>[^/?#]*)(?P<path>[^?#@]*)(?P<query>\?.*)?"
)
_OPTIONS: dict[str, Any] = {"socket_connect_timeout": 5, "socket_timeout": 30}


class RedisUrl:
    """Messages name the server by `address`, and never by the URL, which may hold a password."""

    def __init__(self, url: str) -> None:
        parts = _URL.fullmatch(url)
        if parts is None:
            raise _bad_url()
        self._parts = parts.groupdict("")
        self.address = parts["servers"] or parts["path"]
        self.is_cluster = parts["kind"] == "cluster"

    def connect(self) -> Any:
        """Make a client that does not retry: its callers know when that is safe."""
        parts, retry = self._parts, Retry(NoBackoff(), 0)
        path, service = parts["path"], ""
        if parts["kind"] == "sentinel":  # Its path is /service/db.
            service, _, database = path.strip("/").partition("/")
            path = f"/{database}"
        # redis-py would take any other path for database 0, which is the only one of a cluster.
        if parts["scheme"] != "unix" and not re.fullmatch(
            r"/?0?" if self.is_cluster else r"/?\d*/?", path
        ):
            raise _bad_url()
        try:
            urls = [
                f"{parts['scheme']}://{parts['login']}{server}{path}{parts['query']}"
                for server in parts["servers"].split(",")
            ]
            servers = [redis.connection.parse_url(url) for url in urls]  # type: ignore[no-untyped-call]
            if not parts["kind"]:
                (url,) = urls
                return redis.Redis.from_url(url, retry=retry, **_OPTIONS)
            nodes = [(server.pop("host"), server.pop("port")) for server in servers]
        except (ValueError, KeyError):  # Their messages can quote a part of the password.
            raise _bad_url() from None

        options = _OPTIONS | servers[0] | {"retry": retry}
        if options.pop("connection_class", None):
            options["ssl"] = True
        if self.is_cluster:
            options.pop("db", None)
            startup = [redis.cluster.ClusterNode(*node) for node in nodes]  # type: ignore[no-untyped-call]
            return redis.RedisCluster(startup_nodes=startup, **options)
        login = {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
        asking = options | login | {"db": 0}
        return Sentinel(nodes, sentinel_kwargs=asking, **options).master_for(service)


def _bad_url() -> SettingsError:
    return SettingsError(
        "state: expected a folder, or a URL such as redis://host:6379/0, "
        "redis+sentinel://host:26379,host:26379/service or redis+cluster://host:6379; "
        "percent-encode a password"
    )
