"""Sends each request to Apache's servers and to Gantry's, and keeps what differs."""

import contextlib
from collections import Counter

from gantry_protocol import fastjson
from gantry_protocol.frames import Command
from testbed import wait_until
from tests.broker.wire import Wire
from tests.differential.on_purpose import DIFFERENCES
from tests.differential.replies import SCRATCH, Masks, differences

CLIENTS = ("client-0", "client-1", "client-2")
NAME_SERVER = "name server"
_VERSION_5_5_0 = 513


def request(code, body=b"", **fields):
    """Fields that are None are left out."""
    given = {name: value for name, value in fields.items() if value is not None}
    return Command(code, given, body if isinstance(body, bytes) else fastjson.dumps(body))


def put_topic(name, read=2, write=2, perm=6, **fields):
    shape = {"readQueueNums": read, "writeQueueNums": write, "perm": perm, "topicSysFlag": 0}
    usual = {"defaultTopic": "TBW102", "topicFilterType": "SINGLE_TAG", "order": False}
    return request(17, topic=name, **shape | usual | fields)


class Side:
    def __init__(self, cluster, stack):
        self.wires = {name: stack.enter_context(Wire(cluster.broker_address)) for name in CLIENTS}
        hosts = {"{}:{}".format(*w.socket.getsockname()): name for name, w in self.wires.items()}
        self.masks = Masks(hosts | {cluster.broker_address: "the broker"})
        self.wires[NAME_SERVER] = stack.enter_context(Wire(cluster.nameserver))

    def ask(self, command, via):
        command.language, command.version = "JAVA", _VERSION_5_5_0
        return self.wires[via].ask(command)

    def settle(self):
        """Wait until a new message is in its queue, since all earlier ones then are as well."""
        wire, topic = self.wires[CLIENTS[0]], f"{SCRATCH}-markers"
        offset = int(wire.send(topic)["queueOffset"])
        wait_until(lambda: wire.max_offset(topic) > offset, "the queues to catch up with the log")


class Pair(contextlib.ExitStack):
    def __init__(self, apache, gantry):
        super().__init__()
        self._sides = Side(apache, self), Side(gantry, self)
        self._has_written = False
        # How often each request code got each response code from both.
        self.outcomes = Counter()
        self.seen_on_purpose = set()
        # The first example of each kind of difference that is not on purpose.
        self.surprises = {}

    def ask(self, label, *commands, via=CLIENTS[0], writes=False):
        """Send one command to both, or Apache and Gantry each its own. Return both replies."""
        if self._has_written and not writes:
            # Apache makes queue entries and index entries after it has acknowledged a send.
            self._sides[0].settle()
        self._has_written = writes
        commands = (commands[0], commands[-1])
        theirs, ours = replies = [
            side.ask(command, via) for side, command in zip(self._sides, commands, strict=True)
        ]
        if theirs.code == ours.code:
            self.outcomes[commands[0].code, ours.code] += 1
            shown = map(Masks.reply, (side.masks for side in self._sides), commands, replies)
            found = list(differences(*shown))
        else:
            found = [("code", theirs.code, ours.code)]
        for path, *values in found:
            known = [each for each in DIFFERENCES if each.covers(label, theirs.code, path, *values)]
            self.seen_on_purpose.update(known)
            if not known:
                self.surprises.setdefault(
                    (label, path.rpartition(".")[2].strip("0123456789")),
                    f"{label}, after {self.outcomes.total()} requests: {path} is {values[0]!r:.300}"
                    f" on Apache and {values[1]!r:.300} on Gantry\n    asked {commands[0].code} "
                    f"{commands[0].fields!r:.400} {commands[0].body!r:.200}\n"
                    f"    Apache: {theirs.code} {theirs.remark:.150}\n"
                    f"    Gantry: {ours.code} {ours.remark:.150}",
                )
        return replies
