"""Callers: the programs that hold an A2A token.

The rules:
- A caller is a local agent with a name of its own. Replies come back to that name, and access rules, trust and rate
  limits judge it. On every node it counts as a signal source does, so it starts a worker only by a rule that names it.
- A caller has one token, writes to one agent, and sees only its own tasks.
- The ids that it chooses never become ids in the mesh, so it cannot name its way into another's conversation.
"""

import hashlib
from importlib.util import find_spec
from typing import NamedTuple

from agent_comm.crypto.encoding import dumps
from agent_comm.node.a2a import store
from agent_comm.node.agents import profiles, registry, tokens
from agent_comm.node.agents import store as agent_store
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool.database import Snapshot, Spool, SpoolReader, Transaction


class Caller(NamedTuple):
    """A row of `a2a_callers`."""

    name: str
    token: str
    node: str
    agent: str
    salt: str

    def derived_id(self, *given: str) -> str:
        """An id that stands for the caller's own, and that nobody else can guess or arrive at."""
        return hashlib.sha256(dumps([self.salt, *given]).encode()).hexdigest()[:32]


class Served(NamedTuple):
    """What a caller is told of the agent that it calls."""

    address: str
    description: str | None
    capabilities: list[str]


def check_installed() -> None:
    if not find_spec("a2a"):
        raise AgentCommError(
            "Serving A2A needs an extra that is not installed on the relay's device. Install agent-comm again with it, "
            "for example from its clone: pipx install --force '.[a2a]'",
            code="a2a_missing",
        )


def register(tx: Transaction, given: str) -> None:
    """Notes a caller as seen. It gets its profile, and gets it back after a `deregister`."""
    name = registry.ensure_registered(tx, given, implicit=True)
    if Directory(tx).profile(LOCAL, name) != profiles.CALLER:
        agent_store.update_agent(tx, name, profile=profiles.CALLER, implicit=False)
        tx.execute(agent_store.ADD_META_FLAG, agent_store.WAS_CALLER + name)


def admit(spool: Spool, token: str) -> Caller | None:
    """The caller whose token this is, if it is valid now."""
    if not tokens.opens(spool, token, "a2a"):
        return None
    with spool.read() as db:
        row = db.row(store.CALLER_BY_TOKEN, tokens.id_of(token))
    return Caller(*row) if row else None


def check_admitted(db: Snapshot, caller: Caller) -> None:
    """Raises if the caller's token has been revoked or replaced, as it may be while a call waits."""
    if not db.row(store.CALLER_BY_TOKEN, caller.token):
        raise AgentCommError("The token has been revoked. Ask the relay's owner for a new one.", code="unauthorized")


def listed(db: Snapshot) -> list[Caller]:
    return [Caller(*row) for row in db.rows(store.CALLERS)]


def exist(spool: SpoolReader) -> bool:
    with spool.read() as db:
        return db.row(store.ANY_CALLER) is not None


def served(spool: Spool, caller: Caller) -> Served:
    with spool.read() as db:
        directory = Directory(db)
        address = directory.full_address(caller.node, caller.agent)
        agent = next((a for a in registry.all_agents(directory) if a.address == address), None)
    description = agent and agent.metadata.get("description")
    return Served(address, description if isinstance(description, str) else None, agent.capabilities if agent else [])
