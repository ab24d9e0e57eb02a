"""Loopback ports that stay ours, also while a server is down for a restart."""

import random
import socket

from testbed.programs import TestbedError

# Below the ephemeral range of Linux and macOS, so that no outgoing connection takes one of them.
_BLOCKS = range(20_000, 32_000, 8)
_claims: list[socket.socket] = []


def free_port() -> int:
    """Return a free port. Those from port - 2 (a broker's VIP port) to port + 4 are free too.

    The block is claimed, until this process ends, by holding the UDP port at its start.
    """
    for start in random.SystemRandom().sample(_BLOCKS, len(_BLOCKS)):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", start))
            for port in range(start, start + _BLOCKS.step):
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return start + 2
    raise TestbedError(f"No free ports between {_BLOCKS.start} and {_BLOCKS.stop}.")
