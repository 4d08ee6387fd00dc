"""Redis as it is deployed and as it fails: behind a bad link, under Sentinel, and as a cluster."""

import signal
import socket
import threading
from contextlib import ExitStack, suppress

import redis

from tests.faults.deployment import wait_for
from tools import services


def client(server, **options):
    return redis.Redis("127.0.0.1", server.port, decode_responses=True, **options)


class BadLink(ExitStack):
    """A server behind a relay that can hang up in place of passing on a commit's reply."""

    def __init__(self, folder):
        super().__init__()
        self.server = self.enter_context(services.Redis(folder))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.callback(self._listener.close)
        self.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self.dropping = threading.Event()
        """Set it to drop one reply. It is cleared when that has happened."""
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(near,), daemon=True).start()

    def _relay(self, near):
        with near, suppress(OSError), socket.create_connection(self._address) as far:
            threading.Thread(target=self._pump, args=(near, far), daemon=True).start()
            self._pump(far, near)

    def _pump(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if data == b":0\r\n" and self.dropping.is_set():  # A commit has been applied.
                    self.dropping.clear()
                    break
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    @property
    def _address(self):
        return "127.0.0.1", self.server.port


class Replicated(ExitStack):
    """A primary, a replica and a Sentinel."""

    def __init__(self, folder):
        super().__init__()
        quick = ["repl-diskless-sync-delay 0"]
        self._servers = [services.Redis(folder / name, settings=quick) for name in "ab"]
        first, second = self._servers
        second.settings = [*quick, f"replicaof 127.0.0.1 {first.port}"]
        for server in self._servers:
            self.enter_context(server)
        wait_for(lambda: client(first).info()["connected_slaves"], "the replica")
        watching = [
            f"sentinel monitor habitus 127.0.0.1 {first.port} 1",
            "sentinel down-after-milliseconds habitus 2000",
            "sentinel failover-timeout habitus 5000",
        ]
        sentinel = self.enter_context(services.Sentinel(folder / "sentinel", settings=watching))
        self._sentinel = client(sentinel)
        self.url = f"redis+sentinel://127.0.0.1:{sentinel.port}/habitus/0"

    def fail_over(self, meanwhile):
        """Cut the replica off, call `meanwhile`, then kill the primary: those writes are lost."""
        primary, replica = wait_for(self._in_step, "the replica to be in step")
        replica.send(signal.SIGSTOP)
        client(primary).client_kill_filter(_type="replica")
        meanwhile()
        primary.stop(signal.SIGKILL)
        replica.send(signal.SIGCONT)
        wait_for(lambda: self._primary() is replica, "the failover")
        primary.settings = ["repl-diskless-sync-delay 0", f"replicaof 127.0.0.1 {replica.port}"]
        primary.start()

    def _primary(self):
        address = self._sentinel.info()["master0"]["address"]
        return next(server for server in self._servers if address.endswith(f":{server.port}"))

    def _in_step(self):
        primary = self._primary()
        (replica,) = (server for server in self._servers if server is not primary)
        with suppress(redis.BusyLoadingError):
            known = self._sentinel.info()["master0"]
            linked = client(replica).info().get("master_link_status") == "up"
            return linked and known["status"] == "ok" and known["slaves"] and (primary, replica)


class Sharded(ExitStack):
    """A cluster of three primaries."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._bus, self.servers = folder, services.free_port(), []
        for low, high in [(0, 5460), (5461, 10921), (10922, 16383)]:
            client(self._add_server()).execute_command("CLUSTER", "ADDSLOTSRANGE", low, high)
        self._await_agreement()
        self.url = f"redis+cluster://127.0.0.1:{self.servers[0].port}"

    def fail_over(self):
        """Give the primary with the most keys a replica, kill it, and promote the replica."""
        primary = max(self.servers, key=lambda server: client(server).dbsize())
        replica = client(self._add_server())
        self._await_agreement()
        replica.execute_command("CLUSTER", "REPLICATE", client(primary).cluster("myid"))
        wait_for(lambda: replica.info("replication")["master_link_status"] == "up", "the replica")
        primary.stop(signal.SIGKILL)
        self.servers.remove(primary)
        replica.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")

    def _add_server(self):
        bus = services.free_port() if self.servers else self._bus
        settings = ["cluster-enabled yes", f"cluster-port {bus}", "repl-diskless-sync-delay 0"]
        server = self.enter_context(services.Redis(self._folder / str(bus), settings=settings))
        self.servers.append(server)
        first = self.servers[0]
        client(server).execute_command("CLUSTER", "MEET", "127.0.0.1", first.port, self._bus)
        return server

    def _await_agreement(self):
        def agreed():
            return all(client(s).cluster("info")["cluster_state"] == "ok" for s in self.servers)

        wait_for(agreed, "every slot to have a server")
