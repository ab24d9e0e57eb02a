"""The promises of testbed/ on which every other test leans."""

import select
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import testbed

ROOT = Path(testbed.__file__).parent.parent
PARENT = """
import sys, time, pathlib, testbed
child = testbed.Process(["sh", "-c", f"exec sleep 120 > {sys.argv[1]}"], pathlib.Path(sys.argv[2]))
child.start()
print("started", flush=True)
time.sleep(120)
"""


def test_child_dies_with_a_parent_that_is_killed(tmp_path):
    pipe = tmp_path / "pipe"
    subprocess.run(["mkfifo", pipe], check=True)
    command = [sys.executable, "-c", PARENT, pipe, tmp_path / "log"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as parent, pipe.open() as held:
        parent.stdout.readline()
        parent.kill()
        # The pipe ends when the child, its only writer, does.
        assert select.select([held], [], [], 60)[0]


def test_missing_program_names_the_line_that_installs_it(tmp_path):
    command = [sys.executable, "-c", "import testbed; testbed.require('mvn')"]
    result = subprocess.run(command, cwd=ROOT, env={"PATH": str(tmp_path)}, capture_output=True)

    assert b"sudo apt-get install maven" in result.stderr


def test_build_runs_once_and_a_failed_one_is_not_kept(tmp_path):
    kind, builds = str(tmp_path), []  # Being absolute, this lies outside the real cache.
    with pytest.raises(ZeroDivisionError):
        testbed.build_once(kind, ["input"], lambda folder: 1 / 0)

    with ThreadPoolExecutor() as pool:
        folders = set(
            pool.map(lambda _: testbed.build_once(kind, ["input"], builds.append), "abcd")
        )
    assert (len(builds), len(folders)) == (1, 1)


def test_server_that_cannot_start_fails_with_its_output(tmp_path):
    command = ["sh", "-c", "echo port already taken; exit 3"]
    server = testbed.Server("gantry", command, tmp_path, {"listenPort": testbed.free_port()})

    with pytest.raises(testbed.TestbedError, match=r"exited with 3(?s:.*)already taken"):
        server.start()
    server.kill()
