"""The store on Redis: a hash for each bucket, and a script that commits."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import redis

from state.errors import FencedError, SettingsError, StateError, UnavailableError
from state.redis_clients import RedisUrl
from state.store import Commit, Entries, Wanted

log = logging.getLogger(__name__)

# KEYS holds a head key for each commit, then a key for each step, then the staged hashes. ARGV
# holds the number of commits, the parent and id of each, then for each step its commit's index,
# its command, its argument count and its arguments. MERGE and SWAP take the index of a staged hash
# and its length. The shebang (Redis 7) makes the server refuse the script before it starts if
# memory is full, and all is checked before the first write, so no commit is written in part.
_COMMIT = """#!lua
local commits, due, steps = tonumber(ARGV[1]), {}, {}
for c = 1, commits do
    local head = redis.call('GET', KEYS[c]) or ''
    due[c] = head == ARGV[2 * c]
    if not due[c] and head ~= ARGV[2 * c + 1] then return c end
end
local at, k = 2 * commits + 2, commits + 1
while at <= #ARGV do
    local step = {key = KEYS[k], command = ARGV[at + 1], first = at + 3}
    step.last = at + 2 + tonumber(ARGV[at + 2])
    if due[tonumber(ARGV[at])] then
        if step.command == 'MERGE' or step.command == 'SWAP' then
            step.staged = KEYS[#KEYS - tonumber(ARGV[step.first])]
            if redis.call('HLEN', step.staged) ~= tonumber(ARGV[step.last]) then return -1 end
        end
        steps[#steps + 1] = step
    end
    at, k = step.last + 1, k + 1
end
for _, step in ipairs(steps) do
    if not step.staged then
        redis.call(step.command, step.key, unpack(ARGV, step.first, step.last))
    elseif step.command == 'SWAP' then
        redis.call('UNLINK', step.key)
        redis.call('RENAME', step.staged, step.key)
        redis.call('PERSIST', step.key)
    else
        for _, field in ipairs(redis.call('HKEYS', step.staged)) do
            redis.call('HSET', step.key, field, redis.call('HGET', step.staged, field))
            redis.call('HDEL', step.staged, field)
        end
    end
end
for c = 1, commits do redis.call('SET', KEYS[c], ARGV[2 * c + 1]) end
return 0
"""
# Copies the next part of one hash into another, where that has no such field. Returns the cursor,
# and how many it copied.
_FILL = """#!lua
local cursor, entries = unpack(redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 1000))
local copied = 0
for at = 1, #entries, 2 do
    copied = copied + redis.call('HSETNX', KEYS[2], entries[at], entries[at + 1])
end
return {cursor, copied}
"""
_ARGUMENTS_PER_COMMAND = 2000  # Lua's `unpack` gives up at 8,000 values.
STAGE_FROM_BYTES = 16 << 20
"""Larger commits are uploaded first, as Redis takes no request past 1 GB and copies each twice."""
SWAP_FROM_BYTES = 64 << 20
"""Nobody is served while the script merges. For more than this, a whole new hash is prepared."""
_ENTRY_BYTES = 1024  # An entry takes about as long as this many bytes more.
_STAGED_FOR_S = 600

_UNREACHABLE = (
    redis.exceptions.ConnectionError,
    redis.exceptions.TimeoutError,
    redis.exceptions.RedisClusterException,
    redis.exceptions.ClusterError,
)

_Step = tuple[str, str, Sequence[bytes | int]]
"""A command, its key and its arguments."""


class RedisStore:
    """A `Store` on Redis 7 or later. The keys of a scope share one hash tag."""

    def __init__(self, url: str, namespace: str) -> None:
        self._namespace = namespace
        self._url = RedisUrl(url)
        try:
            with self._errors():
                self._client = self._url.connect()
                self._commit = self._client.register_script(_COMMIT)
                self._fill = self._client.register_script(_FILL)
            self._warning = self._check_servers()
        except TypeError as error:  # The URL's options become keywords of a connection.
            raise SettingsError(f"state: the URL has a wrong option: {error}") from error

    def read(self, scope: str, wanted: Wanted) -> tuple[str, dict[str, Entries]]:
        asked = {bucket: keys for bucket, keys in wanted.items() if keys is None or keys}
        with self._errors():
            try:
                head, *replies = self._read(scope, asked, transaction=True)
            except redis.exceptions.OutOfMemoryError:  # A full server refuses even to queue reads.
                head, *replies = self._read(scope, asked, transaction=False)
        found: dict[str, Entries] = {bucket: {} for bucket in wanted}
        for (bucket, keys), reply in zip(asked.items(), replies, strict=True):
            pairs = reply.items() if keys is None else zip(keys, reply, strict=True)
            found[bucket] = {key: value for key, value in pairs if value is not None}
        return (head or b"").decode(), found

    def commit(self, *commits: Commit) -> None:
        if self._warning:  # Only writers need to hear it, and only once.
            log.warning("%s", self._warning)
            self._warning = None
        for together in [(c,) for c in commits] if self._url.is_cluster else [commits]:
            with self._errors():
                self._commit_together(together)

    def buckets(self) -> dict[str, list[str]]:
        listed: dict[str, list[str]] = {}
        prefix = f"{{{self._namespace}."
        with self._errors():
            for key in set(self._client.scan_iter(f"{prefix}*", count=1000)):
                scope, _, rest = key.decode().removeprefix(prefix).partition("}")
                listed.setdefault(scope, []).extend([rest[1:]] if rest.startswith(":") else [])
        return listed

    def size_bytes(self) -> int:
        """Return the memory that the servers use, for every namespace."""
        return sum(info["used_memory"] for info in self._infos())

    def close(self) -> None:
        self._client.close()

    def _read(self, scope: str, asked: Wanted, *, transaction: bool) -> list[Any]:
        """Return the head and a reply for each bucket, with no commit between them."""
        while True:
            with self._client.pipeline(transaction=transaction) as pipeline:
                pipeline.get(self._key(scope))
                for bucket, keys in asked.items():
                    if keys is None:
                        pipeline.hgetall(self._key(scope, bucket))
                    else:
                        pipeline.hmget(self._key(scope, bucket), list(keys))
                before, *replies, after = pipeline.get(self._key(scope)).execute()
            if before == after:
                return [before, *replies]

    def _commit_together(self, commits: Sequence[Commit]) -> None:
        keys = [self._key(commit.scope) for commit in commits]
        arguments: list[Any] = [len(commits), *chain(*((c.parent, c.id) for c in commits))]
        staged: list[str] = []
        for index, commit in enumerate(commits, start=1):
            for command, key, values in self._steps(commit, staged):
                keys.append(key)
                arguments += [index, command, len(values), *values]
        refused = self._commit([*keys, *reversed(staged)], arguments)
        for key in staged:  # Left over if the commit was refused, or had been made before.
            self._client.unlink(key)
        if refused < 0:
            raise UnavailableError(f"Redis at {self._url.address} lost an upload")
        if refused:
            raise FencedError(commits[refused - 1].scope)

    def _steps(self, commit: Commit, staged: list[str]) -> Iterator[_Step]:
        """Yield a commit's writes. A large one's puts are uploaded, and added to `staged`."""
        scope, changes = commit.scope, commit.changes
        for bucket in changes.drops:
            yield "UNLINK", self._key(scope, bucket), ()
        sizes = {
            bucket: sum(map(len, entries.values())) + _ENTRY_BYTES * len(entries)
            for bucket, entries in changes.puts.items()
        }
        staging = sum(sizes.values()) >= STAGE_FROM_BYTES
        for bucket, entries in changes.puts.items():
            key, parts = self._key(scope, bucket), _parts(list(chain(*entries.items())))
            if not staging:
                yield from (("HSET", key, part) for part in parts)
            elif entries:
                upload, length = f"{self._key(scope)}~{commit.id}:{bucket}", len(entries)
                for part in parts:
                    with self._client.pipeline(transaction=True) as pipeline:
                        pipeline.hset(upload, items=part).expire(upload, _STAGED_FOR_S).execute()
                swapping = bucket in changes.drops or sizes[bucket] >= SWAP_FROM_BYTES
                if swapping and bucket not in changes.drops:
                    length += self._copy_missing(key, upload)
                yield "SWAP" if swapping else "MERGE", key, (len(staged), length)
                staged.append(upload)
        for bucket, keys in changes.deletes.items():
            gone = [key for key in keys if key not in changes.puts.get(bucket, ())]
            yield from (("HDEL", self._key(scope, bucket), part) for part in _parts(gone))

    def _copy_missing(self, source: str, target: str) -> int:
        """Return how many entries were copied. If `source` changes meanwhile, so does the head."""
        cursor, total = b"0", 0
        while True:
            cursor, copied = self._fill([source, target], [cursor])
            total += int(copied)
            if cursor == b"0":
                return total

    def _key(self, scope: str, *bucket: str) -> str:
        return ":".join((f"{{{self._namespace}.{scope}}}", *bucket))

    def _infos(self) -> list[dict[str, Any]]:
        with self._errors():
            if self._url.is_cluster:
                return [self._client.info(target_nodes=n) for n in self._client.get_primaries()]
            return [self._client.info()]

    def _check_servers(self) -> str | None:
        """Refuse servers that cannot keep the state. Return a warning if a restart would harm."""
        server, infos = f"Redis at {self._url.address}", self._infos()
        for info in infos:
            if "sentinel_masters" in info:
                raise StateError(f"{server} is a Sentinel; begin the URL with redis+sentinel")
            if int(str(info["redis_version"]).split(".")[0]) < 7:
                raise StateError(f"{server} is version {info['redis_version']}; 7 is needed")
            if info["cluster_enabled"] and not self._url.is_cluster:
                raise StateError(f"{server} is part of a cluster; begin the URL with redis+cluster")
            if info["maxmemory_policy"].startswith("allkeys"):
                raise StateError(
                    f"{server} may evict state under maxmemory-policy {info['maxmemory_policy']}; "
                    "set it to noeviction"
                )
        if any(info.get("aof_enabled") == 0 for info in infos):
            return f"{server} loses commits when it restarts; set appendonly yes"
        return None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        server, errors = f"Redis at {self._url.address}", redis.exceptions
        try:
            yield
        except redis.sentinel.MasterNotFoundError as error:
            cause = str(error).partition(" : ")[0]  # The rest spells out its clients' settings.
            raise UnavailableError(
                f"cannot reach {server}: {cause}; if that lasts, check the service's name, "
                "the TLS certificate and sentinel_password"
            ) from None
        except _UNREACHABLE as error:
            if any(isinstance(e, errors.AuthenticationError) for e in (error, error.__cause__)):
                raise StateError(f"{server} refused the credentials") from error
            raise UnavailableError(f"cannot reach {server}: {_cause(error)}") from None
        except errors.AskError:  # Its message is a slot and an address.
            raise UnavailableError(f"{server} is moving the state to another node") from None
        except (errors.NoPermissionError, errors.DataError) as error:
            raise StateError(f"{server} refused: {_cause(error)}") from None
        except errors.RedisError as error:  # Full, read-only, busy, or short of replicas or disk.
            if isinstance(error, errors.ReadOnlyError) and not self._url.is_cluster:
                # After a failover, only a new connection to the name reaches the primary.
                self._client.connection_pool.disconnect(inuse_connections=False)
            raise UnavailableError(f"{server} cannot serve for now: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    """Leave out the command that a pipeline's error quotes, since it can hold users' ids."""
    return str(error).rpartition("of pipeline caused error: ")[2]


def _parts(values: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    for start in range(0, len(values), _ARGUMENTS_PER_COMMAND):
        yield values[start : start + _ARGUMENTS_PER_COMMAND]
