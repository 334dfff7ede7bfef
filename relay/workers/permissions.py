"""Withdrawing the permission requests whose program was killed, so that the person is not left to answer."""

from agent_comm.node.person import permissions
from agent_comm.relay.context import Relay
from agent_comm.relay.tasks import repeat_in_thread

_LOOK_SECONDS = 2.0


async def run(relay: Relay) -> None:
    await repeat_in_thread(lambda: permissions.withdraw_abandoned(relay.spool), _LOOK_SECONDS)
