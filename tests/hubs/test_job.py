import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import polars as pl

import habitus
from habitus import HabitusError, scoring
from state.connect import open_store
from stream.scoring.latest import top_risk, user_scores
from stream.scoring.lease import Lease
from stream.scoring.periodic import repeat
from stream.scoring.registry import Registry
from tests.hubs.campus import LAST, settings_of


def test_a_lease_is_exclusive_until_its_holder_leaves_or_dies(store):
    with Lease(store, "grade") as first:
        assert first.claim()
        assert not Lease(store, "grade").claim()
        assert Lease(store, "books").claim()
    assert Lease(store, "grade").claim()  # This holder never renews, like one that was killed.
    heir = Lease(store, "grade", term_s=0.05)
    assert not heir.claim()
    time.sleep(0.06)
    assert heir.claim()


def test_a_failed_round_is_tried_again(store, caplog):
    failures, delivered, stop = [HabitusError("away")], [], threading.Event()

    def compute():
        if failures:
            raise failures.pop()
        stop.set()
        return "scores"

    repeat(Lease(store, "grade"), 0.01, compute, delivered.append, stop)
    assert delivered == ["scores"]
    assert "failed: away" in caplog.text


def test_one_of_two_jobs_runs_follows_a_promotion_and_is_replaced_when_killed(
    trained, state, store, tmp_path
):
    registry = Registry(store)
    first = registry.lineage("grade").serving
    fits = (first.trial, first.final)
    weights = {fit.name: registry.weights("grade", first, fit) for fit in fits}
    registry.add(trained[2], *fits, weights, None)

    with ExitStack() as jobs:

        def start(out):
            command = [sys.executable, "-m", "habitus", "score", "grade", "--state", state]
            command += ["--day", "2", "--every", "2s", "--out", tmp_path / out]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            job = jobs.enter_context(subprocess.Popen(command, **pipes))
            jobs.callback(job.kill)
            return job

        def await_line(job, text):
            assert any(text in line for line in job.stdout)

        runner = start("runner")
        await_line(runner, "with version 1")
        heir = start("heir")
        await_line(heir, "standing by")
        registry.promote("grade", 2)
        await_line(runner, "with version 2")
        assert not (tmp_path / "heir").exists()

        runner.kill()
        await_line(heir, "with version 2")
        heir.terminate()
        assert (runner.wait(), heir.wait()) == (-signal.SIGKILL, 0)

    before, after = (pl.read_ndjson(tmp_path / out / "scores.jsonl") for out in ("runner", "heir"))
    assert after.select("id", "version", "value").equals(before.select("id", "version", "value"))
    assert {record["model"] for record in top_risk(store, "grade", 400)} == {2}


def test_the_commands_report_write_and_switch(state, habitus_cli, tmp_path):
    trained = habitus_cli("train", "aid", "--state", state)
    assert "Version 1 now serves" in trained.stdout, trained.stderr
    assert "Possible leaks" in trained.stdout

    arguments = ("--term", LAST, "--top", 3, "--out", "out", "--format", "parquet", "--json")
    summary = json.loads(habitus_cli("score", "aid", "--state", state, *arguments).stdout)
    written = pl.read_parquet(tmp_path / "out" / "scores.parquet")
    assert summary["top"] == written.sort("p_risk", descending=True).head(3).to_dicts()

    listed = json.loads(habitus_cli("models", "--state", state, "--json").stdout)
    assert [(each["task"], each["serving"]) for each in listed] == [("aid", True), ("grade", True)]
    refused = habitus_cli("models", "aid", "--rollback", "--state", state)
    assert refused.stderr == "error: no other version of aid served before this one\n"


def test_without_torch_one_line_says_what_to_install(state):
    program = (
        "import sys; sys.modules['torch'] = None\n"
        "from stream.scoring.latest import user_scores\n"
        "from habitus.cli import main; main()"
    )
    command = [sys.executable, "-c", program, "train", "grade", "--state", state]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr.count("\n") == 1
    assert "pip install '.[train]'" in result.stderr


def test_the_periodic_job_publishes_from_redis_to_kafka(
    kafka, redis, namespace, habitus_cli, tmp_path
):
    campus = habitus.simulate(60, 8, 2)
    settings = settings_of(campus) | {"namespace": namespace}
    habitus.run(campus.events(), config=settings, outcomes=campus.outcomes, state=redis.url)
    scoring.train("grade", state=redis.url, config={"namespace": namespace})

    (tmp_path / "habitus.toml").write_text(f'namespace = "{namespace}"')
    command = [sys.executable, "-u", "-m", "habitus", "score", "grade", "--every", "1h"]
    command += ["--state", redis.url, "--kafka", kafka.address]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as job:
        first_line = job.stdout.readline()
        job.terminate()
    assert first_line.startswith("Scored 60 users")
    assert job.returncode == 0

    lines = habitus_cli("tail", "scores", "--kafka", kafka.address, "--no-follow").stdout
    store = open_store(redis.url, namespace)
    published = map(json.loads, lines.splitlines())
    kept = [record for user in campus.profiles["user"] for record in user_scores(store, user)]
    assert {r["id"]: r for r in published} == {r["id"]: r for r in kept}
    assert Lease(store, "grade").claim()
