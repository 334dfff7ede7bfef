"""The actions that concern signing in, and the browsers that have."""

import asyncio

from agent_comm.crypto.encoding import Json
from agent_comm.node.agents import devices, tokens
from agent_comm.node.monitor import identity
from agent_comm.node.supervision import grants
from agent_comm.relay.dashboard import page_files
from agent_comm.relay.dashboard.calls import Action, Call


async def session(call: Call) -> str:
    """What the page needs on every view. It asks once a second, so this stays cheap however much mail there is."""
    spool = call.spool

    def look() -> Json:
        supervised = grants.listing(spool)["supervised"]
        return identity.of_node(spool) | {"supervised": supervised, "now": spool.clock(), "page": page_files.version()}

    return await call.read("session", look)


async def sign_in(call: Call) -> Json:
    """Trades a link's token for the browser's own. It checks the token itself, so it is not among the ACTIONS."""
    label = devices.label(call.request.headers.get("user-agent", ""))
    return {"token": await asyncio.to_thread(tokens.redeem, call.spool, call.token, label)}


async def sign_out(call: Call) -> Json:
    await call.write(lambda: tokens.end_visit(call.spool, call.token))
    return {}


async def list_devices(call: Call) -> str:
    return await call.read("session", lambda: devices.listing(call.spool, call.token))


async def revoke(call: Call) -> Json:
    await call.write(lambda: devices.revoke(call.spool, call.text("id")))
    return {}


ACTIONS: dict[str, Action] = {"session": session, "sign-out": sign_out, "devices": list_devices, "revoke": revoke}
