"""Whether this node's user is away, and which person is then asked in place of a client's permission prompt.

The person is fixed by node id and name, so nobody takes over by being called `human`, or by being added later.
Only the command line changes this. Hooks load this module, so it imports little.
"""

import json
from typing import NamedTuple

from agent_comm.crypto.encoding import Json, dumps
from agent_comm.node import validation
from agent_comm.node.agents import persons
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import InvalidInput
from agent_comm.node.person import store
from agent_comm.node.settings import DAY
from agent_comm.node.spool.database import Snapshot, Spool

# A request that comes at night is still open in the morning.
DEFAULT_TIMEOUT_SECONDS = 12 * 3600.0
MAX_TIMEOUT_SECONDS = 7 * DAY
_KEY = "away"


class Away(NamedTuple):
    person: AgentRef
    timeout_seconds: float
    since: float


def current(db: Snapshot) -> Away | None:
    if not (stored := db.meta(_KEY)):
        return None
    person, timeout_seconds, since = json.loads(stored)
    return Away(AgentRef(*person), timeout_seconds, since)


def turn_on(spool: Spool, person: str | None = None, timeout_seconds: float | None = None) -> None:
    """Turns it on. If it is on already, what is not given stays as it is, unless that person has been removed."""
    if timeout_seconds is not None and not 1 <= timeout_seconds <= MAX_TIMEOUT_SECONDS:
        raise InvalidInput(f"The timeout must be from 1 second to {MAX_TIMEOUT_SECONDS / DAY:g} days, such as 2h.")
    with spool.write() as tx:
        directory, was = Directory(tx), current(tx)
        stays = was and not person and was.person in persons.of_mesh(directory)
        chosen = was.person if was and stays else persons.named(directory, person)
        seconds = timeout_seconds or (was.timeout_seconds if was else DEFAULT_TIMEOUT_SECONDS)
        tx.set_meta(_KEY, dumps([list(chosen), seconds, was.since if was else tx.now]))


def turn_off(spool: Spool) -> None:
    """Turns it off. The hooks that wait see that within a second, and withdraw their requests."""
    with spool.write() as tx:
        tx.set_meta(_KEY, "")


def is_asking(db: Snapshot, agent: str) -> bool:
    """Whether a permission request of this agent is open."""
    return bool(db.value(store.COUNT_PERMISSION_REQUESTS, agent))


def report(db: Snapshot) -> Json:
    """The state as the command line shows it. `waiting` has the open requests."""
    directory, away = Directory(db), current(db)
    waiting = [{"agent": directory.address(LOCAL, agent), "id": id} for agent, id in db.rows(store.PERMISSION_REQUESTS)]
    return {
        "away": away is not None,
        "person": away and directory.full_address(*away.person),
        "timeout_seconds": away and away.timeout_seconds,
        "since": away and validation.iso(away.since),
        "waiting": waiting,
    }
