"""`gantry cluster`."""

import math
from collections.abc import Mapping

from gantry_cli._output import Cell, CommandError, note, print_json, print_table
from gantry_cli._session import Json, Nameserver, connected
from gantry_client.admin import BrokerState

__all__ = ["cluster"]


def cluster(nameserver: Nameserver, as_json: Json = False) -> None:
    """Show every broker. The status is 1 if one does not answer or lacks a master."""
    with connected(nameserver) as admin:
        brokers = admin.brokers()
        if as_json:
            print_json(brokers)
        else:
            headings = ("CLUSTER", "BROKER", "ROLE", "ADDRESS", "VERSION", "IN/S", "OUT/S", "DISK")
            print_table(headings, map(_row, brokers))
        if not brokers:
            raise CommandError("No broker is registered with the name server.")
        led = {each.name for each in brokers if each.broker_id == 0}
        problems = [f"Broker {each.name}: {each.error}" for each in brokers if each.error]
        problems += sorted(
            {f"Broker {b.name} has no master." for b in brokers if b.name not in led}
        )
        for problem in problems[:-1]:
            note(f"Error: {problem}")
        if problems:
            raise CommandError(problems[-1])


def _row(broker: BrokerState) -> tuple[Cell, ...]:
    figures = broker.statistics
    disk = _number(figures, "commitLogDiskRatio")
    return (
        broker.cluster,
        broker.name,
        f"slave {broker.broker_id}" if broker.broker_id else "master",
        broker.address,
        "(error)" if broker.error else figures.get("brokerVersionDesc"),
        _number(figures, "putTps"),
        _number(figures, "getTransferredTps", "getTransferedTps"),  # As 5.x and 4.9 spell it.
        None if disk is None else f"{disk:.0%}",
    )


def _number(figures: Mapping[str, str], *names: str) -> float | None:
    """Return a figure's first number: rates come as averages over ever longer times."""
    try:
        value = float(next(figures[name] for name in names if name in figures).split()[0])
    except (StopIteration, IndexError, ValueError):
        return None
    return round(value, 2) if math.isfinite(value) else None
