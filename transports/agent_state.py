"""Getting the answer to a state query from wherever it is: a folder here, a Bitcoin server, or another node."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from agent_comm.crypto.encoding import Json
from agent_comm.node.agent_state import access, readers
from agent_comm.node.agent_state.folder import Folder
from agent_comm.node.agent_state.queries import FILE, PULSE, Query
from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import routing
from agent_comm.node.settings import StateSettings
from agent_comm.node.spool.database import Spool
from agent_comm.transports.peer_queries import is_online, wait, why_silent

# Reading can take seconds, and must not use up the threads that store mail.
_READERS = ThreadPoolExecutor(4, "state")
# A node that is known to be offline gets only long enough to show that it is back.
_OFFLINE_SECONDS = 3.0


async def ask(spool: Spool, query: Query, agent: str | None = None, asker: str | None = None) -> Json:
    """Answers a query about `agent`, an address on any node. `asker` is the local agent that asks, if any."""
    with spool.read() as db:
        who = AgentRef(LOCAL, registry.local_name(db, asker) if asker else "")
        directory, named = Directory(db), {}
        if agent and agent.strip():
            target = routing.resolve_one(directory, routing.normalise(agent))
            named = {"agent": directory.full_address(target.node, target.agent)}
            folder = access.folder_of(db, target.agent, who) if target.node == LOCAL else None
        else:
            target, folder = routing.Destination(LOCAL, ""), access.own_folder(db, who, query)
    if target.node != LOCAL:
        return await _ask_node(spool, target, who.agent, query) | named
    return await read(spool, folder, query) | named


async def read(spool: Spool, folder: Folder | None, query: Query) -> Json:
    """Answers a query on this node. The pulse needs no folder: it comes from the network unless the folder has one."""
    if folder is not None:
        result = await asyncio.get_running_loop().run_in_executor(_READERS, readers.read, spool, folder, query)
        if query.tool != PULSE or result.get("cause") != "missing":
            return result
    elif query.tool != PULSE or query.root:
        start = "Name" if query.tool == FILE else f"Set {access.ROOT_VARIABLE} to the agent's folder, or name"
        sharing = "an agent whose folder was shared with: agent-comm state share AGENT DIR"
        raise AgentCommError(f"There is no folder to read. {start} {sharing}", code="no_folder")
    from agent_comm.transports import bitcoin

    return await bitcoin.fetch(spool, query)


async def _ask_node(spool: Spool, target: routing.Destination, asker: str, query: Query) -> Json:
    from agent_comm.node.agent_state import remote
    from agent_comm.node.mesh.peer_queries import outcome

    seconds = min(spool.settings.table("state", StateSettings()).wait_seconds, 50)
    with spool.read() as db:
        remote.check_release(db, target.node, query)
        running, why = Directory(db).relay_running, why_silent(db, target.node)
    if running:
        with spool.doorbell(remote.CHANNEL.answer_bell) as bell:
            id = await asyncio.to_thread(remote.post, spool, target, asker, query, seconds)
            is_likely = partial(is_online, spool, target.node)
            found = await wait(bell, partial(outcome, spool, id), seconds, is_likely, _OFFLINE_SECONDS)
        if found:
            return found | {"stale": False}
    with spool.read() as db:
        return remote.last_answer(db, target, asker, query, why)
