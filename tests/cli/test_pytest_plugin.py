import os
import subprocess
import sys
from pathlib import Path

import pytest

from testbed import wait_until

pytestmark = pytest.mark.gantry_only

APPLICATION_TESTS = """
import os, signal
import pytest
from gantry_client import Admin, MessageTooLarge, Producer

def test_a_message_is_stored(gantry_dev):
    with Producer() as producer:
        assert producer.send("orders", b"x").offset == 0

@pytest.mark.gantry_dev(maxMessageSize=2048)
def test_a_new_cluster_with_settings(gantry_dev):
    with Admin(gantry_dev.nameserver) as admin, Producer() as producer:
        assert admin.topics() == []
        with pytest.raises(MessageTooLarge):
            producer.send("orders", os.urandom(3000))

def test_the_variable_is_restored():
    assert os.environ["NAMESRV_ADDR"] == "untouched"

@pytest.mark.gantry_dev(maxMessageSize="many")
def test_bad_setting(gantry_dev):
    pass

def test_killed(gantry_dev_session):
    with open("pid", "w") as file:
        print(gantry_dev_session.pid, file=file)
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def run_pytest(tmp_path):
    (tmp_path / "test_application.py").write_text(APPLICATION_TESTS)

    def run(selection):
        return subprocess.run(
            [sys.executable, "-m", "pytest", "--strict-markers", "-k", selection],
            cwd=tmp_path,
            env=os.environ | {"NAMESRV_ADDR": "untouched"},
            capture_output=True,
            text=True,
            timeout=200,
        ).stdout

    return run


def test_an_application_gets_a_real_cluster_with_no_set_up(run_pytest):
    output = run_pytest("not killed")
    assert "3 passed, 1 deselected, 1 error" in output
    assert "maxMessageSize=many" in output


def test_the_cluster_ends_when_pytest_is_killed(run_pytest, tmp_path):
    run_pytest("killed")
    command_line = Path("/proc", (tmp_path / "pid").read_text().strip(), "cmdline")

    def has_ended():
        try:
            return not command_line.read_bytes()
        except OSError:
            return True

    wait_until(has_ended, "the server to end")
