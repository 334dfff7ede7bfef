"""The actions that concern the signed-in browser itself."""

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import tokens
from agent_comm.node.monitor import identity
from agent_comm.relay.dashboard.calls import Action, Call


async def session(call: Call) -> str:
    """What the page needs on every view. It asks once a second, so this stays cheap however much mail there is."""
    return await call.read("session", lambda: identity.of_node(call.spool) | {"now": call.spool.clock()})


async def sign_out(call: Call) -> Json:
    await call.write(lambda: tokens.end_visit(call.spool, call.token))
    return {}


ACTIONS: dict[str, Action] = {"session": session, "sign-out": sign_out}
