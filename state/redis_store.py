"""The store on Redis: a hash for each bucket, and a script that commits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from state.errors import FencedError, SettingsError, StateError, UnavailableError
from state.store import Commit, Entries, Wanted

# KEYS holds a head key for each commit, then a key for each command. ARGV holds the number of
# commits, the parent and id of each, then for each command its commit's index, its name, its
# argument count and its arguments. The shebang (Redis 7) makes the server refuse the script
# before it starts if memory is full, so a commit is never written in part.
_COMMIT = """#!lua
local commits, due = tonumber(ARGV[1]), {}
for c = 1, commits do
    local head = redis.call('GET', KEYS[c]) or ''
    due[c] = head == ARGV[2 * c]
    if not due[c] and head ~= ARGV[2 * c + 1] then return c end
end
local at = 2 * commits + 2
for k = commits + 1, #KEYS do
    local last = at + 2 + tonumber(ARGV[at + 2])
    if due[tonumber(ARGV[at])] then
        redis.call(ARGV[at + 1], KEYS[k], unpack(ARGV, at + 3, last))
    end
    at = last + 1
end
for c = 1, commits do redis.call('SET', KEYS[c], ARGV[2 * c + 1]) end
return 0
"""
_ARGUMENTS_PER_COMMAND = 2000  # Lua's `unpack` gives up at 8,000 values.


class RedisStore:
    """A `Store` on a standalone Redis 7 or later. The keys of a scope share one hash tag."""

    def __init__(self, url: str, namespace: str) -> None:
        self._namespace = namespace
        try:
            self._client = redis.Redis.from_url(
                url, socket_connect_timeout=5, socket_timeout=30, retry=Retry(NoBackoff(), 0)
            )
        except ValueError as error:
            # The parser's message can quote a part of the password.
            raise SettingsError("state: expected a URL such as redis://host:6379/0") from error
        server = self._client.connection_pool.connection_kwargs
        # Messages name the server by this, and never by the URL, which may hold a password.
        self._address = server.get("path") or f"{server.get('host')}:{server.get('port', 6379)}"
        self._commit = self._client.register_script(_COMMIT)
        self._check_server()

    def read(self, scope: str, wanted: Wanted) -> tuple[str, dict[str, Entries]]:
        asked = {bucket: keys for bucket, keys in wanted.items() if keys is None or keys}
        with self._errors(), self._client.pipeline(transaction=True) as pipeline:
            pipeline.get(self._key(scope))
            for bucket, keys in asked.items():
                if keys is None:
                    pipeline.hgetall(self._key(scope, bucket))
                else:
                    pipeline.hmget(self._key(scope, bucket), list(keys))
            head, *replies = pipeline.execute()
        found: dict[str, Entries] = {bucket: {} for bucket in wanted}
        for (bucket, keys), reply in zip(asked.items(), replies, strict=True):
            pairs = reply.items() if keys is None else zip(keys, reply, strict=True)
            found[bucket] = {key: value for key, value in pairs if value is not None}
        return (head or b"").decode(), found

    def commit(self, *commits: Commit) -> None:
        keys = [self._key(commit.scope) for commit in commits]
        arguments: list[Any] = [len(commits), *chain(*((c.parent, c.id) for c in commits))]
        for index, commit in enumerate(commits, start=1):
            for command, bucket, values in _commands(commit):
                keys.append(self._key(commit.scope, bucket))
                arguments += [index, command, len(values), *values]
        with self._errors():
            refused = self._commit(keys, arguments)
        if refused:
            raise FencedError(f"another process has changed the {commits[refused - 1].scope} state")

    def close(self) -> None:
        self._client.close()

    def _key(self, scope: str, *bucket: str) -> str:
        return ":".join((f"{{{self._namespace}.{scope}}}", *bucket))

    def _check_server(self) -> None:
        with self._errors():
            info: Any = self._client.info()
        if int(str(info["redis_version"]).split(".")[0]) < 7:
            raise StateError(f"Redis at {self._address} is {info['redis_version']}; 7 is needed")
        if info.get("maxmemory") and info["maxmemory_policy"].startswith("allkeys"):
            raise StateError(
                f"Redis at {self._address} may evict state under maxmemory-policy "
                f"{info['maxmemory_policy']}; set it to noeviction"
            )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except redis.AuthenticationError as error:
            raise StateError(f"Redis at {self._address} refused the credentials") from error
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise UnavailableError(f"cannot reach Redis at {self._address}: {error}") from error
        except (redis.OutOfMemoryError, redis.ReadOnlyError) as error:
            raise UnavailableError(f"Redis at {self._address} takes no writes: {error}") from error
        except redis.RedisError as error:
            raise StateError(f"Redis at {self._address} failed: {error}") from error


def _commands(commit: Commit) -> Iterator[tuple[str, str, Sequence[bytes]]]:
    """Yield the command, the bucket and the arguments of each write."""
    changes = commit.changes
    for bucket in changes.drops:
        yield "UNLINK", bucket, ()
    puts = {bucket: list(chain(*entries.items())) for bucket, entries in changes.puts.items()}
    for command, buckets in (("HDEL", changes.deletes), ("HSET", puts)):
        for bucket, values in buckets.items():
            for start in range(0, len(values), _ARGUMENTS_PER_COMMAND):
                yield command, bucket, values[start : start + _ARGUMENTS_PER_COMMAND]
