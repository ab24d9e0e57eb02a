"""One random sequence of requests goes to Apache's servers and to Gantry's.

DIFFERENTIAL_SEED and DIFFERENTIAL_STEPS choose another sequence.
"""

import os
import shutil

import pytest

from testbed import Cluster
from tests.conftest import SETTINGS
from tests.differential.mistakes import MAX_MESSAGE_BYTES
from tests.differential.on_purpose import DIFFERENCES
from tests.differential.pair import Pair
from tests.differential.scenario import Scenario

# It starts both kinds itself, so a second run under `--broker apache` would add nothing.
pytestmark = pytest.mark.gantry_only

USUAL_RUN = (1, 2000)
# Retries must stay where they wait, since the two would not deliver them at the same step.
OWN_SETTINGS = {"messageDelayLevel": "1h " * 17 + "2h", "maxMessageSize": MAX_MESSAGE_BYTES}


@pytest.fixture
def pair(tmp_path):
    try:
        with (
            Cluster("apache", tmp_path / "apache", SETTINGS | OWN_SETTINGS) as apache,
            Cluster("gantry", tmp_path / "gantry", SETTINGS | OWN_SETTINGS) as gantry,
            Pair(apache, gantry) as both,
        ):
            yield both
    finally:
        for store in tmp_path.glob("*/*/store"):
            shutil.rmtree(store, ignore_errors=True)


def test_replies_differ_only_on_purpose(pair):
    seed = int(os.environ.get("DIFFERENTIAL_SEED", USUAL_RUN[0]))
    steps = int(os.environ.get("DIFFERENTIAL_STEPS", USUAL_RUN[1]))
    Scenario(pair, seed).run(steps)

    if pair.surprises:
        pytest.fail("\n".join([f"With seed {seed}:", *pair.surprises.values()]), pytrace=False)
    if (seed, steps) == USUAL_RUN:
        outdated = [each for each in DIFFERENCES if each not in pair.seen_on_purpose]
        assert not outdated, "These no longer occur, and should leave the table."
        # Two brokers that refused everything would agree as well.
        assert min(pair.outcomes[11, code] for code in (0, 19, 20, 21)) >= 5
        assert min(pair.outcomes[code, 0] for code in (10, 12, 36, 41, 208, 222, 310, 320)) >= 10
