"""Mail to `#space` and `#space/seat`. It is ordinary mail, straight to each member, marked with the space's id."""

from agent_comm.crypto.encoding import Fields, Json
from agent_comm.node import names, profiles
from agent_comm.node.directory import Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool import Row, Snapshot, Transaction
from agent_comm.node.team import admission, logs, naming, presence
from agent_comm.node.team.logs import Log
from agent_comm.node.team.moves import Party
from agent_comm.node.team.space import Space, not_a_member

_PENDING_POST = "INSERT OR REPLACE INTO space_posts VALUES (0, ?, ?, ?)"


def audience(directory: Directory, address: str, sender: str) -> tuple[Log[Space], str, list[Party]]:
    """The space, the seat and the agents that an address means to one of its members."""
    name, home, seat = naming.split(address)
    log, me = naming.find(directory, name, home, sender), Party("", sender)
    space, title = log.state, f"#{log.state.name}"
    if log.ended:
        raise AgentCommError(f"{title} has ended. {log.ended} Create a new space.", code="home_gone")
    if me not in space.members:
        if me in logs.expected(directory.db, log).members:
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
    if not (reachable := [party for party in meant if logs.is_admitted(directory, party.node)]):
        raise AgentCommError(f"Nobody else is in {title}. See: agent-comm space invite", code="unknown_agent")
    return log, seat, reachable


def recipients(directory: Directory, address: str, sender: str) -> list[Party]:
    """Inside a transaction, the next message that is stored becomes a post to this space."""
    log, seat, parties = audience(directory, address, sender)
    if isinstance(tx := directory.db, Transaction):
        tx.run(_PENDING_POST, log.id, len(log.events), seat)
        if seat:
            presence.took_part(tx, log, sender)
        else:
            presence.touch(tx, log.id, Party("", sender))
    return parties


def marking(db: Snapshot, message: int, sent_at: float) -> Json:
    """The fields that a post has on the wire."""
    row = db.row("SELECT p.*, l.name FROM space_posts p JOIN team_logs l ON l.id = p.space WHERE message = ?", message)
    if row is None:
        return {}
    space = {"id": row["space"], "version": row["version"], "age": round(max(db.now - sent_at, 0), 3)}
    return {"group": _address(f"#{row['name']}", row["seat"]), "space": space}


def admit(tx: Transaction, sender: Party, recipient: str, address: str, mark: Fields, held: float) -> None:
    """Raises unless the post is welcome. If it is, the next message that is stored becomes that post."""
    if not mark.raw:
        raise admission.refusal()
    (name, _, seat), version, age = naming.split(address), mark.integer("version"), mark.number("age", 0)
    log = admission.speaking_in(Directory(tx), mark.text("id"), version, sender, recipient)
    if names.key(name) != names.key(log.state.name):
        raise admission.refusal()
    tx.run(_PENDING_POST, log.id, version, seat)
    presence.touch(tx, log.id, sender, age + held)


def shown(directory: Directory, message: Row, reader: str) -> str:
    """An address at which a local reader reaches the space, or the seat, that a post went to."""
    post = directory.db.row("SELECT space, seat FROM space_posts WHERE message = ?", message["seq"])
    if post is None:
        return str(message["address"])
    (log,) = logs.find(directory.db, Space, "id = ?", post["space"])
    return _address(naming.title(directory, log, reader), post["seat"])


def _address(title: str, seat: str) -> str:
    return f"{title}/{seat}" if seat else title
