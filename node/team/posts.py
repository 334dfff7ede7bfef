"""The addresses `#space` and `#space/seat`. This module implements `GroupAddressing` of node/mail/groups.py.

A post is ordinary mail, sent straight to each member and marked with the space's id.
"""

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import profiles
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail.groups import SpaceRef
from agent_comm.node.spool.database import Snapshot, Transaction
from agent_comm.node.team import earlier_posts, permissions, presence, store
from agent_comm.node.team.events import has_local
from agent_comm.node.team.space_state import Space, not_a_member
from agent_comm.node.team.store import Log


def split_address(given: object) -> tuple[str, str, str]:
    """The name as written, the home and the seat of `#name@home/seat`. The last two may be empty."""
    rest, slash, seat = validation.text(given, "The space").strip().removeprefix("#").partition("/")
    name, _, home = rest.partition("@")
    return names.display_name(name, "A space's name"), names.fold(home), slash and names.canonical(seat, "A seat")


def _address(title: str, seat: str) -> str:
    return f"{title}/{seat}" if seat else title


def _visible_named(directory: Directory, name: str, agent: str | None) -> list[Log[Space]]:
    """The spaces of a name that a local agent sees. An id counts as a name, since the brief shows only ids."""
    key = names.canonical(name)
    found = store.spaces_named(directory.db, key, or_id=key.startswith("sp_"))
    return [log for log in found if permissions.sees(directory, log, agent)]


def find_space(directory: Directory, name: str, home: str, agent: str | None) -> Log[Space]:
    """The space that a name means: a live one before an ended one, then one that the agent is in before others."""

    def rank(log: Log[Space]) -> tuple[bool, bool]:
        return log.ended is None, has_local(log.state.members, agent)

    found = _visible_named(directory, name, agent)
    if home:
        found = [o for o in found if home == directory.node_name(o.leader) or o.leader in directory.nodes_named(home)]
    best = [log for log in found if rank(log) == max(map(rank, found))]
    if not best:
        seen = (log for log in store.spaces(directory.db) if permissions.sees(directory, log, agent))
        hint = names.suggest(name, ((log.state.name, title(directory, log, agent)) for log in seen))
        cause = f"No space named {quote(name + '@' * bool(home) + home)} is known to {agent or 'this node'}."
        remedy = "Ask a member for an invitation, or see: agent-comm space list"
        raise AgentCommError(f"{cause}{hint} {remedy}", code="unknown_space")
    if len({log.leader for log in best}) > 1:
        choices = ", ".join(f"#{log.state.name}@{directory.node_name(log.leader)}" for log in best)
        cause = f"Several spaces are named {quote(name)}."
        raise AgentCommError(f"{cause} Use one of: {choices}.", code="ambiguous_address")
    return best[-1]


def title(directory: Directory, log: Log[Space], agent: str | None) -> str:
    """`#name` for a space, or `#name@home` if the agent sees another space of that name."""
    namesake = directory.db.row(store.HAS_NAMESAKE, names.canonical(log.state.name), log.id)
    ambiguous = namesake and any(o.leader != log.leader for o in _visible_named(directory, log.state.name, agent))
    return f"#{log.state.name}" + (f"@{directory.node_name(log.leader)}" if ambiguous else "")


def joined_space(directory: Directory, space: str, viewer: str | None) -> Log[Space]:
    """The space that a local member reads. None stands for any agent of this node."""
    name, home, _ = split_address(space)
    log = find_space(directory, name, home, viewer)
    if not has_local(log.state.members, viewer):
        raise not_a_member(viewer or "An agent of this node", f"#{log.state.name}")
    return log


def writable_space(directory: Directory, address: str, me: AgentRef) -> Log[Space]:
    """The space that an address means, if it is live and its leader has confirmed a local agent as a member."""
    name, home, _ = split_address(address)
    log = find_space(directory, name, home, me.agent)
    space, title = log.state, f"#{log.state.name}"
    if log.ended:
        remedy = permissions.remedy_for_ended(directory, log)
        raise AgentCommError(f"{title} has ended. {log.ended} {remedy}", code="home_gone")
    if me not in space.members:
        if me in permissions.expected_state(directory, log).members:
            leader = directory.node_name(log.leader)
            cause = f"The home of {title}, {leader}, has not confirmed yet that {me.agent} joined."
            raise AgentCommError(f"{cause} Try again once it has. See: agent-comm space list", code="pending")
        raise not_a_member(me.agent, title)
    return log


def audience(
    directory: Directory, address: str, sender: str, *, is_post: bool = False
) -> tuple[Log[Space], str, list[AgentRef]]:
    """The space, the seat and the recipients that an address means to a local member."""
    me, seat = AgentRef(LOCAL, sender), split_address(address)[2]
    log = writable_space(directory, address, me)
    space, title = log.state, f"#{log.state.name}"
    if seat and seat not in space.seats:
        held = f" The seats held are: {', '.join(space.seats)}." if space.seats else ""
        raise AgentCommError(f"Nobody holds the seat {title}/{seat}.{held} {space.hint}", code="unknown_seat")
    readers = (ref for ref in space.members if ref != me and profiles.of(directory.profile(*ref)).reads)
    meant = [space.seats[seat]] if seat else list(readers)
    if is_post and not meant and space.shares_posts and log.leader == LOCAL:
        # Mail needs a recipient, and this post is for those who join later.
        meant = [me]
    if not (reachable := [ref for ref in meant if permissions.is_admitted(directory, ref.node)]):
        raise AgentCommError(f"Nobody else is in {title}. See: agent-comm space invite", code="unknown_agent")
    return log, seat, reachable


def resolve(directory: Directory, address: str, sender: str) -> tuple[SpaceRef, list[AgentRef]]:
    log, seat, agents = audience(directory, address, sender, is_post=True)
    return SpaceRef(log.id, len(log.events), seat), agents


def posted(tx: Transaction, space: SpaceRef, sender: str) -> None:
    # A post to a seat reaches only its holder, so the other members learn of this activity through presence.
    if space.seat and (log := store.get(tx, space.id)):
        presence.record_activity(tx, log, sender)
    else:
        presence.touch(tx, space.id, AgentRef(LOCAL, sender))


def mark(db: Snapshot, message: int, sent_at: float) -> Json:
    if (row := db.row(store.POST, message)) is None:
        return {}
    space = {"id": row["space"], "version": row["version"], "age": round(max(db.now - sent_at, 0), 3)}
    return {"group": _address(f"#{row['name']}", row["seat"]), "space": space}


def admit(tx: Transaction, sender: AgentRef, recipient: str, address: str, mark: object, held: float) -> SpaceRef:
    # Imported here so that a local post does not load msgspec.
    from agent_comm.crypto import schema
    from agent_comm.node.team import wire

    if mark not in (None, {}):
        (name, _, seat), space = split_address(address), schema.convert(mark, wire.SpaceMark)
        log = permissions.check_sender(Directory(tx), space.id, space.version, sender, recipient)
        if names.canonical(name) == names.canonical(log.state.name):
            presence.touch(tx, log.id, sender, space.age + held)
            earlier_posts.pass_on_later(tx, log, space.version)
            return SpaceRef(log.id, space.version, seat)
    raise AgentCommError(permissions.OUTSIDER, code="not_a_member")


def show(directory: Directory, message: int, address: str, reader: str) -> str:
    post = directory.db.row(store.POST, message)
    if post is None or (log := store.get(directory.db, post["space"])) is None:
        return address
    return _address(title(directory, log, reader), post["seat"])
