"""Mail to `#space` and `#space/seat`. It is ordinary mail, straight to each member, marked with the space's id."""

from agent_comm.crypto.encoding import Fields, Json
from agent_comm.node import names, validation
from agent_comm.node.agents import profiles
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail.groups import SpaceRef
from agent_comm.node.spool.database import Snapshot, Transaction
from agent_comm.node.team import event_store, permissions, presence
from agent_comm.node.team.event_store import Log
from agent_comm.node.team.space_state import Space, not_a_member


def audience(directory: Directory, address: str, sender: str) -> tuple[Log[Space], str, list[AgentRef]]:
    """The space, the seat and the agents that an address means to one of its members."""
    name, home, seat = split_address(address)
    log, me = find_space(directory, name, home, sender), AgentRef("", sender)
    space, title = log.state, f"#{log.state.name}"
    if log.ended:
        raise AgentCommError(f"{title} has ended. {log.ended} Create a new space.", code="home_gone")
    if me not in space.members:
        if me in event_store.expected(directory.db, log).members:
            raise AgentCommError(
                f"The home of {title}, {directory.node_name(log.home)}, has not confirmed yet that {sender} joined. "
                "Try again once it has. See: agent-comm space list",
                code="pending",
            )
        raise not_a_member(sender, title)
    if seat and seat not in space.seats:
        held = f" The seats held are: {', '.join(space.seats)}." if space.seats else ""
        raise AgentCommError(
            f"Nobody holds the seat {title}/{seat}.{held} See: agent-comm space members {space.name}",
            code="unknown_seat",
        )
    readers = (party for party in space.members if party != me and profiles.of(directory.profile(*party)).reads)
    meant = [space.seats[seat]] if seat else list(readers)
    if not (reachable := [party for party in meant if event_store.is_admitted(directory, party.node)]):
        raise AgentCommError(f"Nobody else is in {title}. See: agent-comm space invite", code="unknown_agent")
    return log, seat, reachable


def resolve(directory: Directory, address: str, sender: str) -> tuple[SpaceRef, list[AgentRef]]:
    log, seat, parties = audience(directory, address, sender)
    return SpaceRef(log.id, len(log.events), seat), parties


def posted(tx: Transaction, space: SpaceRef, sender: str) -> None:
    if space.seat:
        presence.took_part(tx, event_store.find(tx, Space, "id = ?", space.id)[0], sender)
    else:
        presence.touch(tx, space.id, AgentRef("", sender))


def mark(db: Snapshot, message: int, sent_at: float) -> Json:
    """The fields that a post has on the wire."""
    row = db.row("SELECT p.*, l.name FROM space_posts p JOIN team_logs l ON l.id = p.space WHERE message = ?", message)
    if row is None:
        return {}
    space = {"id": row["space"], "version": row["version"], "age": round(max(db.now - sent_at, 0), 3)}
    return {"group": _address(f"#{row['name']}", row["seat"]), "space": space}


def admit(tx: Transaction, sender: AgentRef, recipient: str, address: str, mark: object, held: float) -> SpaceRef:
    given = Fields({} if mark is None else mark)
    if not given.raw:
        raise permissions.refusal()
    (name, _, seat), version, age = split_address(address), given.integer("version"), given.number("age", 0)
    log = permissions.speaking_in(Directory(tx), given.text("id"), version, sender, recipient)
    if names.canonical(name) != names.canonical(log.state.name):
        raise permissions.refusal()
    presence.touch(tx, log.id, sender, age + held)
    return SpaceRef(log.id, version, seat)


def show(directory: Directory, message: int, address: str, reader: str) -> str:
    """An address at which a local reader reaches the space, or the seat, that a post went to."""
    post = directory.db.row("SELECT space, seat FROM space_posts WHERE message = ?", message)
    if post is None:
        return address
    (log,) = event_store.find(directory.db, Space, "id = ?", post["space"])
    return _address(title(directory, log, reader), post["seat"])


def _address(title: str, seat: str) -> str:
    return f"{title}/{seat}" if seat else title


def split_address(given: object) -> tuple[str, str, str]:
    """The name as written, the home and the seat of `#name@home/seat`. The last two may be empty."""
    rest, slash, seat = validation.text(given, "The space").strip().removeprefix("#").partition("/")
    name, _, home = rest.partition("@")
    return names.display_name(name, "A space's name"), names.fold(home), slash and names.canonical(seat, "A seat")


def sees(directory: Directory, log: Log[Space], agent: str | None) -> bool:
    """Without an agent, the person at this node asks, who sees what any of its agents does."""
    local = [party.agent for party in log.state.parties() if not party.node]
    return any(
        log.state.visible_to(AgentRef("", name), event_store.is_guest(directory, "") or log.ended is not None)
        for name in ([agent] if agent else [*local, ""])
    )


def named(directory: Directory, name: str, agent: str | None) -> list[Log[Space]]:
    """The spaces of that name that the agent sees. An id counts as a name, since the brief shows nothing else."""
    key = names.canonical(name)
    found = event_store.find(directory.db, Space, "? IN (name, id)" if key.startswith("sp_") else "name = ?", key)
    return [log for log in found if sees(directory, log, agent)]


def find_space(directory: Directory, name: str, home: str, agent: str | None) -> Log[Space]:
    """A live space comes before one that has ended, and one that the agent is in before one that it could join."""

    def rank(log: Log[Space]) -> tuple[bool, bool]:
        return log.ended is None, any(not p.node and agent in (None, p.agent) for p in log.state.members)

    found = [log for log in named(directory, name, agent) if not home or _is_at(directory, log, home)]
    best = [log for log in found if rank(log) == max(map(rank, found))]
    if not best:
        seen = (log for log in event_store.find(directory.db, Space, "ended IS NULL") if sees(directory, log, agent))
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
    rivals = directory.db.row(
        "SELECT 1 FROM team_logs WHERE name = ? AND id != ?", names.canonical(log.state.name), log.id
    )
    shared = rivals and any(other.home != log.home for other in named(directory, log.state.name, agent))
    return f"#{log.state.name}" + (f"@{directory.node_name(log.home)}" if shared else "")
