"""Another producer, a real broker and a real store give what `habitus run` gives."""

import json
import signal
import subprocess

import polars as pl
import pytest

from tests.conftest import require
from tests.faults.deployment import Feed, json_lines, user_of
from tests.faults.results import DAY_LEVEL, assert_same, standing


@pytest.fixture(scope="module")
def campus(request, tmp_path_factory):
    """The real campus set, or the simulated one where it is absent."""
    try:
        folder = request.getfixturevalue("data") / "campus"
    except pytest.skip.Exception:
        return request.getfixturevalue("feed")
    lines = json_lines([pl.read_parquet(folder / "events.parquet")])
    return Feed(tmp_path_factory.mktemp("campus"), lines, (folder / "habitus.toml").read_text())


def kcat(deployment, lines):
    require("kcat")
    keyed = b"".join(b"%s\t%s\n" % ((user_of(line) or "").encode(), line) for line in lines)
    where = ["-b", deployment.cluster.address, "-t", deployment.topic]
    ordered = ["-X", "enable.idempotence=true"]
    subprocess.run(["kcat", "-P", *where, *ordered, "-K", "\t"], input=keyed, check=True)
    deployment.sent += len(lines)


def through_a_kill(deployment, campus):
    half = len(campus.lines) // 2
    kcat(deployment, campus.lines[: half // 2])
    worker = deployment.start()
    deployment.catch_up()
    deployment.set_trap("kill", "copied")
    kcat(deployment, campus.lines[half // 2 : half])
    assert deployment.ended(worker) == -signal.SIGKILL
    kcat(deployment, campus.lines[half:])
    deployment.start()
    return deployment.results(campus)


def test_one_partition_gives_every_record_of_a_file_run_through_a_kill(deploy, campus):
    deployment = deploy(campus.settings)
    found = through_a_kill(deployment, campus)
    assert_same(found, campus.clean, (*DAY_LEVEL, "next-action"))

    tailed = deployment.cli("tail", "friendships", "--no-follow").stdout
    assert standing(tailed.splitlines()) == campus.clean.records["friendships"] != {}
    (first,) = deployment.cli("tail", "next-action", "--limit", 1).stdout.splitlines()
    assert json.loads(first) == next(iter(found.records["next-action"].values()))


def test_partitions_keyed_by_user_give_the_same_days_through_a_kill(deploy, campus):
    found = through_a_kill(deploy(campus.settings, partitions=6, idle_after="5s"), campus)
    assert_same(found, campus.clean)
    assert found.records["next-action"].keys() == campus.clean.records["next-action"].keys()
