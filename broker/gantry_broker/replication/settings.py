"""Settings for a broker's role and its link to the others of its group."""

from typing import ClassVar, Literal

from pydantic import Field

from gantry_service.settings import Host, Settings


class ReplicationSettings(Settings):
    UPDATABLE: ClassVar[frozenset[str]] = frozenset()

    broker_role: Literal["ASYNC_MASTER"] = "ASYNC_MASTER"
    broker_id: int = Field(0, ge=0, le=0)
    broker_ip2: Host | None = Field(None, alias="brokerIP2")
    slave_timeout: int = Field(3000, ge=1)
    slave_read_enable: bool = False
