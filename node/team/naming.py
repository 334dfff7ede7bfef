"""From `#name` or `#name@home` to a space, and back. A name is looked up among the spaces that its user can see."""

from agent_comm.node import names, values
from agent_comm.node.directory import Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.team import logs
from agent_comm.node.team.logs import Log
from agent_comm.node.team.moves import Party
from agent_comm.node.team.space import Space


def split(given: object) -> tuple[str, str, str]:
    """The name as written, the home and the seat of `#name@home/seat`. The last two may be empty."""
    rest, slash, seat = values.text(given, "The space").strip().removeprefix("#").partition("/")
    name, _, home = rest.partition("@")
    return names.spelling(name, "A space's name"), names.fold(home), slash and names.key(seat, "A seat")


def sees(directory: Directory, log: Log[Space], agent: str | None) -> bool:
    """Without an agent, the person at this node asks, who sees what any of its agents does."""
    local = [party.agent for party in log.state.parties() if not party.node]
    return any(
        log.state.visible_to(Party("", name), logs.is_guest(directory, "") or log.ended is not None)
        for name in ([agent] if agent else [*local, ""])
    )


def named(directory: Directory, name: str, agent: str | None) -> list[Log[Space]]:
    """The spaces of that name that the agent sees. An id counts as a name, since the brief shows nothing else."""
    key = names.key(name)
    found = logs.find(directory.db, Space, "? IN (name, id)" if key.startswith("sp_") else "name = ?", key)
    return [log for log in found if sees(directory, log, agent)]


def find(directory: Directory, name: str, home: str, agent: str | None) -> Log[Space]:
    """A live space comes before one that has ended, and one that the agent is in before one that it could join."""

    def rank(log: Log[Space]) -> tuple[bool, bool]:
        return log.ended is None, any(not p.node and agent in (None, p.agent) for p in log.state.members)

    found = [log for log in named(directory, name, agent) if not home or _is_at(directory, log, home)]
    best = [log for log in found if rank(log) == max(map(rank, found))]
    if not best:
        seen = (log for log in logs.find(directory.db, Space, "ended IS NULL") if sees(directory, log, agent))
        hint = names.suggest(name, ((log.state.name, title(directory, log, agent)) for log in seen))
        raise AgentCommError(
            f"No space named {quote(name + '@' * bool(home) + home)} is known to {agent or 'this node'}.{hint} Ask a "
            "member for an invitation, or see: agent-comm space list",
            code="unknown_space",
        )
    if len({log.home for log in best}) > 1:
        choices = ", ".join(f"#{log.state.name}@{directory.node_name(log.home)}" for log in best)
        raise AgentCommError(
            f"Several spaces are named {quote(name)}. Use one of: {choices}.", code="ambiguous_address"
        )
    return best[-1]


def _is_at(directory: Directory, log: Log[Space], home: str) -> bool:
    return home == directory.node_name(log.home) or log.home in directory.nodes_named(home)


def title(directory: Directory, log: Log[Space], agent: str | None) -> str:
    """With its home only if the agent sees another of that name."""
    rivals = directory.db.row("SELECT 1 FROM team_logs WHERE name = ? AND id != ?", names.key(log.state.name), log.id)
    shared = rivals and any(other.home != log.home for other in named(directory, log.state.name, agent))
    return f"#{log.state.name}" + (f"@{directory.node_name(log.home)}" if shared else "")
