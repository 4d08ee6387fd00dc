import numpy as np
import pytest

from stream.decode.decoder import side_decoders
from stream.files.runner import file_record
from tests.drive import NOW_US, Drive, frames


@pytest.fixture
def drive(tmp_path):
    return Drive({"operators": ["features"], "history": "100d"}, tmp_path)


def send(drive, name, *rows):
    drive.apply(file_record(NOW_US, frames=frames(rows, side_decoders(drive.config)[name])))


def visit(drive, *days):
    drive.feed([{"user": u, "ts": f"{day}T12:00", "type": "x"} for day in days for u in "abc"])


def stored_bytes(drive):
    buckets = drive.restart().store.buckets()["daily"]
    _, found = drive.store.read("daily", dict.fromkeys(buckets))
    return b" ".join(value for entries in found.values() for value in entries.values())


def test_the_latest_value_of_each_attribute_stands(drive):
    send(drive, "profiles", {"user": "a", "as_of": "2025-03-01", "school": "law"})
    send(drive, "profiles", {"user": "a", "school": "arts", "year": 2}, {"user": "b"})
    send(drive, "outcomes", *({"user": "a", "term": "2025Q1", "grade": g} for g in (50, 60)))
    send(drive.restart(), "outcomes", {"user": "a", "term": "2025Q1", "grade": 70})
    described = drive.describe("a")
    assert described["profile"] == {"school": "law", "year": "2"}
    assert described["outcomes"] == [{"term": "2025Q1", "task": "grade", "value": "70"}]


def test_forgetting_leaves_none_of_a_users_values(drive):
    send(drive, "profiles", {"user": "a", "secret": "first-value", "school": "law"})
    send(drive, "profiles", {"user": "a", "secret": "second-value"}, {"user": "b", "school": "law"})
    send(drive, "outcomes", {"user": "a", "term": "2025Q1", "result": "third-value"})
    assert b"third-value" in stored_bytes(drive)
    world = drive.readers["daily"].world
    for table in world.scope:
        table.forget(np.array(world.users.find(["a"])))
    assert b"-value" not in stored_bytes(drive)
    assert drive.describe("b")["profile"] == {"school": "law"}


def test_old_records_go_but_the_profile_that_holds_stays(drive):
    send(
        drive, "profiles", *({"user": "a", "as_of": f"2024-0{n}-01", "k": f"v-{n}"} for n in (1, 2))
    )
    send(drive, "outcomes", *({"user": "a", "term": f"2025Q{n}", "k": f"q-{n}"} for n in (1, 2)))
    send(drive, "context", {"day": "2025-01-01", "k": "c-1"}, {"day": "2025-07-01", "k": "c-2"})
    visit(drive, "2025-07-20", "2025-08-20")
    content = stored_bytes(drive.finish())
    for kind in (b"v", b"q", b"c"):
        assert kind + b"-1" not in content
        assert kind + b"-2" in content
