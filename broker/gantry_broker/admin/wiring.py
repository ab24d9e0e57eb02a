"""Connects the administrative requests to the broker."""

from contextlib import AsyncExitStack

from gantry_broker.core import Core
from gantry_broker.topics import TopicConfig
from gantry_protocol.codes import RequestCode
from gantry_protocol.frames import Command, int_field, text_field
from gantry_service import properties
from gantry_transport import Connection, reply


async def install(core: Core, stack: AsyncExitStack) -> None:
    async def create_topic(connection: Connection, request: Command) -> Command:
        config = TopicConfig(
            text_field(request, "topic"),
            int_field(request, "readQueueNums"),
            int_field(request, "writeQueueNums"),
            int_field(request, "perm"),
        )
        await core.acks.durably(lambda: core.topics.put([config]))
        await core.registration.announced()
        return reply()

    def report_settings(connection: Connection, request: Command) -> Command:
        text = properties.dumps(core.settings.current.to_properties())
        return reply({"version": str(core.settings.version)}, text.encode())

    core.serve(
        {
            RequestCode.UPDATE_AND_CREATE_TOPIC: create_topic,
            RequestCode.GET_BROKER_CONFIG: report_settings,
        }
    )
