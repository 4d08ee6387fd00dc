import polars as pl
import pytest

from habitus.server import streaming
from stream import broadcast
from tests.server.pushing import events, messages, push, status, until


def test_a_subscriber_gets_records_in_order_and_is_dropped_on_leaving(serve):
    client, rows = serve(), events(["ann", "line\nbreak"])
    with client.stream("GET", "/v1/stream/next-action?limit=6") as stream:
        push(client, rows, wait=False)
        got = [(kind, record["user"], record["after"]) for kind, record in messages(stream)]
    assert got == [("message", row["user"], row["type"]) for row in rows]
    with client.stream("GET", "/v1/stream/features"):
        assert len(client.server.site.backend.broadcast.subscribers("features")) == 1
    until(lambda: not client.server.site.backend.broadcast.subscribers())


def test_a_stalled_subscriber_holds_nothing_up_and_learns_what_it_missed(serve, monkeypatch):
    monkeypatch.setattr(broadcast, "MOST_WAITING", 1000)
    client = serve({"operators": ["sequence"]})
    # Long ids fill the sockets' buffers soon.
    users, days = [f"{n:01000}" for n in range(500)], 12
    with client.stream("GET", "/v1/stream/next-action") as stream:
        for day in range(days):
            push(client, events(users, first_day=day))
        total = status(client)["input"]["applied"]
        received = missed = 0
        for kind, data in messages(stream):
            received += kind == "message"
            missed += data.get("missed", 0)
            if received + missed >= total:
                break
    assert missed > 0
    assert received + missed == total == 3 * len(users) * days


def test_a_subscriber_that_reconnects_is_told_of_the_gap(serve):
    with serve().stream("GET", "/v1/stream/rates", headers={"Last-Event-ID": "live"}) as stream:
        assert next(messages(stream)) == ("missed", {"missed": None})


def test_nothing_is_encoded_without_a_subscriber(serve, monkeypatch):
    def forbidden(*_):
        pytest.fail("records were encoded")

    monkeypatch.setattr(streaming, "json_lines", forbidden)
    monkeypatch.setattr(pl.DataFrame, "write_ndjson", forbidden)
    client = serve()
    push(client, events(["ann", "bob"], days=3))
    assert status(client)["input"]["applied"] == 18
