"""Whether permission prompts reach the person while `away` is on."""

from collections.abc import Iterator

from agent_comm.doctor import clients, person
from agent_comm.doctor.findings import Finding, duration, explained, note, warning
from agent_comm.node import liveness
from agent_comm.node.agents import persons
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import typed
from agent_comm.node.person import away
from agent_comm.node.spool.database import SpoolReader


def state(spool: SpoolReader) -> Iterator[Finding]:
    """For `doctor`, which has its own checks of every person. Nothing while it is off."""
    with spool.read() as db:
        if (setting := away.current(db)) is None:
            return
        directory = Directory(db)
        asked, since = directory.full_address(*setting.person), duration(db.now - setting.since)
        found = list(_problems(directory, setting.person))
    message = f"Away has been on for {since}: permission prompts go to {asked}."
    yield note("away_on", message, f"When you are back: {typed(spool.home, 'away', 'off')}")
    yield from found


def problems(directory: Directory) -> list[Finding]:
    """For the command `away`: all that stands between a prompt and the person."""
    if (setting := away.current(directory.db)) is None:
        return []
    is_there = setting.person in persons.of_mesh(directory)
    return [*_problems(directory, setting.person), *(person.obstacles(directory, setting.person) if is_there else ())]


def _problems(directory: Directory, asked: AgentRef) -> Iterator[Finding]:
    home, address = directory.db.home, directory.full_address(*asked)
    if asked not in persons.of_mesh(directory):
        message = f"{address} is no longer a person in this mesh, so nobody is asked."
        yield warning("away_no_person", message, f"Choose another: {typed(home, 'away', 'on')}")
    elif asked.node and not directory.relay_running:
        message = f"The relay is not running, so {address} cannot be asked."
        yield warning("away_no_relay", message, liveness.serve_hint(home))
    try:
        yield from clients.asking(home)
    except AgentCommError as error:
        yield explained("warning", error.code, error.message)
