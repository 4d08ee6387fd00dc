"""Segment, CloudEvents, xAPI and Caliper, and the links between ids."""

import pytest

from stream.config import Config
from stream.journal import Record
from tests.drive import NOW_US, Drive
from tests.inputs.reading import decode, kinds, pick, us

AT = "2026-03-02T08:15:00.000Z"
SEGMENT = {"input": {"preset": "segment"}, "operators": ["features", "activity"]}


def test_segment():
    batch = [
        {
            "type": "track",
            "event": "Order",
            "userId": 7,
            "anonymousId": "a",
            "properties": {"revenue": 9, "product_id": 5},
        },
        {
            "type": "page",
            "userId": None,
            "anonymousId": "a",
            "properties": {"path": "/", "value": {}},
        },
        {"type": "screen", "userId": "undefined", "anonymousId": "b", "name": "Home"},
        {"type": "track", "event": "Order"},
        {
            "type": "identify",
            "userId": "7",
            "anonymousId": "a",
            "traits": {"plan": "pro", "address": {"city": "Lima"}},
        },
        {"type": "alias", "userId": "7", "previousId": "b"},
    ]
    found = decode([{"batch": [call | {"timestamp": AT} for call in batch]}], preset="segment")
    assert pick(found["events"], "user", "type", "object", "value") == [
        ("7", "Order", "5", 9),
        ("a", "page", "/", None),
        ("b", "screen", "Home", None),
    ]
    assert pick(found["identities"], "user", "previous", "attributes") == [
        ("7", "a", {"plan": "pro", "address.city": "Lima"}),
        ("7", "b", {}),
    ]
    assert kinds(found) == ["anonymous"]


def test_ids_of_mixed_types_lose_no_digit():
    calls = [{"type": "page", "timestamp": AT, "userId": id} for id in (1.5, 2**53 + 1, "007")]
    assert pick(decode(calls[:2], preset="segment")["events"], "user") == ["1.5", str(2**53 + 1)]
    assert pick(decode(calls[1:], preset="segment")["events"], "user") == [str(2**53 + 1), "007"]


def test_cloudevents_in_a_batch_with_a_field_overridden():
    event = {"specversion": "1.0", "id": "1", "type": "buy", "time": AT, "subject": "order"}
    batch = [event | {"source": s, "data": {"buyer": 4, "value": 2}} for s in ("/a", "/b")]
    found = decode([batch, event | {"data": "text"}], preset="cloudevents", user="data.buyer")
    assert pick(found["events"], "user", "id", "value") == [("4", "/a 1", 2), ("4", "/b 1", 2)]
    assert kinds(found) == ["anonymous"]


def test_xapi():
    verbs = "http://adlnet.gov/expapi/verbs"
    common = {"verb": {"id": f"{verbs}/passed"}, "object": {"id": "urn:quiz"}, "stored": AT}
    statements = [
        {"actor": {"mbox": "mailto:a@example.edu"}, "result": {"score": {"scaled": 0.5}}},
        {"actor": {"account": {"homePage": "https://one.example", "name": "7"}}},
        {"actor": {"account": {"homePage": "https://two.example", "name": "7"}}},
        {"actor": {"objectType": "Group", "member": [{"mbox": "mailto:a@example.edu"}]}},
        {"actor": {"account": {"homePage": "https://one.example", "name": "anonymous"}}},
        {"actor": {"openid": "https://id.example"}, "verb": {"id": f"{verbs}/voided"}},
    ]
    found = decode([{"statements": [common | s for s in statements], "more": ""}], preset="xapi")
    assert pick(found["events"], "user", "value") == [
        ("mailto:a@example.edu", 0.5),
        ("https://one.example|7", None),
        ("https://two.example|7", None),
    ]
    assert set(pick(found["events"], "type", "object", "ts_us")) == {("passed", "urn:quiz", us(AT))}
    assert kinds(found) == ["anonymous", "anonymous", "not an event"]


def test_caliper():
    nobody = {"id": "http://purl.imsglobal.org/caliper/Person", "type": "Person"}
    events = [
        {"actor": {"id": "urn:ann", "type": "Person"}, "object": "urn:book"},
        {"actor": "urn:bo", "object": {"id": "urn:book"}},
        {"actor": nobody, "session": {"id": "urn:s1"}},
        {"actor": nobody},
        {"actor": {"id": "urn:grader", "type": "SoftwareApplication"}},
    ]
    data = [event | {"action": "Viewed", "eventTime": AT} for event in events]
    found = decode([{"sensor": "urn:x", "data": [*data, {"id": "urn:book"}]}], preset="caliper")
    assert pick(found["events"], "user", "type", "object") == [
        ("urn:ann", "Viewed", "urn:book"),
        ("urn:bo", "Viewed", "urn:book"),
        ("anonymous urn:s1", "Viewed", None),
    ]
    assert kinds(found) == ["anonymous", "not an event", "not an event"]


def test_presets_leave_friendship_off_unless_it_is_set():
    assert Config(SEGMENT).settings.sections["friendship"] == {"types": []}
    assert Config(SEGMENT | {"friendship": {"types": ["a"]}}).settings.sections["friendship"][
        "types"
    ]
    assert "friendship" not in Config({}).settings.sections


def call(day, hour, anonymous, user=None, **more):
    ids = {"anonymousId": anonymous, "userId": user, "messageId": f"{day}/{hour}/{anonymous}"}
    kind = "identify" if user else "page"
    return {"type": kind, "timestamp": f"2026-03-{day:02}T{hour:02}:00:00Z", **ids, **more}


CALLS = [
    call(1, 9, "a"),
    call(2, 9, "a"),
    call(2, 10, "a", "ann", traits={"plan": "pro"}),
    call(2, 11, "a"),
    call(3, 9, "a"),
    call(3, 10, "a", "ann"),
    call(4, 9, "a", "bo"),  # Someone else logs in on the same device.
    call(4, 10, "a"),
    call(5, 9, None, "cy", type="alias", previousId="bo"),
    call(5, 10, "a"),
    call(6, 10, "a"),
]


@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_an_anonymous_id_is_its_user_from_the_login_on(tmp_path, batch_size):
    drive = Drive(SEGMENT, tmp_path).feed(CALLS[:5], batch_size).restart()
    drive.feed([*CALLS[5:], CALLS[3]], batch_size).finish()
    days = sorted((row["day"][-1], row["user"]) for row in drive.records("features"))
    assert days == [
        ("1", "a"),
        ("2", "a"),
        ("2", "ann"),
        ("3", "ann"),
        ("4", "bo"),
        ("5", "cy"),
        ("6", "cy"),
    ]
    assert (
        max(row["day"] for row in drive.records("activity") if row["user"] == "a") == "2026-03-03"
    )
    assert drive.describe("ann")["profile"] == {"plan": "pro"}
    for reader in drive.readers.values():
        tally = reader.ledger.tally()
        assert (tally.read, tally.applied, tally.duplicates) == (12, 11, 1)


def test_erasing_a_user_erases_the_ids_that_lead_to_them(tmp_path):
    drive = Drive(SEGMENT, tmp_path).feed([*CALLS, call(6, 11, "other")])
    drive.apply(Record(arrival_us=NOW_US, erase=("cy",))).feed([CALLS[0], CALLS[6]])
    assert [drive.describe(user) is None for user in ("cy", "bo", "a", "other")] == [True] * 3 + [
        False
    ]
    assert sum(drive.ledger.rejected.values()) == 2


def test_a_circle_of_aliases_ends():
    calls = [call(1, 8, "a", "b"), call(1, 9, "b", "a"), call(1, 10, "a"), call(1, 11, "b")]
    assert len(Drive(SEGMENT).feed(calls).finish().records("features")) == 2
