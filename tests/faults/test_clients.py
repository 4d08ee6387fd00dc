"""Where a client library or a server does not do what one would assume."""

import logging
import subprocess
from contextlib import closing

import pytest

from state.connect import open_store
from state.errors import HabitusError, SettingsError, StateError, UnavailableError
from state.store import Changes, Commit
from stream.config import Config
from stream.kafka.cluster import Cluster
from tests.conftest import require
from tests.faults.deployment import wait_for
from tests.faults.redis_setups import BadLink, client
from tools import services


def putting(parent, id):
    return Commit("s", parent, id, Changes(puts={"b": {b"alice": b"1"}}))


def test_a_journal_that_can_lose_records_is_named(deploy, caplog):
    own, foreign = deploy(), deploy()
    foreign.create("journal", unclean_leader_election_enable="true")
    for deployment in (own, foreign):
        deployment.cluster.create_own_topics()
        deployment.cluster.check_journal()
    advice = f"{foreign.cluster.name('journal')} can lose records: set"
    assert sorted(text for text in caplog.messages if "can lose" in text) == [
        f"{advice} retention.ms=-1, not 604800000",
        f"{advice} unclean.leader.election.enable=false, not true",
    ]


def test_a_broker_without_topic_ids_is_refused(deploy, kafka, monkeypatch):
    deployment, settings = deploy(), Cluster.kafka_python_settings
    as_old = {"api_version": (2, 7)}
    monkeypatch.setattr(Cluster, "kafka_python_settings", lambda self: settings(self) | as_old)
    with (
        closing(Cluster(kafka.address, deployment.config)) as cluster,
        pytest.raises(HabitusError, match=r"2\.8 or later"),
    ):
        cluster.topics([deployment.topic])


def test_a_coordinator_and_a_controller_that_have_moved_are_found(deploy):
    deployment, gone = deploy(), 99
    cluster = deployment.cluster
    wait_for(lambda: cluster.routed_offsets() == {}, "the group's coordinator")
    known = cluster._admin._manager.cluster._coordinators
    assert known
    known.update(dict.fromkeys(known, gone))
    assert cluster.routed_offsets() == {}
    cluster._admin._controller_id = gone
    cluster.create_own_topics()
    assert cluster.topics([cluster.name("journal")])[0].partitions == 1


def test_a_topic_that_cannot_be_made_is_named_with_the_cause(deploy, monkeypatch):
    monkeypatch.setattr("stream.kafka.cluster._KEPT", {"cleanup.policy": "never"})
    with pytest.raises(HabitusError, match=r"cannot create \w+\.journal: .*cleanup\.policy"):
        deploy().cluster.create_own_topics()


def test_each_server_of_a_list_may_have_a_scheme_and_spaces(kafka):
    with closing(Cluster(f"kafka://{kafka.address}, kafka://{kafka.address}", Config({}))) as found:
        assert found.servers == [kafka.address] * 2


def test_an_encrypted_key_is_refused_and_no_password_is_asked_for(kafka, tmp_path):
    require("openssl")
    command = "openssl req -x509 -newkey ed25519 -passout pass:word -subj /CN=t -keyout k -out c"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    files = {"cert_file": str(tmp_path / "c"), "key_file": str(tmp_path / "k")}
    with pytest.raises(SettingsError, match="unencrypted"):
        Cluster(kafka.address, Config({"kafka": files}))


def test_a_writer_follows_its_address_to_the_new_primary(tmp_path):
    with BadLink(tmp_path / "old") as link, services.Redis(tmp_path / "new") as new:
        store = open_store(link.url, "moved")
        client(link.server).replicaof("127.0.0.1", new.port)
        link.server = new
        with pytest.raises(UnavailableError, match=r"read.?only"):
            store.commit(putting("", "1"))
        store.commit(putting("", "1"))
        assert client(new).get("{moved.s}") == "1"
        store.close()


def test_an_error_of_redis_quotes_no_id(redis, namespace):
    client(redis).set(f"{{{namespace}.s}}:b", "no hash")
    with closing(open_store(redis.url, namespace)) as store, pytest.raises(HabitusError) as raised:
        store.read("s", {"b": [b"alice"]})
    assert "WRONGTYPE" in str(raised.value) and "alice" not in str(raised.value)


def test_a_writer_is_warned_once_that_redis_keeps_no_log(tmp_path, caplog):
    with (
        services.Redis(tmp_path, settings=["appendonly no"]) as server,
        closing(open_store(server.url, "volatile")) as store,
    ):
        store.read("s", {})
        assert not caplog.records
        store.commit(putting("", "1"))
        store.commit(putting("1", "2"))
    (record,) = caplog.records
    assert record.levelno == logging.WARNING and "appendonly yes" in record.message


def test_a_sentinel_is_not_taken_for_a_store(tmp_path):
    with services.Sentinel(tmp_path) as server, pytest.raises(StateError, match=r"redis\+sentinel"):
        open_store(server.url, "habitus")


@pytest.mark.parametrize("url", ["redis://127.0.0.1:{}/habitus", "redis+cluster://127.0.0.1:{}/3"])
def test_a_database_that_cannot_be_had_is_not_taken_for_the_first(redis, url):
    with pytest.raises(SettingsError, match="expected a folder, or a URL"):
        open_store(url.format(redis.port), "habitus")


@pytest.mark.parametrize("protocol", [2, 3])
def test_either_protocol_of_redis_works(redis, namespace, monkeypatch, protocol):
    monkeypatch.setattr("state.redis_store.STAGE_FROM_BYTES", 1)
    monkeypatch.setattr("state.redis_store.SWAP_FROM_BYTES", 1)
    with closing(open_store(f"{redis.url}?protocol={protocol}", namespace)) as store:
        store.commit(putting("", "1"))
        for keys in (None, [b"alice", b"bob"]):
            assert store.read("s", {"b": keys}) == ("1", {"b": {b"alice": b"1"}})
