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
        buses = [services.free_port() for _ in range(3)]
        self.servers = [
            self.enter_context(
                services.Redis(
                    folder / str(bus), settings=["cluster-enabled yes", f"cluster-port {bus}"]
                )
            )
            for bus in buses
        ]
        first, nodes = self.servers[0], [client(server) for server in self.servers]
        for node, low, high in zip(nodes, (0, 5461, 10922), (5460, 10921, 16383), strict=True):
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", low, high)
            node.execute_command("CLUSTER", "MEET", "127.0.0.1", first.port, buses[0])
        wait_for(lambda: all(n.cluster("info")["cluster_state"] == "ok" for n in nodes), "slots")
        self.url = f"redis+cluster://127.0.0.1:{first.port}"
