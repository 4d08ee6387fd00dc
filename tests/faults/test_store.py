"""Redis failing under workers, and state that moves between stores."""

import signal
from contextlib import closing

import pytest

from state import redis_store
from state.connect import open_store
from state.store import Changes, Commit
from stream.engine.population import _FORGET_EVERY_DAYS as SWEEP_DAYS
from stream.kafka import slot
from stream.lookup import describe_user
from tests.faults.deployment import habitus, write_lines, written
from tests.faults.events import crowd, daily, event, first_hour
from tests.faults.redis_setups import BadLink, Sharded, client
from tests.faults.results import DAY_LEVEL, assert_same, standing


@pytest.fixture
def link(tmp_path):
    """A Redis of the test's own, to break."""
    with BadLink(tmp_path / "redis") as link:
        yield link


def halves(feed):
    middle = len(feed.lines) // 2
    return feed.lines[:middle], feed.lines[middle:]


def keys_of(server, deployment):
    return client(server).keys(f"{{{deployment.namespace}.*")


def test_redis_stopping_mid_batch_skips_and_rejects_nothing(deploy, feed, link):
    deployment = deploy(feed.settings, state=link.url)
    worker = deployment.start()
    deployment.set_trap("hold", "copied")
    deployment.produce(feed.lines)
    deployment.wait((deployment.folder / "held").exists, "a commit to begin")
    link.server.stop(signal.SIGKILL)
    (deployment.folder / "held").unlink()
    deployment.logged(worker, "cannot reach Redis")
    link.server.start()
    assert_same(deployment.results(feed), feed.clean)


def test_a_commit_whose_reply_is_dropped_counts_once(deploy, feed, link):
    deployment = deploy(feed.settings, state=link.url)
    worker = deployment.start()
    deployment.settle()
    deployment.set_trap("hold", "copied")
    deployment.produce(feed.lines)
    deployment.wait((deployment.folder / "held").exists, "a commit to begin")
    link.dropping.set()
    (deployment.folder / "held").unlink()
    deployment.logged(worker, "working again")
    assert_same(deployment.results(feed), feed.clean)
    assert worker.log.count("starting at journal offset") == 2  # Neither reader had to reload.


def test_at_the_memory_limit_a_worker_pauses_writes_nothing_and_resumes(deploy, feed, link):
    deployment, (first, second) = deploy(feed.settings, state=link.url), halves(feed)
    worker = deployment.start()
    deployment.produce(first)
    deployment.catch_up()
    client(link.server).config_set("maxmemory", 1)
    before = deployment.ledger(), describe_user(feed.users[0], deployment.store)
    deployment.produce(second)
    deployment.logged(worker, "daily reader: paused")
    assert "maxmemory" in worker.log
    assert (deployment.ledger(), describe_user(feed.users[0], deployment.store)) == before
    client(link.server).config_set("maxmemory", 0)
    assert_same(deployment.results(feed), feed.clean)


def test_with_user_churn_the_stored_keys_level_off(deploy, redis):
    settings = '[friendship]\nhorizon = "5d"\n'
    deployment = deploy(settings, retention="5d", history="10d", late_horizon="2d")
    deployment.start()
    sizes = []
    for days in (range(SWEEP_DAYS), range(SWEEP_DAYS, 2 * SWEEP_DAYS)):
        deployment.produce([e for d in days for e in daily([f"{d}-{n}" for n in range(9)], [d])])
        deployment.catch_up(first_hour(days[-1]))
        keys = keys_of(redis, deployment)
        entries = sum(client(redis).hlen(key) for key in keys if "}:" in key)
        sizes.append((len(keys), entries))
    assert sizes[1] == pytest.approx(sizes[0], rel=0.1)


def test_a_policy_that_evicts_is_refused_and_lost_state_is_no_fresh_start(deploy, feed, link):
    deployment, server = deploy(feed.settings, state=link.url), client(link.server)
    server.config_set("maxmemory-policy", "allkeys-lru")
    assert "set it to noeviction" in deployment.cli("worker", check=False).stderr
    server.config_set("maxmemory-policy", "noeviction")

    worker = deployment.start()
    deployment.produce(feed.lines)
    deployment.catch_up()
    deployment.await_witness()
    server.flushall()
    deployment.logged(worker, "daily reader: the store has lost all its state")
    assert_same(deployment.results(feed), feed.clean)

    deployment.stop(worker)
    deployment.cluster.trim_journal(1, 2**42)
    server.flushall()
    refused = deployment.cli("worker", check=False)
    assert refused.returncode == 1 and "restore" in refused.stderr.splitlines()[-1]
    assert not server.keys()


def test_workers_carry_on_from_files_and_then_own_the_state(deploy, feed, redis):
    deployment, (past, live) = deploy(feed.settings, partitions=3), halves(feed)
    history = write_lines(deployment.folder / "history.jsonl", past)
    deployment.cli("run", history, "--out", "out")
    deployment.sent = len(past)
    deployment.produce(live)
    worker = deployment.start()
    deployment.catch_up(feed.clean.ledger.open_hour)
    from_files = written(deployment.folder / "out")
    found = feed.results(deployment.store, lambda n: from_files(n) + deployment.messages(n))
    assert_same(found, feed.clean)

    refused = deployment.cli("run", history, "--out", "out", check=False)
    assert refused.returncode == 1 and "workers own this state" in refused.stderr
    deployment.stop(worker)
    client(redis).delete(*keys_of(redis, deployment))
    assert "began with files" in deployment.cli("worker", check=False).stderr.splitlines()[-1]


@pytest.mark.parametrize("store", ["embedded", "redis"])
def test_a_killed_run_started_again_gives_the_outputs_of_one_run(
    tmp_path, feed, redis, namespace, store
):
    state, env = redis.url if store == "redis" else tmp_path / "s", {"HABITUS_NAMESPACE": namespace}
    (tmp_path / "habitus.toml").write_text(feed.settings)
    steps = [["published"], ["uploaded"] if store == "redis" else ["copied"]]
    for number, lines in enumerate(halves(feed)):
        run = "run", write_lines(tmp_path / f"{number}.jsonl", lines), "--out", "out"
        for step in steps[number]:
            (tmp_path / f"kill.{step}").touch()
            killed = habitus(
                tmp_path, *run, "--state", state, env=env, module="tests.faults.traps", check=False
            )
            assert killed.returncode == -signal.SIGKILL
        habitus(tmp_path, *run, "--state", state, env=env)
    lines_of = written(tmp_path / "out")
    with closing(open_store(state, namespace)) as stored:
        assert_same(feed.results(stored, lines_of), feed.clean, (*DAY_LEVEL, "next-action"))
    for name in ("next-action", "activity"):
        assert len(lines_of(name)) == len(written(feed.folder / "out")(name))


def test_a_backup_restores_to_either_store_and_replay_makes_up_the_rest(deploy, feed, redis):
    deployment, (first, second) = deploy(feed.settings), halves(feed)
    worker = deployment.start()
    deployment.produce(first)
    deployment.catch_up()
    deployment.cli("backup", "backup")
    deployment.produce(second)
    deployment.catch_up()
    deployment.stop(worker)
    assert "already holds state" in deployment.cli("restore", "backup", check=False).stderr

    client(redis).delete(*keys_of(redis, deployment))
    deployment.cli("restore", "backup")
    assert deployment.ledger().read == len(first)
    worker = deployment.start()
    assert_same(deployment.results(feed), feed.clean)
    assert "the store has lost commits" in worker.log

    deployment.cli("restore", "backup", "--state", "embedded", "--detach")
    rest = write_lines(deployment.folder / "rest.jsonl", second)
    deployment.cli("run", rest, "--state", "embedded", "--out", "out")
    with closing(open_store(deployment.folder / "embedded", deployment.namespace)) as store:
        assert_same(feed.results(store, lambda n: deployment.messages(n)), feed.clean, ())


def test_a_new_namespace_rebuilds_beside_the_old_one_on_the_same_servers(deploy, feed):
    old, new = deploy(feed.settings, partitions=2), deploy(feed.settings, live_readers=2)
    first, second = halves(feed)
    old.start()
    old.produce(first)
    old.catch_up()
    refused = old.cli("worker", env={"HABITUS_LIVE_READERS": "2"}, check=False).stderr
    assert refused.startswith("error: live_readers:") and "namespace" in refused

    new.start("--topic", old.topic)
    old.produce(second)
    new.sent = old.sent
    for deployment in (old, new):
        assert_same(deployment.results(feed), feed.clean)


def test_a_detached_backup_moves_to_a_new_journal_and_counts_nothing_twice(deploy, feed):
    old, new, (first, second) = deploy(feed.settings), deploy(feed.settings), halves(feed)
    old.start()
    old.produce(first)
    old.catch_up()
    old.cli("backup", new.folder / "backup")
    old.produce(second)
    new.cli("restore", "backup", "--from-namespace", old.namespace, "--detach")
    new.start("--topic", old.topic)
    new.sent = old.sent
    for deployment in (old, new):
        deployment.catch_up(feed.clean.ledger.open_hour)
    assert_same(feed.results(new.store, old.messages), feed.clean, ())
    assert standing(new.messages("activity")).items() <= standing(old.messages("activity")).items()


def test_an_erasure_survives_a_replay_and_a_rebalance(deploy, link):
    deployment, users = deploy(state=link.url, live_readers=2), ["forget-me", *crowd(5)]
    past = daily(users, range(4))
    first = deployment.start()
    deployment.produce(past)
    deployment.catch_up(first_hour(3))
    assert describe_user("forget-me", deployment.store)
    deployment.cli("erase", "forget-me")
    assert describe_user("forget-me", deployment.store) is None

    deployment.stop(first)
    client(link.server).flushall()
    deployment.start()
    deployment.start()
    deployment.produce([event("forget-me", 3, 20), *daily(crowd(5), [4])])
    deployment.settle()
    deployment.catch_up(first_hour(4))
    assert deployment.ledger().rejected == {"erased": 1}
    assert describe_user("u1", deployment.store)
    assert b"forget-me" not in deployment.stored_bytes()


def test_every_commit_stays_in_one_slot_of_a_redis_cluster(deploy, feed, tmp_path):
    with Sharded(tmp_path / "cluster") as cluster:
        deployment = deploy(feed.settings, state=cluster.url, live_readers=4)
        worker = deployment.start()
        deployment.set_trap("kill", "uploaded")
        deployment.produce(feed.lines)
        assert deployment.ended(worker) == -signal.SIGKILL
        worker = deployment.start()
        found = deployment.results(feed)
        assert_same(found, feed.clean)
        assert found.records["friendships"] and "CROSSSLOT" not in worker.log

        deployment.cli("backup", "backup")
        origin = "--from-namespace", deployment.namespace
        deployment.cli("restore", "backup", *origin, env={"HABITUS_NAMESPACE": "copy"})
        with closing(open_store(cluster.url, "copy")) as copy:
            assert_same(feed.results(copy, deployment.messages), found)

        cluster.fail_over()
        deployment.produce([b"one more"])
        deployment.catch_up()


def test_the_journal_is_trimmed_a_margin_behind_the_slowest_reader(deploy, monkeypatch):
    deployment = deploy()
    worker = deployment.start()
    deployment.wait(lambda: min(deployment.position(n).offset for n in ("live", "daily")) > 2, "3")
    deployment.stop(worker)
    journal = deployment.cluster.name("journal"), 0
    oldest = min(deployment.position(name).offset for name in ("live", "daily"))
    firsts = []
    for margin_s in (slot.JOURNAL_MARGIN_S, 0):
        monkeypatch.setattr(slot, "JOURNAL_MARGIN_S", margin_s)
        slot.Slot("daily", deployment.config, deployment.cluster, deployment.store)._trim_if_due()
        firsts.append(deployment.cluster.first_offsets([journal])[journal])
    assert firsts == [0, oldest - 1]


def test_a_staged_commit_is_atomic_and_safe_to_repeat(link):
    large = {b"%d" % n: bytes([n]) * (1 << 20) for n in range(redis_store.STAGE_FROM_BYTES >> 20)}
    with closing(open_store(link.url, "staged")) as store:
        store.commit(Commit("s", "", "1", Changes(puts={"old": {b"0": b"x", b"kept": b"y"}})))
        commit = Commit("s", "1", "2", Changes(puts={"old": large, "new": large}))
        link.dropping.set()
        with pytest.raises(redis_store.UnavailableError):
            store.commit(commit)
        store.commit(commit)
        with pytest.raises(redis_store.FencedError):
            store.commit(Commit("s", "1", "3", Changes(puts={"other": large})))
        found = store.read("s", {"old": None, "new": None})
    assert found == ("2", {"old": large | {b"kept": b"y"}, "new": large})
    server = client(link.server)
    assert {key: server.ttl(key) for key in server.scan_iter()} == dict.fromkeys(
        ["{staged.s}", "{staged.s}:old", "{staged.s}:new"], -1
    )
