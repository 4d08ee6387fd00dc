"""Real workers on real servers, and the clean run to compare them with."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from habitus import simulator
from state.connect import open_store
from state.errors import UnavailableError
from state.tables import Reach
from stream.config import load_config
from stream.engine.reader import Reader
from stream.engine.stored import stored_config, stored_position
from stream.kafka.cluster import Cluster, partitions_of
from tests.faults.results import DAY_LEVEL, Results, standing, stored_ledger

PATIENCE_S = 240
SESSION_S = 3
OUTPUTS = (*DAY_LEVEL, "next-action", "rejected")
ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[2]), "POLARS_MAX_THREADS": "1"}
_OUTAGE_AT_START = re.compile(r"\Aerror: .*cannot (reach|serve)|error: .*Unable to bootstrap")
FEEDING = threading.Lock()
"""Held while producing. A producer that is cut off half-way makes events late, as it should."""


def wait_for(condition, what):
    """Return the condition's value once it is true. An outage counts as not yet."""
    deadline_s = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline_s:
        with suppress(UnavailableError):
            if value := condition():
                return value
        time.sleep(0.15)
    raise AssertionError(f"waited {PATIENCE_S} s for {what}")


def habitus(folder, *arguments, module="habitus", env=None, check=True):
    done = subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=folder,
        env=os.environ | ENVIRONMENT | (env or {}),
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE_S,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


class Feed:
    """Events as JSON lines in time order, their settings, and the results of `habitus run`."""

    def __init__(self, folder, lines, settings):
        self.folder, self.lines, self.settings = folder, lines, settings
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "habitus.toml").write_text(settings)
        self.path = write_lines(folder / "events.jsonl", lines)
        self.users = sorted({key for line in lines[:200] if (key := user_of(line))})[:3]
        habitus(folder, "run", self.path, "--out", "out", "--state", "state")
        with closing(open_store(folder / "state", "habitus")) as store:
            self.clean = self.results(store, written(folder / "out"))

    @classmethod
    def simulated(cls, folder, students, days, seed=0):
        """A simulated campus, with a few events sent twice and a few that are broken."""
        campus = simulator.simulate(students, days, 1, seed)
        lines = []
        for number, line in enumerate(json_lines(campus.days())):
            lines += [line] * (2 if number % 97 == 96 else 1)
            if number % 499 == 498:
                lines.append(line[:-9])
        return cls(folder, lines, campus.config)

    def results(self, store, lines_of):
        config, users = stored_config(store), {}
        daily = Reader("daily", config, store, Reach())
        for user, code in zip(self.users, daily.world.users.find(self.users), strict=True):
            users[user] = json.loads(json.dumps(daily.describe(int(code)), default=str))
        return Results(daily.ledger, {name: standing(lines_of(name)) for name in OUTPUTS}, users)


def json_lines(frames):
    return [line for frame in frames for line in frame.write_ndjson().encode().splitlines()]


def write_lines(path, lines):
    path.write_bytes(b"".join(line + b"\n" for line in lines))
    return path


def written(folder):
    return lambda name: (folder / f"{name}.jsonl").read_bytes().splitlines()


def user_of(line):
    with suppress(ValueError, TypeError):
        return json.loads(line)["user"]


class Worker:
    def __init__(self, folder, arguments, env):
        self._log = folder / f"worker-{uuid.uuid4().hex[:6]}.log"
        self._command = [sys.executable, "-m", "tests.faults.traps", "worker", *arguments]
        self._where = {"cwd": folder, "env": os.environ | ENVIRONMENT | env}
        self._launch()

    def _launch(self):
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._where)

    def poll(self):
        """Return its exit code, if any. One that met an outage as it started is started again."""
        if self.process.poll() == 1 and _OUTAGE_AT_START.search(self.log):
            self._launch()
        return self.process.poll()

    def send_signal(self, how):
        self.process.send_signal(how)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def slots(self):
        """The slots of its last assignment, or None before the first."""
        _, found, rest = self.log.rpartition("Holding slots: ")
        return set(rest.partition("\n")[0].split(", ")) - {"none"} if found else None


class Deployment:
    """One namespace. As a context manager, it ends its workers, and shows their logs on failure.

    `state` is a Redis URL. `options` are top-level settings; `env` is for the commands alone.
    """

    def __init__(self, folder, kafka, state, settings="", *, partitions=1, env=None, **options):
        self.namespace = f"t{uuid.uuid4().hex[:10]}"
        self.folder, self.state = folder / self.namespace, state
        self.env = {"HABITUS_KAFKA": kafka.address, "HABITUS_STATE": state} | (env or {})
        quick = {"session_timeout": f"{SESSION_S}s", "idle_after": "2s"}
        options = {"namespace": self.namespace, **quick, **options}
        self.folder.mkdir(parents=True)
        top = "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items())
        (self.folder / "habitus.toml").write_text(top + settings)
        self.config = load_config(self.folder / "habitus.toml")
        self.workers, self._started, self.sent = [], [], 0

        self.store = open_store(state, self.namespace)
        with FEEDING:
            self.cluster = Cluster(kafka.address, self.config)
            self.admin = AdminClient(self.cluster.client_settings())
            self.topic = self.cluster.name("events")
            if partitions:  # Otherwise workers make the topic.
                self.create("events", partitions)

    def __enter__(self):
        return self

    def __exit__(self, failure, error=None, _=None):
        if error:
            print(f"{self.folder}: {error!r}")
        for worker in self._started:
            worker.process.kill()
            worker.process.wait()
            if failure:
                print(f"--- {self.folder}, worker {worker.process.pid}\n{worker.log[-3000:]}")
        self.store.close()
        self.cluster.close()

    def create(self, name, partitions=1, **config):
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        topic = NewTopic(self.cluster.name(name), partitions, config=config)
        self.admin.create_topics([topic])[topic.topic].result(PATIENCE_S)
        wait_for(lambda: topic.topic in self.admin.list_topics(timeout=PATIENCE_S).topics, name)

    def cli(self, *arguments, env=None, **options):
        return habitus(self.folder, *arguments, env=self.env | (env or {}), **options)

    def start(self, *arguments, env=None):
        worker = Worker(self.folder, arguments, self.env | (env or {}))
        self.workers.append(worker)
        self._started.append(worker)
        return worker

    def stop(self, worker, how=signal.SIGTERM):
        worker.send_signal(how)
        code = self.ended(worker)
        assert how != signal.SIGTERM or code == 0, f"SIGTERM gave {code}"

    def ended(self, worker):
        """Wait for a worker that is expected to end, and return its exit code."""
        self.workers.remove(worker)
        wait_for(lambda: worker.poll() is not None, "a worker to end")
        return worker.poll()

    def produce(self, values, *, key=user_of, partition=-1, burst=None, **settings):
        """Send all at once, or as a live source does: a small `burst` at a time."""
        failures = []
        with FEEDING:
            settings = self.cluster.client_settings(enable_idempotence=True, **settings)
            producer = Producer(settings | {"on_delivery": lambda error, _: failures.append(error)})
            for number, value in enumerate(values, start=1):
                producer.produce(self.topic, value, key(value), partition)
                if burst and number % burst == 0:
                    producer.flush(PATIENCE_S)
            assert not producer.flush(PATIENCE_S) and not any(failures), failures[:1]
        self.sent += len(values)

    def messages(self, name):
        """Return the values that a topic holds."""
        with FEEDING:
            partitions = partitions_of(self.cluster.topics([self.cluster.name(name)]))
            first = self.cluster.first_offsets(partitions)
            count = sum(self.cluster.end_offsets(partitions).values()) - sum(first.values())
            values, settings = [], {"group_id": "tests", "fetch_queue_backoff_ms": 10}
            if not count:
                return values
            with closing(Consumer(self.cluster.client_settings(**settings))) as consumer:
                consumer.assign([TopicPartition(*key, offset) for key, offset in first.items()])

                def drained():
                    values.extend(m.value() for m in consumer.consume(count, 0.05) if not m.error())
                    return len(values) >= count

                wait_for(drained, name)
        return values

    @contextmanager
    def transaction(self, *, abort=False):
        settings = {"transactional_id": self.namespace, "transaction_timeout_ms": 600_000}
        producer = Producer(self.cluster.client_settings(**settings))
        producer.init_transactions(PATIENCE_S)
        producer.begin_transaction()
        yield producer
        producer.flush()
        (producer.abort_transaction if abort else producer.commit_transaction)(PATIENCE_S)

    def features(self, user):
        return [r for r in standing(self.messages("features")).values() if r["user"] == user]

    def stored_bytes(self):
        buckets = self.store.buckets().items()
        found = [self.store.read(scope, dict.fromkeys(names))[1] for scope, names in buckets]
        entries = (e for scope in found for bucket in scope.values() for e in bucket.items())
        return b"".join(key + value for key, value in entries)

    def set_trap(self, action, step):
        (self.folder / f"{action}.{step}").touch()

    def wait(self, condition, what):
        """Wait, but fail at once if a worker has ended."""

        def checked():
            for worker in self.workers:
                assert worker.poll() is None, f"a worker ended with {worker.poll()} before {what}"
            return condition()

        return wait_for(checked, what)

    def logged(self, worker, text):
        self.wait(lambda: text in worker.log, f"{text!r} in a log")

    def ledger(self, reader="daily"):
        return stored_ledger(self.store, reader)

    def position(self, reader="daily"):
        return stored_position(self.store, reader)

    def owner(self, reader="daily"):
        """Return the running worker that last committed for a reader, if any."""
        owner = self.position(reader).owner or ""
        return next((w for w in self.workers if owner.endswith(f":{w.process.pid}")), None)

    def catch_up(self, open_hour=0):
        """Wait until every reader has committed all that was sent, and time has come so far."""

        def reached():
            ledgers = [self.ledger(name) for name in self.config.readers]
            return ledgers[-1].open_hour >= open_hour and all(x.read >= self.sent for x in ledgers)

        self.wait(reached, f"{self.sent} inputs")

    def await_no_lag(self):
        ends = self.cluster.end_offsets(partitions_of(self.cluster.topics([self.topic])))

        def routed():
            offsets = self.cluster.routed_offsets()
            return all(offsets.get(key, 0) >= end for key, end in ends.items())

        self.wait(routed, "the routers' lag to be zero")

    def await_witness(self):
        """Wait until Kafka has heard of a commit of the daily reader."""
        self.wait(lambda: any(o for o, _ in self.cluster.committed("readers.daily").values()), "it")

    def settle(self):
        """Wait until every worker is in the group, and each slot is run by its one holder."""

        def settled():
            if any(worker.slots is None for worker in self.workers):
                return False
            holders = {n: [w for w in self.workers if n in w.slots] for n in self.config.readers}
            return all(held == [self.owner(name)] for name, held in holders.items())

        self.wait(settled, "the group to settle")

    def results(self, feed):
        self.catch_up(feed.clean.ledger.open_hour)
        return wait_for(lambda: feed.results(self.store, self.messages), "the results")
