"""Pulls: checks one against its group's and topic's terms, and hands it to the deliveries.

One that finds a backlog also opens a lane, in which the compiled outlet serves its like. Every lane
closes when any term changes.
"""

import functools

from gantry_broker._outlet import Lane, Outlet, lane_key
from gantry_broker.checks import forbidden, invalid
from gantry_broker.consumers import Consumers
from gantry_broker.deliveries import Deliveries, Pull
from gantry_broker.groups import GroupConfig, Groups
from gantry_broker.offsets import Offsets
from gantry_broker.settings import BrokerSettings, LiveSettings
from gantry_broker.subscriptions import TAG, filter_for
from gantry_broker.topics import TopicConfig, Topics
from gantry_broker.traffic import Traffic
from gantry_protocol.codes import Permission, PullFlag, RequestCode, ResponseCode
from gantry_protocol.errors import RequestError
from gantry_protocol.frames import Command, int_field, long_field, text_field
from gantry_store.errors import StoreUnavailable
from gantry_store.store import Store
from gantry_transport import Connection, Handler

MAX_HOLD_MS = 60_000
MAX_LANES = 20_000


class Pulling:
    def __init__(
        self,
        settings: LiveSettings,
        store: Store,
        topics: Topics,
        groups: Groups,
        consumers: Consumers,
        offsets: Offsets,
        traffic: Traffic,
        deliveries: Deliveries,
    ) -> None:
        self._settings = settings
        self._store = store
        self._topics = topics
        self._groups = groups
        self._consumers = consumers
        self._offsets = offsets
        self._traffic = traffic
        self._deliveries = deliveries
        self.outlet = Outlet(store.log, store.reader.select_now)
        self._lanes_opened = 0
        consumers.on_change.append(lambda group: self._close_lanes())
        # A held pull is checked anew when its terms change.
        consumers.on_resubscribe.append(deliveries.end_holds_of)
        topics.on_change.append(lambda names: self._review(topics=set(names)))
        for table in (groups.table, groups.forbidden):
            table.on_change.append(lambda names: self._review(groups=set(names)))
        offsets.on_reset.append(self._deliver_reset)

    @property
    def handlers(self) -> dict[int, Handler]:
        return dict.fromkeys((RequestCode.PULL_MESSAGE, RequestCode.LITE_PULL_MESSAGE), self._pull)

    def _pull(self, connection: Connection, request: Command) -> None:
        settings = self._settings.current
        group = self._group(text_field(request, "consumerGroup"))
        topic = self._topics.require(text_field(request, "topic"))
        queue_id, flags = int_field(request, "queueId"), int_field(request, "sysFlag")
        self._check(settings, group, topic, queue_id)
        if flags & PullFlag.SUBSCRIPTION:
            kind = request.fields.get("expressionType") or TAG
            expression = request.fields.get("subscription", "*")
        else:
            kind, expression = self._announced_subscription(connection, request, group, topic.name)
        hold_ms = long_field(request, "suspendTimeoutMillis", 0) if flags & PullFlag.SUSPEND else 0
        if hold_ms and not settings.long_polling_enable:
            hold_ms = settings.short_polling_time_mills
        max_bytes = settings.max_transfer_bytes_on_message_in_memory
        if 0 < (wanted_bytes := int_field(request, "maxMsgBytes", 0)) < max_bytes:
            max_bytes = wanted_bytes
        pull = Pull(
            connection,
            request,
            group,
            topic,
            self._store.queues.ensure(topic.name, queue_id),
            long_field(request, "queueOffset"),
            min(
                int_field(request, "maxMsgNums", low=1),
                settings.max_transfer_count_on_message_in_memory,
            ),
            max_bytes,
            filter_for(kind, expression, sql_enabled=settings.enable_property_filter),
            min(hold_ms, MAX_HOLD_MS) / 1000,
        )
        if self._follows_reset(pull):
            return
        if flags & PullFlag.COMMIT_OFFSET and (done := long_field(request, "commitOffset")) >= 0:
            self._offsets.commit(topic.name, group.name, queue_id, done)
        if pull.offset + pull.max_count < pull.queue.count:
            self._open_lane(pull, settings, flags)
        self._deliveries.serve(pull)

    def _open_lane(self, pull: Pull, settings: BrokerSettings, flags: int) -> None:
        if settings.slave_read_enable:
            return
        if self._lanes_opened >= MAX_LANES:
            self._close_lanes()
        lanes = self.outlet.lanes.setdefault(pull.connection, {})
        key, topic, group = lane_key(pull.request.fields, flags), pull.topic.name, pull.group.name
        if key not in lanes:
            self._lanes_opened += 1
            lanes[key] = Lane(
                pull.queue,
                settings.max_transfer_count_on_message_in_memory,
                settings.max_transfer_bytes_on_message_in_memory,
                pull.filter,
                functools.partial(self._offsets.commit, topic, group, pull.queue.queue_id),
                self._traffic.of(topic, group),
                pull.constant_fields(suggested_broker=0),
            )

    def _close_lanes(self) -> None:
        self.outlet.lanes.clear()
        self._lanes_opened = 0

    def connection_closed(self, connection: Connection) -> None:
        self.outlet.lanes.pop(connection, None)

    def _group(self, name: str) -> GroupConfig:
        try:
            return self._groups.require(name)
        except StoreUnavailable:
            return GroupConfig.default(name)  # A full disk cannot record it, and still serves it.

    def _check(
        self, settings: BrokerSettings, group: GroupConfig, topic: TopicConfig, queue_id: int
    ) -> None:
        if not settings.broker_permission & Permission.READ:
            raise forbidden(
                f"Broker {settings.broker_name} serves no pulls: its brokerPermission is "
                f"{settings.broker_permission}. Set it to 6."
            )
        if not group.consume_enabled:
            raise forbidden(f"Group {group.name} is switched off. Set its consumeEnable to true.")
        if not topic.permission & Permission.READ:
            raise forbidden(
                f"Topic {topic.name} serves no pulls: its permission is {topic.permission}. "
                "Set it to 6."
            )
        if not self._groups.may_read(group.name, topic.name):
            raise forbidden(f"Group {group.name} has been forbidden to read topic {topic.name}.")
        if not 0 <= queue_id < topic.read_queues:
            raise invalid(
                f"Topic {topic.name} has {topic.read_queues} read queues, so queueId {queue_id} "
                "is illegal. Refresh the route."
            )

    def _announced_subscription(
        self, connection: Connection, request: Command, group: GroupConfig, topic: str
    ) -> tuple[str, str]:
        version = long_field(request, "subVersion", 0)
        member = self._consumers.groups.get(group.name, {}).get(connection)
        if member and member.message_model == "BROADCASTING" and not group.broadcast_enabled:
            raise forbidden(f"Group {group.name} may not broadcast: see consumeBroadcastEnable.")
        wanted = member.subscriptions.get(topic) if member else None
        if wanted is None or wanted.version < version:
            wanted = self._consumers.subscriptions(group.name).get(topic)
        if wanted is None:
            raise RequestError(
                ResponseCode.SUBSCRIPTION_NOT_EXIST,
                f"No heartbeat of group {group.name} has subscribed to topic {topic} yet.",
            )
        if wanted.version < version:
            raise RequestError(
                ResponseCode.SUBSCRIPTION_NOT_LATEST,
                f"The subscription of group {group.name} is newer than its last heartbeat.",
            )
        return wanted.kind, wanted.expression

    def _follows_reset(self, pull: Pull) -> bool:
        """Send the consumer to the offset that its group was reset to, if there is one."""
        place = pull.topic.name, pull.group.name, pull.queue.queue_id
        offset = self._offsets.pending_reset(*place)
        if offset is None or not self._store.takes_appends:
            return False
        self._offsets.reset_delivered(*place)
        if offset == pull.offset:
            return False
        self._deliveries.redirect(pull, offset, "OFFSET_RESET")
        return True

    def _deliver_reset(self, topic: str, group: str) -> None:
        self._close_lanes()
        for pull in self._deliveries.held():
            if (pull.topic.name, pull.group.name) == (topic, group):
                self._deliveries.end_hold(pull)

    def _review(self, topics: set[str] | None = None, groups: set[str] | None = None) -> None:
        self._close_lanes()
        for pull in self._deliveries.held():
            if pull.topic.name in (topics or ()) or pull.group.name in (groups or ()):
                self._deliveries.end_hold(pull)
