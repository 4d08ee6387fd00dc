import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from threading import Thread

import httpx
import polars as pl
import pytest

import habitus
from state.connect import open_store
from state.errors import FencedError, StateError, UnavailableError
from stream import erasure
from stream.config import Config
from stream.embedded import engine
from stream.embedded.journal import StoredJournal, end_of
from stream.engine.reader import Reader
from stream.journal import Record
from stream.scoring.latest import keep_scores
from stream.status import read_status
from tests.server.pushing import JSON_LINES, START_S, events, push, status, until, user_path

SECRET = "secret-person-0451"


@contextmanager
def server_process(state):
    command = [sys.executable, "-m", "habitus", "serve", "--state", state, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if "Serving at" in line).split()[-1]
            with httpx.Client(base_url=url, timeout=120) as client:
                yield process, client
        finally:
            process.kill()


def test_every_acknowledged_event_survives_kill_9(tmp_path):
    acknowledged = []

    def produce(client):
        with suppress(httpx.TransportError):
            for number in range(100_000):
                # With no ids, an event applied twice would show.
                rows = [{"user": f"u{number}", "ts": START_S + number, "type": "gate"}] * 10
                push(client, rows, wait=False)
                acknowledged.append(number)

    with server_process(tmp_path) as (process, client):
        producer = Thread(target=produce, args=(client,))
        producer.start()
        stored = until(lambda: status(client)["input"]["applied"])
        until(lambda: 10 * len(acknowledged) > stored + 100)
        process.kill()
        producer.join()
    with pytest.raises(StateError, match="this state"):
        habitus.run(pl.DataFrame(events(["ann"])), state=tmp_path)

    with server_process(tmp_path) as (process, client):
        # The request that was cut off may have been stored.
        assert status(client)["input"]["applied"] - 10 * len(acknowledged) in (0, 10)
        assert client.get(f"/v1/users/u{acknowledged[-1]}").status_code == 200
        process.send_signal(signal.SIGTERM)
        assert (process.wait(), process.stderr.read()) == (0, "")


def test_a_stop_applies_everything_and_frees_the_state(serve, tmp_path):
    state = tmp_path / "state"
    push(serve(), events(["ann", "bob"], days=2), wait=False)
    serve.stop_all()
    habitus.run(pl.DataFrame(events(["ann", "bob"], first_day=2)), state=state)
    with closing(open_store(state, "habitus")) as store:
        erasure.erase("bob", store)
        assert read_status(store).healthy
    client = serve()
    push(client, events(["ann"], first_day=3))
    found = status(client)
    assert (found["input"]["applied"], found["open_day"]) == (21, "2026-01-08")
    assert found["input"]["rejected"] == {}
    assert client.get("/v1/users/bob").status_code == 404


def test_only_one_process_writes(serve, tmp_path):
    state = tmp_path / "state"
    with closing(open_store(state, "habitus")) as store:
        earlier_run = Reader("daily", Config({}), store)
        client = serve()
        with pytest.raises(FencedError):
            store.commit(earlier_run.checkpoint())
    with pytest.raises(StateError, match="another `habitus serve`"):
        serve()
    with pytest.raises(StateError, match="this state"):
        habitus.run(pl.DataFrame(events(["ann"])), state=state)
    push(client, events(["ann"]))


def test_a_server_that_was_taken_over_acknowledges_nothing(serve, tmp_path):
    client = serve()
    with closing(open_store(tmp_path / "state", "habitus")) as store:
        StoredJournal(store, lambda record: None)
    assert client.post("/v1/events", json=events(["ann"])).status_code == 503
    with pytest.raises(StateError, match="taken over"):
        client.server.wait()
    with pytest.raises(StateError, match="taken over"):
        serve.stop_all()


def test_the_state_of_workers_is_left_alone(serve, tmp_path):
    with closing(open_store(tmp_path / "state", "habitus")) as store:
        reader = Reader("daily", Config({}), store)
        reader.position.journal = "a topic's id"
        store.commit(reader.checkpoint())
    with pytest.raises(StateError, match="add --kafka"):
        serve()


@pytest.mark.parametrize("stored", [False, True])
def test_a_commit_whose_answer_was_lost_is_journalled_once(stored, tmp_path, monkeypatch):
    with closing(open_store(tmp_path, "habitus")) as store:
        delivered, commit = [], store.commit
        journal = StoredJournal(store, delivered.append)

        def unanswered(attempt):
            if stored:
                commit(attempt)
            raise UnavailableError("no answer")

        with monkeypatch.context() as patch:
            patch.setattr(store, "commit", unanswered)
            for arrival_us in (1, 2):
                with pytest.raises(UnavailableError):
                    journal.append(Record(arrival_us=arrival_us))
        journal.append(Record(arrival_us=3))
        StoredJournal(store, delivered.append)
    assert [(end_of(record), record.arrival_us) for record in delivered] == [(1, 1), (2, 3)] * 2


def test_a_full_engine_refuses_more(serve, monkeypatch):
    client = serve()
    monkeypatch.setattr(engine, "MOST_WAITING_ROWS", 0)
    monkeypatch.setattr(engine, "PATIENCE_S", 0.05)
    answer = client.post("/v1/events", json=events(["ann"]))
    assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")


def test_the_clock_closes_days_on_a_live_stream(serve):
    now_s = int(time.time())
    # With this lateness, yesterday closes two seconds after the only events.
    client = serve({"lateness": f"{now_s % 86400 + 2}s", "idle_after": "1s"})
    push(client, [{"user": "ann", "ts": now_s, "type": "gate"}] * 3)
    today = datetime.fromtimestamp(now_s, UTC).date().isoformat()
    until(lambda: status(client)["open_day"] == today)


def test_an_erasure_leaves_no_trace_in_the_files(serve, tmp_path):
    state, client = tmp_path / "state", serve({"sequence": {"symbol": "type+object"}})
    rows = events([SECRET, "ann", "bob"], days=12)
    push(client, [*rows, rows[-1] | {"id": "x", "type": "message", "object": SECRET}])
    client.post("/v1/events", content=f'{{"user": "{SECRET}", "ts": ', headers=JSON_LINES)
    scores = pl.DataFrame({"user": [SECRET, "ann"], "task": "grade", "day": "2026-01-10"})
    keep_scores(client.server.site.store, scores, scores["user"], list)

    def traces():
        return [file.name for file in state.iterdir() if SECRET.encode() in file.read_bytes()]

    assert traces()
    assert client.delete(user_path(SECRET)).status_code == 200
    assert not traces()
    push(client, rows[-9:])
    assert client.get(user_path(SECRET)).status_code == 404
    assert client.get("/v1/users/ann").status_code == 200
    serve.stop_all()
    assert not traces()


def test_an_erasure_cut_off_by_a_crash_is_finished_at_the_next_start(serve, tmp_path):
    state = tmp_path / "state"
    push(serve(), events([SECRET, "ann"]))
    serve.stop_all()
    with closing(open_store(state, "habitus")) as store:
        StoredJournal(store, lambda record: None).append(erasure.erasure_record(SECRET))
    assert serve().get(user_path(SECRET)).status_code == 404
    assert not any(SECRET.encode() in file.read_bytes() for file in state.iterdir())


def test_the_engine_runs_on_redis_too(serve, redis, namespace):
    settings = {"namespace": namespace}
    push(serve(settings, redis.url), events(["a/b c", "{x}"], days=2), wait=False)
    serve.stop_all()
    assert serve(settings, redis.url).get(user_path("{x}")).json()["user"] == "{x}"
