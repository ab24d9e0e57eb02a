"""Thin handles on Apache's Java producers and consumers. `.java` is the client's own object."""

import base64
import json
import time
from dataclasses import dataclass, field

import pytest
from py4j.protocol import Py4JJavaError

from testbed import BROKER_NAME, wait_until

_NO_MESSAGE = 208


class Received:
    """A MessageExt, with its Java field names as attributes."""

    def __init__(self, fields):
        vars(self).update(fields)
        self.body = base64.b64decode(fields["body"])
        self.text = self.body.decode(errors="replace")
        self.properties = fields.get("properties", {})
        self.tag = self.properties.get("TAGS")
        self.id = self.properties.get("UNIQ_KEY")

    def __repr__(self):
        return f"<{self.text[:40]!r} at {self.topic}@{self.queueId}:{self.queueOffset}>"


def texts(messages):
    return [message.text for message in messages]


def numbered(prefix, count):
    """Bodies that sort in the order in which they were made."""
    return [f"{prefix}-{number:03}" for number in range(count)]


def now_ms():
    return time.time_ns() // 1_000_000


def tick():
    """A time after all that has happened so far, and before all that happens next."""
    moment = now_ms() + 1
    wait_until(lambda: now_ms() > moment, "the clock to move")
    return moment


def refusal(call, *arguments, **options):
    """The response code and text with which a call of the Java client fails."""
    with pytest.raises(Py4JJavaError) as raised:
        call(*arguments, **options)
    error = raised.value.java_exception
    return error.getResponseCode(), error.getMessage()


class Recorder:
    """Collects what the callbacks of java/Recorder.java note."""

    def __init__(self, jvm, convert=Received):
        self.java = jvm.own("Recorder")()
        self._convert = convert
        self._events = []

    def all(self):
        self._events += map(self._convert, json.loads(self.java.drain()))
        return list(self._events)

    def wait(self, count):
        """All events, once there are at least `count`."""
        return self.wait_for(lambda events: len(events) >= count, f"{count} events")

    def wait_for(self, condition, what):
        try:
            wait_until(lambda: condition(self.all()), what)
        except TimeoutError as error:
            raise AssertionError(f"{error} Got {self.all()}") from None
        return self.all()


@dataclass
class Client:
    jvm: object
    java: object
    group: str

    @property
    def client_id(self):
        return self.java.buildMQClientId()

    def queue(self, topic, queue_id, broker=BROKER_NAME):
        return self.jvm["common.message.MessageQueue"](topic, broker, queue_id)

    def look_up(self, topic, key, limit=32):
        """The messages with this key, once the index has any."""

        def query():
            try:
                return self.jvm.plain(self.java.queryMessage(topic, key, limit, 0, 2**62))
            except Py4JJavaError as error:
                if error.java_exception.getResponseCode() != _NO_MESSAGE:
                    raise
                return None

        return [Received(each) for each in wait_until(query, f"key {key}")["messageList"]]

    def shutdown(self):
        self.java.shutdown()


@dataclass
class Producer(Client):
    checks: Recorder | None = None

    def message(self, topic, body, properties=None, **fields):
        """`fields` are those of Java's Message, such as tags, keys and delayTimeLevel."""
        data = body.encode() if isinstance(body, str) else body
        message = self.jvm["common.message.Message"](topic, data)
        for name, value in (properties or {}).items():
            self.jvm["common.message.MessageAccessor"].putProperty(message, name, str(value))
        return self.jvm.configure(message, **fields)

    def send(self, topic, body, properties=None, *, queue=None, **fields):
        """A blocking send that must end in SEND_OK. Returns the SendResult."""
        target = [] if queue is None else [self.queue(topic, queue)]
        message = self.message(topic, body, properties, **fields)
        result = self.jvm.plain(self.java.send(message, *target))
        assert result["sendStatus"] == "SEND_OK", result
        return result

    def spread(self, topic, bodies, queues=4):
        """Send to each queue in turn."""
        return [self.send(topic, body, queue=n % queues) for n, body in enumerate(bodies)]

    def transact(self, topic, body, local, properties=None, **fields):
        message = self.message(topic, body, {"local": local, **(properties or {})}, **fields)
        result = self.jvm.plain(self.java.sendMessageInTransaction(message, None))
        assert result["sendStatus"] == "SEND_OK", result
        return result


@dataclass
class PushConsumer(Client):
    received: Recorder

    def queues(self, topic):
        """The ids of the queues that this member reads now."""
        rebalancer = self.java.getDefaultMQPushConsumerImpl().getRebalanceImpl()
        held = self.jvm.plain(
            self.jvm.own("java.util.ArrayList")(rebalancer.getProcessQueueTable().keySet())
        )
        return {queue["queueId"] for queue in held if queue["topic"] == topic}

    def nudge(self):
        """Rebalance now, as the client does every 20 s unless told otherwise."""
        self.java.resume()

    def commit(self):
        """Send the offsets now, as the client does by itself from its tenth second on."""
        self.java.getDefaultMQPushConsumerImpl().persistConsumerOffset()

    def wait_for_queues(self, topic, count=4):
        def holds_them():
            self.nudge()
            return len(self.queues(topic)) == count

        wait_until(holds_them, f"{count} queues of {topic}")

    def wait_nudging(self, count):
        """For after an offset was corrected: the client then drops the queue until a rebalance."""

        def enough(received):
            self.nudge()
            return len(received) >= count

        return self.received.wait_for(enough, f"{count} messages")

    def wait_for_retry_queue(self):
        self.wait_for_queues(f"%RETRY%{self.group}", 1)


@dataclass
class LitePullConsumer(Client):
    def poll(self, count):
        """Poll until at least `count` messages have come."""
        messages = []

        def enough():
            messages.extend(map(Received, self.jvm.plain(self.java.poll(100))))
            return len(messages) >= count

        wait_until(enough, f"{count} messages")
        return messages


@dataclass
class PullResult:
    status: str
    next_offset: int
    min_offset: int
    max_offset: int
    messages: list = field(default_factory=list)


@dataclass
class PullConsumer(Client):
    def pull(self, topic, queue_id, offset, expression="*", *, block=False):
        call = self.java.pullBlockIfNotFound if block else self.java.pull
        result = call(self.queue(topic, queue_id), expression, offset, 32)
        return PullResult(
            result.getPullStatus().name(),
            result.getNextBeginOffset(),
            result.getMinOffset(),
            result.getMaxOffset(),
            [Received(each) for each in self.jvm.plain(result.getMsgFoundList()) or []],
        )

    def commit(self, topic, queue_id, offset):
        queue = self.queue(topic, queue_id)
        self.java.getOffsetStore().updateConsumeOffsetToBroker(queue, offset, False)

    def read_queue(self, topic, queue_id):
        messages, offset = [], 0
        while (result := self.pull(topic, queue_id, offset)).status != "NO_NEW_MSG":
            assert result.next_offset > offset, result
            messages += result.messages
            offset = result.next_offset
        return messages

    def read(self, topic, count, queues=4):
        """All of a topic, queue by queue, once it holds at least `count` messages."""

        def enough():
            ends = (self.java.maxOffset(self.queue(topic, n)) for n in range(queues))
            return sum(ends) >= count

        wait_until(enough, f"{count} messages in {topic}")
        return [message for n in range(queues) for message in self.read_queue(topic, n)]
