"""The client for asyncio: the same classes as `gantry_client`, with awaitable methods."""
