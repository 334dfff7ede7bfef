"""Telling this node's agents of the handoffs whose deadlines have passed."""

from agent_comm.node.team import overdue
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import repeat_in_thread

_LOOK_SECONDS = 2.0


async def run(relay: Relay) -> None:
    await repeat_in_thread(lambda: overdue.announce(relay.spool), _LOOK_SECONDS)
