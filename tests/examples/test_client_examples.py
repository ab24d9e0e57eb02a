import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "client"
EXPECTED_LINES = {
    "send_and_receive.py": ["billing o-0: paid", "billing o-2: refunded"],
    "ordered_workers.py": [f"{name}: opened, credited, closed" for name in ("ada", "bo", "cy")],
    "transactions.py": ["A1 is taken, so nothing is published", "published A1", "published B2"],
    "request_reply_asyncio.py": ["cake costs 4.50", "tea costs 3.20"],
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example(cluster, name):
    done = subprocess.run(
        [sys.executable, EXAMPLES / name],
        env=os.environ | {"NAMESRV_ADDR": cluster.nameserver},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    lines = [line for line in done.stdout.splitlines() if not line.startswith("stored ")]
    assert sorted(lines) == EXPECTED_LINES[name]
