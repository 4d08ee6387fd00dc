from contextlib import ExitStack

import pytest

from tests.faults.deployment import Deployment, Feed


@pytest.fixture(scope="session")
def feed(tmp_path_factory):
    return Feed.simulated(tmp_path_factory.mktemp("feed"), students=100, days=28)


@pytest.fixture
def deploy(tmp_path, kafka, redis):
    """Make deployments, by default on the shared servers. Pytest shows their logs on failure."""
    with ExitStack() as stack:

        def make(settings="", *, state=redis.url, kafka=kafka, **options):
            deployment = Deployment(tmp_path, kafka, state, settings, **options)
            stack.callback(deployment.__exit__, True)
            return deployment

        yield make
