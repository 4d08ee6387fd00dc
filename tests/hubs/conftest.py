import shutil
from contextlib import closing

import polars as pl
import pytest

import habitus
from habitus import scoring
from state.connect import open_store
from stream.config import Config
from stream.scoring.history import History
from stream.scoring.samples import labelled_periods
from stream.scoring.subject import Subject
from tests.hubs.campus import LAST, build


@pytest.fixture(scope="session")
def campus():
    return habitus.simulate(400, 28, 3)


@pytest.fixture(scope="session")
def trained(campus, tmp_path_factory):
    """The state's folder, the run's results and the report on `grade`. Do not change the state."""
    folder = tmp_path_factory.mktemp("trained")
    strangers = pl.DataFrame({"user": ["newcomer"], "school": ["astrology"]})
    results = build(
        campus, folder, profiles=pl.concat([campus.profiles[20:], strangers], how="diagonal")
    )
    return folder, results, scoring.train("grade", state=folder)


@pytest.fixture
def state(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "state")


@pytest.fixture
def store(state):
    with closing(open_store(state, "habitus")) as opened:
        yield opened


@pytest.fixture(scope="session")
def scores(trained, tmp_path_factory):
    folder = shutil.copytree(trained[0], tmp_path_factory.mktemp("scored") / "state")
    return scoring.score("grade", state=folder, term=LAST)


@pytest.fixture
def subject(store):
    return Subject(History(store, Config({})), "grade")


@pytest.fixture
def terms(subject):
    periods, _ = labelled_periods(subject)
    return [subject.labelled(p, subject.layout(p.days).behaviors) for p in periods]
