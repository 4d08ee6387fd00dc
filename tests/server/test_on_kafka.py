import os
import subprocess
import sys
from contextlib import contextmanager

from stream.kafka.wire.link import Link, StuckError
from tests.server.pushing import events, messages, push, status, until, user_path


@contextmanager
def worker(kafka, redis, namespace):
    command = ["worker", "--kafka", kafka.address, "--state", redis.url]
    environment = os.environ | {"HABITUS_NAMESPACE": namespace}
    with subprocess.Popen([sys.executable, "-m", "habitus", *command], env=environment) as process:
        try:
            yield
        finally:
            process.terminate()


def test_pushing_following_lag_and_erasing(serve, kafka, redis, namespace):
    client = serve({"namespace": namespace}, redis.url, kafka=kafka.address)
    assert client.get("/readyz").status_code == 200
    assert "no state yet" in status(client)["error"]

    rows = events(["a/b c", "bob"])
    with client.stream("GET", "/v1/stream/next-action?limit=6") as stream:
        answer = client.post("/v1/events", json=[*rows, {"user": "bob"}]).json()
        assert answer == {"accepted": 6, "rejected": [{"line": 7, "reason": "missing ts"}]}
        with worker(kafka, redis, namespace):
            users = [record["user"] for _, record in messages(stream)]
            assert sorted(users) == ["a/b c"] * 3 + ["bob"] * 3
            until(lambda: status(client).get("input", {}).get("read") == 7)
            assert status(client)["input"]["rejected"] == {"missing ts": 1}
            assert client.get(user_path("a/b c")).json()["user"] == "a/b c"
            assert client.delete(user_path("a/b c")).status_code == 200
            assert client.get(user_path("a/b c")).status_code == 404

    push(client, events(["bob"], first_day=1))
    found = status(client)
    assert (found["healthy"], found["lag"]) == (False, 3)
    until(lambda: client.get("/v1/history").json()[-1]["lag"] == 3)
    assert client.get("/readyz").status_code == 200


def test_pushes_go_on_after_an_outage(serve, kafka, redis, namespace, monkeypatch):
    def away(*_):
        raise StuckError("no answer")

    client = serve({"namespace": namespace}, redis.url, kafka=kafka.address)
    with monkeypatch.context() as outage:
        outage.setattr(Link, "ask", away)
        for _ in range(2):
            assert client.post("/v1/events", json=events(["bob"])).status_code == 503
    assert client.post("/v1/events", json=events(["bob"])).json()["accepted"] == 3
