"""Saying whether what this node sent of a handoff has left it, so that its user knows when the device may sleep."""

import sys
import time

from agent_comm.cli import output, teamwork
from agent_comm.cli.context import the_spool
from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.home import typed
from agent_comm.node.team import handoffs

_WAIT_SECONDS = 2


def report(id: str) -> None:
    """Gives the relay a moment to send a command off, and says on stderr whether it has."""
    if output.as_json():
        return
    spool = the_spool()
    deadline = time.monotonic() + _WAIT_SECONDS * liveness.relay_is_running(spool.home)
    while _unsent(found := handoffs.show(spool, id)) and time.monotonic() < deadline:
        time.sleep(0.05)
    if text := _sentence(found):
        again = f" To look again: {typed(spool.home, 'handoff', 'show', id)}" * bool(_unsent(found))
        print(output.line(f"Delivery: {text}{again}"), file=sys.stderr)


def show(found: Json) -> None:
    if text := _sentence(found):
        teamwork.field("Delivery", text)


def _unsent(found: Json) -> list[str]:
    return [node for node, status in found.get("in_transit", {}).items() if status == "outbound"]


def _sentence(found: Json) -> str:
    """Empty if nothing is in transit and no other node has the work."""
    if unsent := ", ".join(_unsent(found)):
        return f"not all of it has left this device. It leaves when this node's relay reaches {unsent} or a hub."
    with the_spool().read() as db:
        directory = Directory(db)
        working = found["offered_to"] or [found["owner"]] * (found["state"] in ("accepted", "blocked"))
        own = ("", directory.node_name(LOCAL))
        is_elsewhere = bool(working) and all(address.partition("@")[2] not in own for address in working)
    held = ", ".join(found.get("in_transit", ()))
    where = f"a hub or NATS holds it for {held}" if held else "nothing waits to leave"
    if not is_elsewhere or "ended" in found:
        return f"{where}." * bool(held)
    if len(working) > 1 and found["home"] in own:
        return f"{where}, but this device must be awake to pick the first who accepts."
    return f"{where}, so this device may sleep."
