import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tools import services


def require(*programs):
    """Skip the test where a program is missing. In CI, fail it."""
    try:
        for program in programs:
            services.require(program)
    except services.MissingProgramError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    require("java", "mvn")
    with services.Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    require("redis-server")
    with services.Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def namespace():
    """A name that keeps this test's topics and keys apart from the others'."""
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not part of the project."""
    if "HABITUS_TEST_DATA" not in os.environ:
        pytest.skip("set HABITUS_TEST_DATA to the folder of public data sets")
    return Path(os.environ["HABITUS_TEST_DATA"])


@pytest.fixture
def habitus_cli(tmp_path):
    """Run the command in the test's own folder."""

    def run(*arguments, env=None, input=None, timeout=300):
        return subprocess.run(
            [sys.executable, "-m", "habitus", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    return run
