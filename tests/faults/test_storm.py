"""The short form of the fault harness. `python -m tests.faults` is the long one."""

import pytest

from tests.faults.redis_setups import BadLink, Replicated
from tests.faults.storm import FAULTS, weather

STORMS = {
    "one live reader": (BadLink, 1, [f for f in FAULTS[BadLink] if f not in ("freeze", "scale")]),
    "four under Sentinel": (Replicated, 4, ["fail over", "scale", "freeze", "kill when stored"]),
}


@pytest.mark.parametrize("storm", STORMS)
def test_faults_make_no_difference(tmp_path, kafka, feed, storm):
    setup, live_readers, faults = STORMS[storm]
    weather(tmp_path, kafka, feed, setup, faults, seed=0, live_readers=live_readers)
