"""JSON messages, as routers and the HTTP server decode them."""

import json

import numpy as np
import pytest

from stream import journal
from stream.config import Config
from stream.journal import Topic
from stream.kafka.routing import LARGEST_INPUT_BYTES, Fetched, Routing
from tests.drive import NOW_US
from tests.inputs.reading import EVENT, decode, encoded, kinds, pick, us

TOPIC = Topic("habitus.events", "id", 1)


def route(values, config=None, headers=(), topic=TOPIC):
    fetched = Fetched(topic, 0, 0, len(values), np.arange(len(values)), [*map(encoded, values)])
    fetched.headers = list(headers)
    routing = Routing(Config(config or {}), [topic])
    return [journal.decode(record) for record in routing.encoded_records([fetched], NOW_US)]


def with_value(text):
    return encoded(EVENT)[:-1] + b', "value": ' + text + b"}"


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (b'{"user": "\xff", "ts": 1772439300, "type": "gate"}', "bad encoding"),
        (b'{"user": "u", "ts": 17724', "not JSON"),
        (b'{\n  "user": "u",\n  "ts": 17724', "not JSON"),
        (b"[1, 2, 3]", "wrong JSON type"),
        (b"[]", "wrong JSON type"),
        (b"null", "wrong JSON type"),
        (b"", "empty message"),
        (b'{"x": ' + b"[" * 100_000, "not JSON"),
        (with_value(b"NaN"), "not JSON"),
        (with_value(b'"NaN"'), "bad value"),
        (with_value(b'"-inf"'), "bad value"),
        (with_value(b"1e308"), "bad value"),
        (with_value(b"1" + b"0" * 30), "bad value"),
        (with_value(b'"1,234"'), "ambiguous value"),
        (EVENT | {"value": "about 3"}, "bad value"),
        (EVENT | {"user": " "}, "missing user"),
        (EVENT | {"user": 1.5}, "wrong JSON type"),
        (EVENT | {"user": {"id": 1}}, "wrong JSON type"),
        (EVENT | {"user": "x" * 5000}, "bad user"),
        (EVENT | {"type": None}, "missing type"),
        (EVENT | {"ts": ""}, "missing ts"),
        (EVENT | {"ts": "2099-01-01"}, "future ts"),
        (EVENT | {"ts": "2026-02-30"}, "bad ts"),
        (EVENT | {"ts": 1e300}, "bad ts"),
        (EVENT | {"ts": "28/02/2026"}, "ambiguous ts"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_message_costs_only_itself(message, kind):
    found = decode([EVENT, message, EVENT | {"value": 2}])
    assert pick(found["events"], "offset", "value") == [(0, None), (2, 2.0)]
    assert kinds(found) == [kind]
    raw = encoded(message).decode(errors="backslashreplace")[:65_536]
    assert pick(found["rejected"], "offset", "raw") == [(1, raw)]


@pytest.mark.parametrize(
    "ids", [[2**53, 2**53 + 1], [2**63, 2**64 + 1, 10**30], [42, "42", "007", 7, "7"]]
)
def test_ids_are_text(ids):
    assert pick(decode([EVENT | {"user": id} for id in ids])["events"], "user") == [*map(str, ids)]


def test_spellings_of_one_text_are_one():
    types = ["café", "cafe\u0301", " café\u00a0"]
    assert set(pick(decode([EVENT | {"type": t} for t in types])["events"], "type")) == {"café"}


def test_a_message_may_hold_lines_or_a_list():
    lines = b"\n".join([encoded(EVENT), b"", b'{"user":', encoded(EVENT | {"user": "v"}), b""])
    indented = json.dumps(EVENT | {"user": "w"}, indent=2).encode()
    found = decode([lines, indented, [EVENT | {"user": "x"}, 5]])
    assert pick(found["events"], "user", "offset", "line") == [
        ("u", 0, 1),
        ("v", 0, 4),
        ("w", 1, 0),
        ("x", 2, 1),
    ]
    assert pick(found["rejected"], "offset", "line", "raw") == [(0, 3, '{"user":'), (2, 2, "5")]


def test_an_oversized_message_is_rejected_alone_and_the_offsets_stay_whole():
    records = route([EVENT, EVENT | {"note": "x" * LARGEST_INPUT_BYTES}, EVENT])
    assert [(s.start, s.end) for r in records for s in r.spans] == [(0, 1), (1, 2), (2, 3)]
    held = [(bool(record.events), [*record.frames]) for record in records]
    assert held == [(True, []), (False, ["rejected"]), (True, [])]
    assert records[1].frames["rejected"]["reason"][0].startswith("too large")


def test_dotted_paths_survive_odd_parents():
    layout = {"user": "who.id", "object": 'at."a.b"', "type": {"constant": "gate"}}
    messages = [
        {"who": {"id": 7}, "at": {"a.b": "door"}, "ts": 1772439300},
        {"who": {"id": "8"}, "at": None, "ts": 1772439300},
        {"who": "9", "ts": 1772439300},
    ]
    found = decode(messages, **layout)
    assert pick(found["events"], "user", "object") == [("7", "door"), ("8", None)]
    assert kinds(found) == ["missing who.id"]


def test_each_topic_has_its_layout():
    config = {
        "input": {"sources": [{"match": "gate*", "user": "card", "type": {"constant": "in"}}]}
    }
    (record,) = route([{"card": 5, "ts": 1772439300}], config, topic=Topic("gates", "id", 1))
    assert record.events.to_frame().select("user", "type").rows() == [("5", "in")]
    assert route([EVENT], config)[0].events.to_frame()["type"].to_list() == ["gate"]


def test_cloudevents_come_in_headers_or_in_the_body():
    attributes = {"specversion": "1.0", "id": "1", "source": "/shop", "type": "buy"}
    attributes |= {"subject": "u", "time": "2026-03-02T08:15:00Z"}
    headers = [(f"ce_{key}".encode(), value.encode()) for key, value in attributes.items()]
    config = {"input": {"preset": "cloudevents"}}
    (record,) = route(
        [{"value": 3}, attributes | {"data": {"value": 3}}, b"\x00\xff", b""],
        config,
        [headers, [], [*headers, (b"content-type", b"application/avro")], headers],
    )
    same = ("u", "buy", "/shop 1", us(attributes["time"]))
    assert record.events.to_frame().select("user", "type", "id", "ts_us", "value").rows() == [
        (*same, value) for value in (3, 3, None, None)
    ]
    assert Routing(Config(config), [TOPIC]).wants_headers
    assert not Routing(Config({}), [TOPIC]).wants_headers
