import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import habitus
from habitus.rates import overdue_users
from habitus.server import bodies, lists
from tests.server.pushing import (
    HOSTILE_IDS,
    JSON_LINES,
    START_S,
    events,
    push,
    status,
    until,
    user_path,
)

EVENT = {"user": "ann", "ts": START_S, "type": "gate"}


def test_one_event_a_list_and_lines_are_all_taken(serve):
    client = serve()
    assert client.post("/v1/events", json=EVENT).json() == {"accepted": 1, "rejected": []}
    assert client.post("/v1/events", json=[EVENT, EVENT]).json()["accepted"] == 2
    indented = b"\xef\xbb\xbf" + json.dumps(EVENT, indent=2).encode()
    assert client.post("/v1/events", content=indented, headers=JSON_LINES).json()["accepted"] == 1
    push(client, events(["ann"]))
    assert status(client)["input"]["applied"] == 7


def test_refused_lines_are_named_and_counted(serve):
    client, good = serve(), json.dumps(EVENT)
    lines = [good, "{cut", "", json.dumps(EVENT | {"ts": "2099-01-01"}), '{"ts": 1}', good]
    answer = client.post("/v1/events?wait=true", content="\n".join(lines), headers=JSON_LINES)
    assert (answer.status_code, answer.json()["accepted"]) == (200, 2)
    refused = {row["line"]: row["reason"].split(":")[0] for row in answer.json()["rejected"]}
    assert refused == {2: "not JSON", 4: "future ts", 5: "missing user"}
    found = status(client)
    assert found["input"]["rejected"] == dict.fromkeys(refused.values(), 1)
    assert found["rejected_sources"]["future ts"][0].endswith(" line 4")


def test_bad_requests_get_a_clear_4xx(serve):
    client = serve()
    oversized = b" " * (bodies.LARGEST_BODY_BYTES + 1)
    for content, headers, code, cause in [
        (b"", JSON_LINES, 400, "empty"),
        (b"{cut", JSON_LINES, 400, "line 1: not JSON"),
        (b'{"user": "\xff"}', JSON_LINES, 400, "not UTF-8"),
        (b"[]", JSON_LINES, 400, "wrong JSON type"),
        (b'{"a":' * 100_000, JSON_LINES, 400, "not JSON"),
        (oversized, JSON_LINES, 413, "split it"),
        (iter([oversized]), JSON_LINES, 413, "split it"),
        (b"{}\n" * (bodies.MOST_RECORDS + 1), JSON_LINES, 413, "records"),
        (b"{}", {"Content-Type": "text/plain"}, 415, "Content-Type"),
        (b"{}", {}, 415, "Content-Type"),
        (b"{}", JSON_LINES | {"Content-Encoding": "gzip"}, 415, "Content-Encoding"),
    ]:
        answer = client.post("/v1/events", content=content, headers=headers)
        assert answer.status_code == code, answer.text
        assert cause in answer.json()["error"]
    for path, code in [
        ("/v1/users/nobody", 404),
        ("/v1/users/%ff", 404),
        ("/v1/stream/nothing", 404),
        ("/v1/risk/untrained", 404),
        ("/v1/overdue?limit=0", 422),
    ]:
        answer = client.get(path)
        assert (answer.status_code, list(answer.json())) == (code, ["error"])


def test_bodies_are_read_with_the_input_settings(serve):
    client = serve({"input": {"user": "card.number"}})
    push(client, [{"card": {"number": "007"}, "ts": START_S, "type": "gate"}])
    assert client.get("/v1/users/007").json()["user"] == "007"


def test_any_id_can_be_looked_up_and_erased(serve):
    client = serve()
    push(client, events(HOSTILE_IDS))
    assert client.get(user_path("line\n")).json()["user"] == "line"  # Spelled as in events.
    assert client.get(user_path("line\nother")).status_code == 404
    assert client.delete(user_path(" ")).status_code == 400
    for user in HOSTILE_IDS:
        by_query = str(client.base_url.join("/v1/users").copy_set_param("id", user))
        path = by_query if user == ".." else user_path(user)
        assert client.get(path).json()["user"] == user
        assert client.delete(path).json() == {"erased": user, "known": True}
        assert client.get(by_query).status_code == 404


def test_erasing_tells_a_mistyped_id_from_one_that_has_just_come(serve):
    client = serve()
    client.post("/v1/events", json={"user": "ann", "ts": START_S, "type": "gate"})
    assert client.delete("/v1/users/ann").json()["known"]
    assert client.delete("/v1/users/Ann").json() == {"erased": "Ann", "known": False}


def test_pushing_gives_what_a_run_gives(serve, tmp_path):
    rows = events([f"u{n}" for n in range(8)], days=12)
    client = serve()
    for start in range(0, len(rows), 50):
        push(client, rows[start : start + 50], wait=False)
    push(client, rows[-5:])
    habitus.run(pl.DataFrame(rows), state=tmp_path / "run")
    assert client.get("/v1/users/u3").json() == habitus.user("u3", state=tmp_path / "run")
    assert status(client)["input"]["duplicates"] == 5


def test_concurrent_pushes_are_each_applied_once(serve):
    client = serve()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: push(client, events([f"u{n}"]), wait=False), range(80)))
    push(client, [EVENT])
    assert status(client)["input"] | {"late": 0} == {
        **{"read": 241, "applied": 241, "rejected": {}},
        **{"duplicates": 0, "parked": 0, "late": 0},
    }


def test_the_overdue_are_listed_and_exported_as_text(serve, tmp_path):
    steady = [f"u{n}" for n in range(20)]
    rows = events([*steady, *HOSTILE_IDS], days=40) + events(steady, days=20, first_day=40)
    habitus.run(pl.DataFrame(rows), state=tmp_path / "state")
    expected = overdue_users(tmp_path / "state")
    client = serve()
    assert client.get("/v1/overdue").json() == expected.to_dicts()
    exported = csv.DictReader(io.StringIO(client.get("/v1/overdue?format=csv").text))
    assert {row["user"] for row in exported} == {*HOSTILE_IDS, "'=1+1"} - {"=1+1"}


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@x", "\t=1", "'=1"])
def test_no_csv_cell_is_a_formula(text):
    body = lists.csv_response([{"a": text, "b": -1}], ["a", "b"], "list").body.decode()
    assert body == f'"a","b"\r\n"\'{text}",-1\r\n'


def test_metrics_probes_and_openapi(serve):
    client = serve()
    push(client, [EVENT | {"type": 'a"b\nc'}])
    metrics = client.get("/metrics").text
    assert "habitus_input_applied_total 1.0" in metrics
    assert r'habitus_volume_today{type="a\"b\nc"} 1.0' in metrics
    assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert {"/v1/events", "/v1/users/{id}"} <= client.get("/openapi.json").json()["paths"].keys()
    assert client.get("/docs").status_code == 404


def test_readiness_fails_while_a_reader_is_stuck(serve, monkeypatch):
    client = serve()
    monkeypatch.setattr("stream.status.STALE_S", -1)
    until(lambda: client.get("/readyz").status_code == 503)
    assert "has not committed" in client.get("/readyz").json()["error"]
    assert client.get("/healthz").status_code == 200
