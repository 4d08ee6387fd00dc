import numpy as np
import pytest

from state.embedded import EmbeddedStore
from state.errors import StateError
from state.scope import Scope
from state.store import Changes, Commit
from state.tables import DayLog, Names, Reach, Rows, UserLists, UserRows


class Tables:
    """One table of each kind, loaded from a store."""

    def __init__(self, store, reach=None):
        self.store, self.scope = store, Scope("s")
        add = self.scope.add
        self.names = add(Names("names", indexed=True))
        pair = {"user": np.int32, "friend": np.int32, "weights": (np.float32, 3)}
        self.pairs = add(Rows("pairs", pair, user_columns=("user", "friend"), lookup=True))
        self.users = add(UserRows("users", {"wide": (np.float64, 300)}))
        self.lists = add(UserLists("lists"))
        self.log = add(
            DayLog(
                "log",
                {"user": np.int32},
                hot_days=2,
                keep_days=5,
                user_columns=["user"],
                lookup=True,
            )
        )
        self.scope.load(store, reach or Reach())

    def reloaded(self, reach=None):
        self.store.commit(self.scope.checkpoint())
        return Tables(self.store, reach)


@pytest.fixture
def tables(tmp_path):
    return Tables(EmbeddedStore(tmp_path / "state.sqlite"))


@pytest.mark.parametrize("seed", range(5))
def test_random_changes_survive_commits_and_reloads(tables, seed):
    random = np.random.default_rng(seed)
    pairs, lists = np.zeros((0, 2), np.int32), {}
    for _ in range(25):
        added = random.integers(200, size=(random.integers(3000), 2))
        tables.pairs.append(user=added[:, 0], friend=added[:, 1])
        pairs = np.concatenate([pairs, added])
        kept = random.random(len(pairs)) < random.choice([0, 0.5, 1, 1])
        tables.pairs.keep(kept)
        pairs = pairs[kept]

        tables.lists.fit_users(200)
        user, values = int(random.integers(200)), random.integers(9, size=random.integers(1, 50))
        lists[user] = [*lists.get(user, []), *values]
        tables.lists.reserve(np.array([user]), np.array([len(lists[user])]))
        tables.lists.length[user] = len(lists[user])
        tables.lists[user][-len(values) :] = values

        reloaded = tables.reloaded()
        assert np.array_equal(np.c_[reloaded.pairs["user"], reloaded.pairs["friend"]], pairs)
        assert {user: reloaded.lists[user].tolist() for user in lists} == lists
        own = Tables(tables.store, Reach(user=user)).pairs
        own = np.c_[own["user"], own["friend"]]
        assert np.array_equal(own[(own == user).any(axis=1)], pairs[(pairs == user).any(axis=1)])
        tables = reloaded if random.random() < 0.5 else tables


def test_a_commit_holds_only_the_pages_that_changed(tables):
    tables.users.fit_users(1000)
    tables = tables.reloaded()
    tables.users["wide"][500, 0] = 1
    assert len(tables.scope.checkpoint().changes.puts["users"]) == 1
    assert "users" not in tables.scope.checkpoint().changes.puts


def test_a_lookup_reads_little_of_a_large_state(tables):
    codes = tables.names.intern([f"u{number}" for number in range(10_000)])
    tables.users.fit_users(10_000)
    tables.users["wide"][:] = codes[:, None]
    tables.pairs.append(user=codes, friend=codes[::-1])
    tables.log[7].append(user=codes)
    tables.reloaded()

    read, sizes = tables.store.read, []

    def counting(scope, wanted):
        head, found = read(scope, wanted)
        sizes.extend(len(value) for entries in found.values() for value in entries.values())
        return head, found

    tables.store.read = counting
    partial = Tables(tables.store, Reach(user=1234))
    assert (partial.users["wide"][1234] == 1234).all()
    assert 1234 in partial.log[7]["user"]
    friends = partial.pairs["friend"][partial.pairs["user"] == 1234]
    assert partial.names.texts(friends).to_list() == ["u8765"]
    assert sum(sizes) < 25_000


def test_released_codes_are_used_again_least_first(tables):
    assert tables.names.intern(["a", "b", "a", "c"]).tolist() == [0, 1, 0, 2]
    tables.names.release(np.array([2, 0]))
    tables = tables.reloaded()
    assert tables.names.intern(["d", "b", "a", "e"]).tolist() == [0, 1, 2, 3]
    assert tables.names.texts(np.arange(4)).to_list() == ["d", "b", "a", "e"]
    store = tables.reloaded().store
    codes = [tables.names.stored_code(lambda wanted: store.read("s", wanted)[1], t) for t in "acd"]
    assert codes == [2, None, 0]


def test_days_cool_and_then_go(tables):
    for day in range(1, 11):
        tables.log[day].append(user=[day])
        tables.log.age(day + 1, stored=True)
        tables = tables.reloaded()
    assert tables.log.days() == [9, 10]
    assert Tables(tables.store, Reach(history=True)).log.days() == [6, 7, 8, 9, 10]
    logged = {bucket for bucket in tables.store.buckets()["s"] if bucket.startswith("log")}
    assert logged == {f"log:{day}" for day in range(6, 11)} | {"log:9:by-user", "log:10:by-user"}


def test_forgetting_reaches_recalled_history(tables):
    tables.log[1].append(user=[4, 5])
    tables.log.age(5, stored=True)
    tables = tables.reloaded()
    tables.scope.recall(tables.store)
    tables.log.forget(np.array([4]))
    assert tables.reloaded(Reach(history=True)).log[1]["user"].tolist() == [5]


def test_another_format_is_refused(tables):
    puts = {"manifest": {b"json": b'{"format": 99}'}}
    tables.store.commit(Commit("s", "", "1", Changes(puts=puts)))
    with pytest.raises(StateError, match="format 99"):
        Tables(tables.store)
