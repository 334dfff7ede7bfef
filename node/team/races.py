"""An accept that has rivals. Only the home can say who has won, and until then nothing may read as "go ahead"."""

from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import permissions, store
from agent_comm.node.team.events import Event, not_allowed
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.store import Log

WAIT_SECONDS = 3.0


def undecided(directory: Directory, log: Log[Handoff]) -> list[AgentRef]:
    """The local agents whose accept has rivals, and has not been answered."""
    accepting = dict.fromkeys(command.by for command in store.pending(directory.db, log) if command.action == "accept")
    return [ref for ref in accepting if permissions.rivals(directory.db, log, ref)]


def warning(directory: Directory, log: Log[Handoff]) -> str:
    return (
        f"Not yours yet: do not start. Another agent may have accepted it too, and its home, "
        f"{directory.node_name(log.leader)}, has not said who was first. A notice will tell you either way."
    )


def wait(spool: Spool, id: str, agent: str) -> None:
    """Waits briefly for the home's answer. Either answer is a notice, which rings the agent's doorbell."""

    def is_over() -> bool:
        with spool.read() as db:
            directory, (log,) = Directory(db), store.handoffs_among(db, [id])
            return not directory.relay_running or AgentRef(LOCAL, agent) not in undecided(directory, log)

    with spool.doorbell(doorbell.inbox(agent)) as bell:
        bell.until(is_over, WAIT_SECONDS)


def check_not_lost(directory: Directory, log: Log[Handoff], ref: AgentRef) -> None:
    """Raises, with the cause, if an agent's accept has come to nothing."""
    state = permissions.expected_state(directory, log)
    if state.owner != ref or state.state not in ("accepted", "blocked"):
        if log.ended:
            raise AgentCommError(f"This handoff has ended, and is not yours. {log.ended}", code="home_gone")
        state.check(Event("accept", ref), False, directory.full_address)
        raise not_allowed(f"{directory.node_name(log.leader)} refused the accept. Its notice says why.")
