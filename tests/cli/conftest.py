"""Runs the real command in a process of its own, on pipes or on a pseudo-terminal."""

import contextlib
import json
import os
import re
import select
import subprocess
import sys
import termios

import pytest

from gantry_client import Admin, Producer
from testbed import wait_until

COMMAND = [sys.executable, "-m", "gantry_cli"]


class Terminal:
    """A command with a terminal for its input, output and errors."""

    def __init__(self, process, descriptor):
        self.process = process
        self.raw = b""
        self._descriptor = descriptor

    @property
    def text(self):
        """What was shown, without the styles and cursor movements."""
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace"))

    def expect(self, pattern):
        return wait_until(lambda: self._read() and re.search(pattern, self.text), repr(pattern))

    def type(self, text):
        os.write(self._descriptor, text.encode())

    def finish(self):
        wait_until(lambda: self._read() and self.process.poll() is not None, "the command to end")
        self._read()
        return self.process.returncode

    def _read(self):
        with contextlib.suppress(OSError):  # The other end has closed.
            while select.select([self._descriptor], [], [], 0)[0]:
                if not (data := os.read(self._descriptor, 65536)):
                    break
                self.raw += data
        return True


class Gantry:
    def __init__(self, nameserver, stack):
        self.env = os.environ | {"NAMESRV_ADDR": nameserver, "TERM": "xterm", "TZ": "UTC"}
        for name in ("COLUMNS", "LINES", "PYTHONUNBUFFERED"):
            self.env.pop(name, None)
        self._stack = stack

    def __call__(self, *arguments, stdin=b"", status=0, **options):
        """Run to the end and check the status. `.out` and `.err` are text."""
        process = self.start(*arguments, **options)
        process.raw, errors = process.communicate(stdin, timeout=120)
        process.out, process.err = (process.raw or b"").decode(errors="replace"), errors.decode()
        assert process.returncode == status, process.err
        assert "Traceback" not in process.err
        return process

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).out)

    def json_lines(self, *arguments, **options):
        return [json.loads(line) for line in self(*arguments, "--json", **options).raw.splitlines()]

    def start(self, *arguments, **options):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([*COMMAND, *arguments], env=self.env, **streams | options)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def on_terminal(self, *arguments, size=(24, 120), **options):
        ours, theirs = os.openpty()
        self._stack.callback(os.close, ours)
        termios.tcsetwinsize(theirs, size)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        process = self.start(*arguments, **streams | options)
        os.close(theirs)
        return Terminal(process, ours)


@pytest.fixture
def gantry(cluster):
    with contextlib.ExitStack() as stack:
        yield Gantry(cluster.nameserver, stack)


@pytest.fixture(scope="module")
def admin(cluster):
    with Admin(cluster.nameserver) as admin:
        yield admin


@pytest.fixture
def held(admin, topic):
    """`held(count)` waits until `topic` holds just so many messages, and returns them."""

    def held(count):
        wait_until(lambda: sum(q.messages for q in admin.queues(topic)) >= count, "messages")
        messages = []
        for state in admin.queues(topic):
            offset = 0
            while offset < state.max_offset:
                page = admin.read(state.queue, offset, max_messages=1024)
                messages, offset = messages + page.messages, page.next_offset
        assert len(messages) == count
        return sorted(messages, key=lambda each: each.offset_id)

    return held


@pytest.fixture
def send(cluster, admin, topic):
    """Send to `topic` one by one, and wait until the messages can be read."""

    def send(*bodies, **options):
        receipts = [producer.send(topic, body, **options) for body in bodies]
        last = receipts[-1]
        wait_until(lambda: admin.offsets_at(topic, "latest")[last.queue] > last.offset, "a send")
        return receipts

    with Producer(cluster.nameserver) as producer:
        yield send
