"""One contract for both stores."""

import pytest

from state.connect import open_store
from state.errors import FencedError, StateError
from state.store import Changes, Commit


@pytest.fixture(params=["embedded", "redis"])
def location(request, tmp_path):
    return tmp_path if request.param == "embedded" else request.getfixturevalue("redis").url


@pytest.fixture
def store(location, namespace):
    store = open_store(location, namespace)
    yield store
    store.close()


def putting(scope, parent, id, **entries):
    puts = {"bucket": {key.encode(): value for key, value in entries.items()}}
    return Commit(scope, parent, id, Changes(puts=puts))


def everything(store, scope="s"):
    head, found = store.read(scope, {"bucket": None})
    return head, found["bucket"]


def test_a_new_store_is_empty(store):
    assert everything(store) == ("", {})
    assert store.buckets() == {}


def test_reads_all_keys_or_some(store):
    store.commit(putting("s", "", "1", a=b"\x00\xff", b=b""))
    assert everything(store) == ("1", {b"a": b"\x00\xff", b"b": b""})
    wanted = {"bucket": [b"b", b"absent"], "other": None, "none": []}
    assert store.read("s", wanted)[1] == {"bucket": {b"b": b""}, "other": {}, "none": {}}
    assert store.buckets() == {"s": ["bucket"]}


def test_drops_then_deletes_then_puts(store):
    store.commit(
        Commit("s", "", "1", Changes(puts={"x": {b"a": b"1"}, "y": {b"a": b"1", b"b": b"1"}}))
    )
    changes = Changes(["x"], {"y": [b"a", b"b"]}, {"x": {b"new": b"2"}, "y": {b"b": b"2"}})
    store.commit(Commit("s", "1", "2", changes))
    assert store.read("s", {"x": None, "y": None})[1] == {"x": {b"new": b"2"}, "y": {b"b": b"2"}}


def test_a_zombie_is_fenced(store):
    store.commit(putting("s", "", "1", a=b"first"))
    store.commit(putting("s", "1", "2", a=b"owner"))
    with pytest.raises(FencedError):
        store.commit(putting("s", "1", "3", a=b"zombie"))
    assert everything(store) == ("2", {b"a": b"owner"})


def test_a_commit_whose_parent_was_lost_is_refused(store):
    store.commit(putting("s", "", "1", a=b"1"))
    with pytest.raises(FencedError):
        store.commit(putting("s", "2", "3", a=b"3"))


def test_a_retry_writes_nothing(store):
    store.commit(putting("s", "", "1", a=b"once"))
    store.commit(putting("s", "", "1", a=b"twice"))
    assert everything(store) == ("1", {b"a": b"once"})


def test_commits_made_together_fail_together(store):
    store.commit(putting("t", "", "1", a=b"1"))
    with pytest.raises(FencedError):
        store.commit(putting("s", "", "1", a=b"1"), putting("t", "stale", "2", a=b"2"))
    assert everything(store) == ("", {})


def test_takes_more_entries_than_one_command_holds(store):
    entries = {f"k{number}": b"v" for number in range(20_000)}
    store.commit(putting("s", "", "1", **entries))
    assert len(everything(store)[1]) == 20_000


@pytest.mark.parametrize("swap_from_bytes", [1, 10**9])
def test_an_uploaded_commit_merges_with_what_is_there(store, monkeypatch, swap_from_bytes):
    monkeypatch.setattr("state.redis_store.SWAP_FROM_BYTES", swap_from_bytes)
    monkeypatch.setattr("state.redis_store.STAGE_FROM_BYTES", 1)
    old, new = {f"k{n}": b"old" for n in range(5000)}, {f"k{n}": b"new" for n in range(-5, 50)}
    store.commit(putting("s", "", "1", **old))
    second = putting("s", "1", "2", **new)
    second.changes.deletes["bucket"] = [b"k0", b"k99"]
    for _ in range(2):
        store.commit(second)
    del old["k99"]
    assert everything(store) == ("2", {key.encode(): value for key, value in (old | new).items()})


def test_namespaces_are_apart(store, location, namespace):
    store.commit(putting("s", "", "1", a=b"1"))
    other = open_store(location, namespace + "x")
    assert everything(other) == ("", {})
    assert other.buckets() == {}
    other.close()


def test_a_missing_or_damaged_folder_is_named(tmp_path):
    with pytest.raises(StateError, match="no state in"):
        open_store(tmp_path / "absent", "habitus", create=False)
    (tmp_path / "habitus.sqlite").write_text("not a database, but long enough to be read as one")
    with pytest.raises(StateError, match=r"habitus\.sqlite"):
        open_store(tmp_path, "habitus")
