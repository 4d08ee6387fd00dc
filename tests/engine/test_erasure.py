"""The corners in which an erased user could linger."""

from types import SimpleNamespace

import polars as pl
import pytest

import habitus
from state.connect import open_store
from state.errors import InputError, StateError
from stream.erasure import erase
from stream.journal import Record, Topic
from stream.lookup import describe_user
from stream.scoring.latest import keep_scores, top_risk
from tests.drive import NOW_US, Drive
from tests.engine.test_lifecycle import stored_bytes

SEGMENT = {"input": {"preset": "segment"}, "operators": ["features"]}
ERASED_AT_US = NOW_US - 10 * 86_400 * 10**6  # 11 September 2026.


def call(day, kind="page", **fields):
    return {"type": kind, "timestamp": f"2026-09-{day:02}T12:00:00Z", **fields}


LOGIN = call(9, "identify", anonymousId="visitor", userId="member", traits={"city": "Bergen"})
CALLS = [call(8, anonymousId="visitor"), call(8, userId="other"), LOGIN]


def test_the_scores_of_linked_ids_go_too(tmp_path):
    store = Drive(SEGMENT, tmp_path).feed(CALLS).restart().store
    users = pl.Series("user", ["visitor", "other", "member"])
    scores = users.to_frame().with_columns(task=pl.lit("churn"), day=pl.lit("2026-09-08"))
    keep_scores(store, scores, users, list)
    erase("member", store)
    assert [record["user"] for record in top_risk(store, "churn", 3)] == ["other"]
    assert b"visitor" not in stored_bytes(store)


def test_a_login_is_refused_or_taken_by_its_time(tmp_path):
    drive = Drive(SEGMENT, tmp_path).feed(CALLS)
    drive.apply(Record(arrival_us=ERASED_AT_US, erase=("member",)))
    drive.feed([call(12, "identify", anonymousId="visitor", userId="member", traits={"age": 30})])
    drive.feed([call(13, anonymousId="visitor")]).feed([LOGIN])
    assert drive.ledger.rejected == {"erased": 1}
    assert [day["day"] for day in drive.describe("member")["features"]] == ["2026-09-13"]
    assert b"Bergen" not in stored_bytes(drive.store)


def test_the_name_of_a_users_own_file_does_not_stay(tmp_path):
    (path := tmp_path / "marguerite.csv").write_text("ts,type\n2025-01-01,t\nnever,t\n")
    settings = {"input": {"user": {"file_name": True}}, "operators": ["features"]}
    assert habitus.run(path, config=settings, state=tmp_path).summary.applied == 1
    erase("marguerite", store := open_store(tmp_path, "habitus"))
    path.write_text("ts,type\n2025-01-01,t\n")
    assert habitus.run(path, config=settings, state=tmp_path).summary.rejected == {"erased": 1}
    assert b"marguerite" not in stored_bytes(store)


@pytest.mark.parametrize("user", ["member ", "member\r", "Jose\u0301", "a\u00a0b"])
def test_an_id_is_erased_as_its_events_spell_it(tmp_path, user):
    drive = Drive(SEGMENT, tmp_path).feed([call(8, userId=user)]).restart()
    (kept,) = drive.readers["daily"].world.users.texts([0])
    erase(user, drive.store)
    assert kept != user
    assert describe_user(kept, drive.store) is None


@pytest.mark.parametrize("user", ["", " ", "m\udce9mber"])
def test_what_cannot_be_an_id_is_not_reported_as_erased(tmp_path, user):
    with pytest.raises(InputError, match="is no id"):
        erase(user, Drive(SEGMENT, tmp_path).feed(CALLS).restart().store)


def test_an_erasure_is_not_sent_to_a_journal_that_the_state_does_not_follow(tmp_path):
    drive = Drive(SEGMENT, tmp_path).feed(CALLS)
    for reader in drive.readers.values():
        reader.position.journal, reader.position.offset = "theirs", 500
    cluster = SimpleNamespace(address="a", name=str, topics=lambda _: [Topic("journal", "ours", 1)])
    with pytest.raises(StateError, match="is not fed by journal"):
        erase("member", drive.restart().store, cluster)
