"""A broker's life from start to stop."""

import gc
import logging
from contextlib import AsyncExitStack
from typing import Self

from gantry_broker.assembly import assemble
from gantry_broker.endpoint import find_endpoint
from gantry_broker.settings import BrokerSettings, LiveSettings
from gantry_service.errors import StartupError
from gantry_store.errors import CannotOpen, StoreUnavailable
from gantry_transport import ListenError

log = logging.getLogger(__name__)


class Broker:
    """Serves from entering, which raises StartupError if it cannot, until it is left."""

    def __init__(self, settings: BrokerSettings) -> None:
        self.address = ""
        self._settings = settings
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        endpoint = await find_endpoint(self._settings)
        in_effect = self._settings.model_copy(
            update={
                "listen_port": endpoint.port,
                "bind_address": endpoint.bind_host,
                "broker_ip1": endpoint.host,
            }
        )
        async with AsyncExitStack() as stack:
            try:
                await assemble(LiveSettings(in_effect), endpoint, stack)
            except (CannotOpen, ListenError, StoreUnavailable) as error:
                raise StartupError(str(error)) from error
            self._stack = stack.pop_all()
        self.address = endpoint.address
        # What exists by now stays, so the collector need not pause to look at it again.
        gc.freeze()
        log.info(
            "Broker %s is ready at %s, with its store in %s",
            in_effect.broker_name,
            self.address,
            in_effect.store_path_root_dir,
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()
