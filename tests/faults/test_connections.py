"""Servers that are secured, absent or refusing."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import polars as pl
import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from state.connect import open_store
from state.errors import HabitusError, UnavailableError
from state.store import Changes, Commit
from stream.config import Config
from stream.kafka.cluster import Cluster
from stream.kafka.router import Router
from stream.kafka.slot import Slot
from stream.scoring.outputs import publish_scores
from tests.conftest import require
from tests.faults.deployment import PATIENCE_S, habitus, wait_for, write_lines
from tests.faults.events import crowd, daily, first_hour
from tests.faults.redis_setups import client
from tools import services

SECRET, WRONG = "s3cret-word", "wr0ng-word"
ACL = f"user habitus on >{SECRET} ~{{*.*}}* +@all -@dangerous +info"


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """A key and its self-signed certificate for 127.0.0.1, for servers and clients alike."""
    require("openssl")
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    key, cert, both = (folder / f"{name}.pem" for name in ("key", "cert", "both"))
    both.write_text(key.read_text() + cert.read_text())
    return {"key": key, "cert": cert, "both": both}


def tls_lines(pem, port):
    files = [f"tls-{kind}-file {pem['both']}" for kind in ("cert", "key", "ca-cert")]
    return [f"tls-port {port}", *files, "tls-auth-clients no"]


@pytest.fixture(scope="module")
def secure_redis(tmp_path_factory, pem):
    """Return the URL of a Redis with TLS and an ACL."""
    port = services.free_port()
    settings = [*tls_lines(pem, port), ACL, "user default off"]
    with services.Redis(tmp_path_factory.mktemp("secure-redis"), settings=settings):
        yield f"rediss://habitus:{SECRET}@127.0.0.1:{port}/0?ssl_ca_certs={pem['cert']}"


@pytest.fixture(scope="module")
def secure_kafka(tmp_path_factory, pem):
    """A broker with two more listeners, `sasl` (over TLS) and `mutual` (client certificates)."""
    require("java", "mvn")
    server = services.Kafka(tmp_path_factory.mktemp("secure-kafka"))
    server.sasl, server.mutual = (f"127.0.0.1:{services.free_port()}" for _ in range(2))
    listeners = f"PLAINTEXT://{server.address},SASL_SSL://{server.sasl},SSL://{server.mutual}"
    jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config=org.apache.kafka.common.security.{};"
    server.settings = [
        f"listeners={listeners},CONTROLLER://{{controller}}",
        f"advertised.listeners={listeners}",
        "listener.security.protocol.map="
        "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL",
        "auto.create.topics.enable=false",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found=true",
        "group.min.session.timeout.ms=2000",
        "ssl.keystore.type=PEM",
        f"ssl.keystore.location={pem['both']}",
        "ssl.truststore.type=PEM",
        f"ssl.truststore.location={pem['cert']}",
        "listener.name.ssl.ssl.client.auth=required",
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512",
        jaas.format("plain", f'plain.PlainLoginModule required user_habitus="{SECRET}"'),
        jaas.format("scram-sha-512", "scram.ScramLoginModule required"),
    ]
    with server:
        admin = AdminClient({"bootstrap.servers": server.address})
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion("habitus", scram, SECRET.encode())
        admin.alter_user_scram_credentials([user])["habitus"].result(PATIENCE_S)
        yield server


def sasl(secure_kafka, pem, password=SECRET, mechanism="PLAIN"):
    return {
        "HABITUS_KAFKA": secure_kafka.sasl,
        "HABITUS_KAFKA_CA_FILE": str(pem["cert"]),
        "HABITUS_KAFKA_SASL_MECHANISM": mechanism,
        "HABITUS_KAFKA_USERNAME": "habitus",
        "HABITUS_KAFKA_PASSWORD": password,
    }


@pytest.mark.parametrize("login", ["PLAIN", "SCRAM-SHA-512", "certificate"])
def test_secured_servers_work_and_no_secret_shows(deploy, secure_kafka, secure_redis, pem, login):
    env = sasl(secure_kafka, pem, mechanism=login)
    if login == "certificate":
        files = {"CA": "cert", "CERT": "cert", "KEY": "key"}
        env = {f"HABITUS_KAFKA_{key}_FILE": str(pem[name]) for key, name in files.items()}
        env["HABITUS_KAFKA"] = secure_kafka.mutual
    deployment = deploy(kafka=secure_kafka, state=secure_redis, env=env)
    worker = deployment.start()
    deployment.produce(daily(crowd(3), [0, 1]))
    deployment.catch_up(first_hour(1))
    commands = [("tail", "features", "--no-follow")]
    if login == "PLAIN":
        path = write_lines(deployment.folder / "more.jsonl", daily(crowd(3), [1]))
        commands += [("send", path), ("status", "--json"), ("backup", "backup")]
    shown = [deployment.cli(*command) for command in commands]
    deployment.stop(worker)
    assert len(shown[0].stdout.splitlines()) == 3
    assert SECRET not in worker.log + "".join(done.stdout + done.stderr for done in shown)
    assert SECRET.encode() not in deployment.stored_bytes()


def test_a_slot_that_the_broker_did_not_list_is_soon_handed_out(deploy, secure_kafka):
    deployment = deploy(kafka=secure_kafka)  # It makes no topic unasked.
    worker, slots = deployment.start(), deployment.cluster.name("slots-daily")
    deployment.settle()
    deployment.admin.delete_topics([slots])[slots].result(PATIENCE_S)
    deployment.wait(lambda: worker.slots == {"live"}, "the slot to go")
    deployment.create("slots-daily")
    deployment.settle()


def forbid(deployment, kind, name, operation):
    """Deny everyone one operation on a topic or group, and wait until the broker knows."""
    resource = kind, deployment.cluster.name(name), "literal", "User:*", "*"
    rules = [AclBinding(*resource, "all", "allow"), AclBinding(*resource, operation, "deny")]
    for answer in deployment.admin.create_acls(rules).values():
        answer.result(PATIENCE_S)
    asked = AclBindingFilter(*resource, "any", "any")
    wait_for(lambda: len(deployment.admin.describe_acls(asked).result()) == 2, "the rules")


def failure_of(duty):
    duty.start()
    duty.join(PATIENCE_S)
    duty.stop.set()
    assert isinstance(duty.failure, HabitusError)
    return str(duty.failure)


def test_a_missing_right_is_named_and_not_tried_for_ever(deploy, secure_kafka):
    deployment = deploy(kafka=secure_kafka)
    cluster, config = deployment.cluster, deployment.config
    cluster.create_own_topics()
    forbid(deployment, "group", "workers", "read")
    done = deployment.cli("worker", "--role", "daily", check=False)
    assert done.returncode == 1 and "GroupAuthorizationFailed" in done.stderr.splitlines()[-1]

    forbid(deployment, "topic", "journal", "read")
    assert "authorization failed" in failure_of(Slot("daily", config, cluster, deployment.store))

    forbid(deployment, "group", "routers", "read")
    router = Router(config, cluster, [deployment.topic], "earliest")
    assert "Group authorization failed" in failure_of(router)

    forbid(deployment, "topic", "scores", "write")
    with pytest.raises(HabitusError, match=r"\.scores at .*authorization") as raised:
        publish_scores(pl.DataFrame({"user": ["u"]}), cluster)
    assert not isinstance(raised.value, UnavailableError)

    forbid(deployment, "group", "readers.live", "describe")
    assert f"{deployment.namespace}.readers.live" in refusal(cluster.committed, "readers.live")


def test_each_failure_to_connect_is_one_clear_line(
    tmp_path, kafka, redis, secure_kafka, secure_redis, pem
):
    nobody = f"127.0.0.1:{services.free_port()}"
    path = write_lines(tmp_path / "events.jsonl", daily(crowd(3), [0]))
    of_kafka = [["worker"], ["send", path], ["tail", "features"], ["status"]]
    of_redis = [["worker"], ["user", "u1"], ["status"]]
    absent = [["worker", "--topic", "absent"], ["send", path, "--topic", "absent"]]
    cases = [
        (of_kafka, {"HABITUS_KAFKA": nobody}, f"cannot reach Kafka at {nobody}"),
        (of_kafka, sasl(secure_kafka, pem, WRONG), "refused the credentials"),
        (of_redis, {"HABITUS_STATE": f"redis://:{WRONG}@{nobody}"}, "cannot reach Redis"),
        (of_redis, {"HABITUS_STATE": secure_redis.replace(SECRET, WRONG)}, "the credentials"),
        ([*absent, ["tail", "absent"]], {}, "has no topic"),
    ]
    base = {"HABITUS_KAFKA": kafka.address, "HABITUS_STATE": redis.url, "HABITUS_NAMESPACE": "none"}
    with ThreadPoolExecutor(4) as threads:
        runs = [
            (threads.submit(habitus, tmp_path, *command, env=base | env, check=False), cause)
            for commands, env, cause in cases
            for command in commands
        ]
    for run, cause in runs:
        done = run.result()
        assert (done.returncode, done.stdout) == (1, ""), done
        assert done.stderr.startswith("error: ") and done.stderr.count("\n") == 1, done
        assert cause in done.stderr and WRONG not in done.stderr, done


def refusal(connect, *arguments):
    with pytest.raises(HabitusError) as raised:
        connect(*arguments)
    message = str(raised.value)
    assert "\n" not in message and SECRET not in message and WRONG not in message
    return message


def test_kafka_refusals_name_their_cause(secure_kafka, pem):
    login = {"username": "habitus", "password": SECRET, "ca_file": str(pem["cert"])}
    cases = [
        (secure_kafka.sasl, login | {"sasl_mechanism": "SCRAM-SHA-512", "password": WRONG}, "cred"),
        (secure_kafka.sasl, login | {"sasl_mechanism": "SCRAM-SHA-256"}, "mechanism"),
        (secure_kafka.sasl, login | {"ca_file": None, "tls": True}, "certificate"),
        (secure_kafka.sasl, {}, "needs TLS"),
        (secure_kafka.mutual, {"ca_file": login["ca_file"]}, "certificate"),
    ]
    with ThreadPoolExecutor(len(cases)) as threads:
        refusals = [threads.submit(refusal, Cluster, a, Config({"kafka": k})) for a, k, _ in cases]
    for found, (_, _, cause) in zip(refusals, cases, strict=True):
        assert cause in found.result()


def check_login(url):
    with closing(open_store(url, "login")) as store:
        store.commit(Commit("s", "", "1", Changes(puts={"b": {b"k": b"v"}})))
        assert store.read("s", {"b": None}) == ("1", {"b": {b"k": b"v"}})
        assert store.buckets() == {"s": ["b"]}
    assert "refused the credentials" in refusal(open_store, url.replace(SECRET, WRONG, 1), "login")
    assert "certificate" in refusal(open_store, url.replace("ssl_ca_certs", "client_name"), "login")


def test_sentinel_with_tls_and_passwords(tmp_path, pem):
    port, sentinel_port = services.free_port(), services.free_port()
    watching = [
        *tls_lines(pem, sentinel_port),
        "tls-replication yes",
        f"requirepass {SECRET}",
        f"sentinel monitor main 127.0.0.1 {port} 1",
    ]
    with (
        services.Redis(tmp_path / "primary", settings=[*tls_lines(pem, port), ACL]),
        services.Sentinel(tmp_path / "sentinel", settings=watching),
    ):
        servers = f"127.0.0.1:{services.free_port()},127.0.0.1:{sentinel_port}"  # One is down.
        query = f"ssl_ca_certs={pem['cert']}&sentinel_password={SECRET}"
        url = f"rediss+sentinel://habitus:{SECRET}@{servers}/main/0?{query}"
        check_login(url)
        assert "other" in refusal(open_store, url.replace("/main/", "/other/"), "login")
        wrong = url.replace(f"={SECRET}", f"={WRONG}")
        assert "sentinel_password" in refusal(open_store, wrong, "login")


def test_cluster_with_tls_and_an_acl(tmp_path, pem):
    port = services.free_port()
    bus = f"cluster-port {services.free_port()}"
    settings = [*tls_lines(pem, port), ACL, "cluster-enabled yes", "tls-cluster yes", bus]
    with services.Redis(tmp_path, settings=[*settings, "cluster-announce-ip 127.0.0.1"]) as server:
        client(server).execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_for(lambda: client(server).cluster("info")["cluster_state"] == "ok", "the slots")
        check_login(
            f"rediss+cluster://habitus:{SECRET}@127.0.0.1:{port}?ssl_ca_certs={pem['cert']}"
        )
        assert "redis+cluster" in refusal(open_store, server.url, "login")


@pytest.mark.parametrize(
    "url",
    [
        "redis://:{}/x@127.0.0.1:{}",
        "redis://user:{}#x@127.0.0.1:{}",
        "redis://:{}?x@127.0.0.1:{}",
        "http://:{}@127.0.0.1:{}",
        "redis+sentinel://:{}@127.0.0.1:{}/main",
        "redis+cluster://:{}@127.0.0.1:{}",
        "redis://:{}@127.0.0.1:{}?no_such_option=1",
    ],
)
def test_a_bad_url_does_not_show_its_password(url):
    refusal(open_store, url.format(SECRET, services.free_port()), "habitus")
