"""Today's code opens the state that each release stored, and carries on from it."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import habitus
from state.connect import open_store
from stream.engine.reader import Reader
from stream.engine.stored import stored_config
from tests.stored.make import day_level

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


@pytest.fixture
def expected(release):
    return json.loads((release / "expected.json").read_text())


def roughly(value):
    """Allow for another processor's rounding, at any depth."""
    if isinstance(value, dict):
        return {key: roughly(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [roughly(inner) for inner in value]
    return pytest.approx(value, rel=1e-4, abs=1e-5) if isinstance(value, float) else value


def test_the_first_release_is_among_them():
    assert "0.1.0" in [folder.name for folder in RELEASES]


def test_every_reader_loads_whole(release, expected):
    with closing(open_store(release / "state", "habitus", create=False)) as store:
        config = stored_config(store)
        readers = [Reader(name, config, store) for name in config.readers]
    assert {reader.ledger.tally().applied for reader in readers} == {expected["applied"]}


def test_a_user_is_described_as_then(release, expected):
    then = expected["user"]
    now = habitus.user(then["user"], state=release / "state")
    assert {key: now[key] for key in then} == roughly(then)


def test_carrying_on_gives_the_results_of_an_unbroken_run(release, expected):
    results = habitus.run(
        release / "rest.csv", config=release / "habitus.toml", state=release / "state", final=True
    )
    assert day_level(results) == roughly(expected["records"])
    assert len(results.next_action) == results.summary.applied == results.summary.read > 0
