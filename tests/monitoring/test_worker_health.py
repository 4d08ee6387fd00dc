import os
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import pytest

from habitus.monitoring.endpoint import exposed
from habitus.monitoring.worker_health import LONGEST_COMPUTING_S, WorkerHealth
from habitus.server import Tokens
from state.errors import UnavailableError
from stream.duty import Duty, Health
from tools.services import free_port

NOW_S = 10_000.0
TOKEN, PUSH_TOKEN = "r" * 16, "p" * 16


def watching(duty):
    health = WorkerHealth(lambda: NOW_S)
    health.watch({"daily": Health(NOW_S)})
    health.watch({"daily": duty})
    return health


def get(port, path, **headers):
    return httpx.get(f"http://127.0.0.1:{port}{path}", headers=headers, trust_env=False)


@pytest.mark.parametrize(
    ("duty", "alive", "ready"),
    [
        pytest.param(Health(NOW_S - 1), 200, 200, id="working"),
        pytest.param(Health(NOW_S - 600, computing=True), 200, 200, id="a long day close"),
        pytest.param(Health(NOW_S - 5, trouble_since_s=NOW_S - 5), 200, 200, id="a short outage"),
        pytest.param(Health(NOW_S - 90, trouble_since_s=NOW_S - 90), 200, 503, id="Kafka is away"),
        pytest.param(Health(NOW_S, trouble_since_s=NOW_S - 90), 200, 503, id="commits fail"),
        pytest.param(Health(NOW_S - 90), 503, 503, id="hung"),
        pytest.param(
            Health(NOW_S - LONGEST_COMPUTING_S - 1, True), 503, 503, id="an endless close"
        ),
    ],
)
def test_probes_tell_slow_from_stuck(duty, alive, ready):
    with exposed(watching(duty), "127.0.0.1", port := free_port(), Tokens()):
        assert get(port, "/healthz").status_code == alive
        assert get(port, "/readyz").status_code == ready
        assert f"habitus_worker_ready {float(ready == 200)}" in get(port, "/metrics").text


def test_a_worker_is_ready_only_once_it_has_joined_its_group():
    health = WorkerHealth(lambda: NOW_S)
    health.watch({"group": Health(NOW_S, trouble_since_s=NOW_S)})
    assert (health.hung(), health.problems()) == ([], ["starting"])
    health.watch({"group": Health(NOW_S)})
    health.watch({"group": Health(NOW_S, trouble_since_s=NOW_S)})  # A later rebalance.
    assert health.problems() == []


def test_a_duty_that_hangs_is_found_and_changing_trouble_is_one_outage():
    class Hanging(Duty):
        def serve(self):
            self.beat()
            self.stop.wait()

    duty, health = Hanging("router"), WorkerHealth(lambda: time.monotonic() + 90)
    duty.start()
    health.watch({"router": duty.health()})
    duty.stop.set()
    assert health.hung()[0].startswith("router: no progress")

    duty.report(UnavailableError("refused"))
    began_s = duty.health().trouble_since_s
    duty.report(UnavailableError("timed out"))
    assert duty.health().trouble_since_s == began_s is not None
    duty.report(None)
    assert duty.health().trouble_since_s is None


def test_metrics_need_the_read_token_and_probes_do_not():
    tokens = Tokens(read=[TOKEN], push=[PUSH_TOKEN])
    with exposed(watching(Health(NOW_S)), "127.0.0.1", port := free_port(), tokens):
        assert get(port, "/metrics").status_code == 401
        assert get(port, "/metrics", authorization=f"Bearer {PUSH_TOKEN}").status_code == 403
        assert get(port, "/metrics", authorization=f"Bearer {TOKEN}").status_code == 200
        assert get(port, "/readyz").json() == {"ready": True}


def test_other_sites_in_a_browser_are_refused():
    with exposed(watching(Health(NOW_S)), "127.0.0.1", port := free_port(), Tokens()):
        assert get(port, "/metrics", host="elsewhere.invalid").status_code == 403


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host", "0.0.0.0", "--metrics-port", free_port()], "HABITUS_READ_TOKEN"),
        (["--host", "127.0.0.1"], "--metrics-port"),
    ],
    ids=["no token", "no port"],
)
def test_a_bad_address_is_refused_before_anything_starts(habitus_cli, tmp_path, options, cause):
    done = habitus_cli("worker", "--kafka", f"127.0.0.1:{free_port()}", "--state", "s", *options)
    assert done.returncode == 1
    assert done.stderr.startswith("error: --host") and cause in done.stderr
    assert not (tmp_path / "s").exists()


def test_a_real_worker_becomes_ready_and_lists_its_duties(kafka, redis, namespace):
    port, deadline_s = free_port(), time.monotonic() + 180
    settings = {"NAMESPACE": namespace, "KAFKA": kafka.address, "STATE": redis.url}
    variables = {f"HABITUS_{key}": text for key, text in (settings | {"OPERATORS": "[]"}).items()}
    command = [sys.executable, "-m", "habitus", "worker", "--metrics-port", str(port)]
    with subprocess.Popen(command, env=os.environ | variables) as worker:
        try:
            while worker.poll() is None and time.monotonic() < deadline_s:
                with suppress(httpx.TransportError):
                    if get(port, "/readyz").is_success:
                        break
                time.sleep(0.2)
            text = get(port, "/metrics").text
        finally:
            worker.terminate()
    assert "habitus_worker_ready 1.0" in text
    for duty in ("router", "live", "daily", "group"):
        assert f'habitus_duty_trouble_seconds{{duty="{duty}"}} 0.0' in text
    assert worker.returncode == 0
