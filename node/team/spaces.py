"""What agents do with spaces. Each function returns the result that tools and `--json` give."""

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import profiles, registry
from agent_comm.node.agents.directory import AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mail import queries, routing
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.team import commands, event_store, leader, posts, presence
from agent_comm.node.team.event_store import Log
from agent_comm.node.team.events import Event
from agent_comm.node.team.space_state import Space, not_a_member


def create(spool: Spool, space: str, agent: str, *, open: bool = False, seat: str | None = None) -> Json:
    name, home, seat = _split(space, seat)
    open = validation.flag(open, "open")
    with spool.write() as tx:
        me, directory = AgentRef("", registry.ensure_registered(tx, agent, implicit=True)), Directory(tx)
        if home and directory.nodes_named(home) != [""]:
            raise InvalidInput(f"A space's home is the node that creates it, here {directory.name}. Give only a name.")
        for log in event_store.find(tx, Space, "name = ? AND ended IS NULL", names.canonical(name)):
            if not log.home and (log.state.owner, log.state.open) == (me, open):
                commands.make(tx, log, Event("join", me, seat=seat))
                return _outcome(tx, log, me.agent, [])
            # Another home's space that the agent cannot see must not give itself away by being in the way.
            if log.state.members and not home and posts.sees(directory, log, me.agent) and log.home:
                raise AgentCommError(
                    f"There is already a space #{name}@{directory.node_name(log.home)}. Join it, choose another name, "
                    f"or create {name}@{directory.name} beside it.",
                    code="conflict",
                )
            if log.state.members and not log.home:
                raise AgentCommError(f"The name #{name} is taken on this node. Choose another.", code="conflict")
        log = leader.start(tx, Space, "sp", Event("create", me, name=name, open=open, seat=seat))
        return _outcome(tx, log, me.agent, [])


def move(
    spool: Spool,
    what: str,
    space: str,
    agent: str,
    whom: commands.Whom | None = None,
    seat: str | None = None,
    take: bool = False,
) -> Json:
    """`what` is invite, join, leave, remove, seat or release."""
    name, home, seat = _split(space, seat)
    if seat and what not in ("join", "seat", "release"):
        raise InvalidInput(f"A seat goes with join, seat or release, not with {what}.")
    with spool.write() as tx:
        me, directory = AgentRef("", registry.ensure_registered(tx, agent, implicit=True)), Directory(tx)
        log = posts.find_space(directory, name, home, me.agent)
        named = commands.Named(directory, whom, me.agent)
        if bool(named.parties) != (what in ("invite", "remove")):
            raise InvalidInput(f"{what} acts on the agent itself." if named.parties else f"Name the agent to {what}.")
        commands.make(tx, log, Event(what, me, named.parties, seat=seat, take=validation.flag(take, "take")))
        presence.took_part(tx, log, me.agent)
        return _outcome(tx, log, me.agent, named.warnings if what == "invite" else [])


def _split(space: str, seat: str | None) -> tuple[str, str, str]:
    name, home, written = posts.split_address(space)
    given = names.canonical(seat, "A seat") if seat else written
    if written and given != written:
        raise InvalidInput(f"Two seats are named, {written} and {given}. Give one.")
    return name, home, given


def _outcome(tx: Transaction, log: Log[Space], agent: str, warnings: list[str]) -> Json:
    title = posts.title(Directory(tx), log, agent)
    return {"success": True, "space": title, **commands.outcome(tx, log, agent, warnings)}


def _viewer(db: Snapshot, agent: str | None) -> str | None:
    return None if agent is None else registry.local_name(db, agent)


def _readable(directory: Directory, space: str, viewer: str | None) -> Log[Space]:
    name, home, _ = posts.split_address(space)
    log = posts.find_space(directory, name, home, viewer)
    if not any(not party.node and viewer in (None, party.agent) for party in log.state.members):
        raise not_a_member(viewer or "An agent of this node", f"#{log.state.name}")
    return log


def members(spool: Spool, space: str, agent: str | None = None) -> Json:
    with spool.read() as db:
        directory, viewer = Directory(db), _viewer(db, agent)
        log = _readable(directory, space, viewer)
        found = [
            {
                "agent_id": directory.spelling(*party),
                "address": directory.full_address(*party),
                "role": "owner" if party == log.state.owner else "member",
                "seats": [seat for seat, holder in log.state.seats.items() if holder == party],
                **presence.of(db, log.id, party),
                **({"guest": True} if event_store.is_guest(directory, party.node) else {}),
            }
            for party in log.state.members
        ]
        invited = [directory.full_address(*party) for party in log.state.invited]
        return {
            "space": posts.title(directory, log, viewer),
            "count": len(found),
            "members": found,
            "invited": invited,
        }


# Every node that holds the same posts lists them in the same order. The clocks in `position` decide only that.
_POSTS = """SELECT m.seq FROM space_posts p JOIN messages m ON m.seq = p.message
    WHERE p.space = ?1 AND NOT m.cleaned AND (?2 IS NULL OR (m.origin = '' AND m.sender = ?2)
        OR EXISTS (SELECT 1 FROM deliveries d WHERE d.message = m.seq AND d.node = '' AND d.agent = ?2))
    ORDER BY p.version DESC, m.position DESC, m.id DESC LIMIT ?3"""


def history(spool: Spool, space: str, agent: str | None = None, limit: int = 50) -> Json:
    """The space's events, and the latest posts that the agent sent or was sent. Reading leases nothing."""
    limit = validation.integer(limit, "The limit", minimum=1)
    with spool.read() as db:
        directory, viewer = Directory(db), _viewer(db, agent)
        log, listed = _readable(directory, space, viewer), []
        for (seq,) in reversed(db.rows(_POSTS, log.id, viewer, limit)):
            post = queries.load_by_seq(directory, seq)
            sender = directory.full_address(*db.rows("SELECT origin, sender FROM messages WHERE seq = ?", seq)[0])
            shown = {"id": post.id, "from": sender, "to": post.to_agent, "timestamp": post.timestamp}
            listed.append(
                shown | {"subject": post.subject, "body": post.body} | ({"guest": True} if post.guest else {})
            )
        return {"space": posts.title(directory, log, viewer), **commands.history(directory, log), "posts": listed}


def listing(spool: Spool, agent: str | None = None) -> Json:
    """The spaces that the agent is in, is invited to or could join."""
    with spool.read() as db:
        directory, viewer = Directory(db), _viewer(db, agent)
        found = [
            _summary(directory, log, viewer)
            for log in event_store.find(db, Space)
            if posts.sees(directory, log, viewer)
        ]
        return {"count": len(found), "spaces": found}


def _summary(directory: Directory, log: Log[Space], viewer: str | None) -> Json:
    def among(parties: list[AgentRef]) -> bool:
        return any(not party.node and viewer in (None, party.agent) for party in parties)

    return {
        "space": posts.title(directory, log, viewer),
        "home": directory.node_name(log.home),
        "open": log.state.open,
        "standing": "member" if among(log.state.members) else "invited" if among(log.state.invited) else "outside",
        "pending": among([event.by for event in event_store.pending(directory.db, log)]),
        **({"ended": log.ended} if log.ended else {}),
    }


def admit_source(spool: Spool, source: str, to: str) -> None:
    """For the person at this node, who may act as any of its agents: one that is a member invites the source.

    It does nothing if `to` is no space, or if the name is an ordinary agent's, which `signals.add` refuses.
    """
    address = routing.normalise(to)
    if not address.startswith("#"):
        return
    name, home, _ = posts.split_address(address)
    with spool.write() as tx:
        directory, me = Directory(tx), AgentRef("", registry.local_name(tx, source))
        if directory.profile(*me) not in (None, profiles.SOURCE):
            return
        log = posts.find_space(directory, name, home, None)
        registry.update(tx, source, None, None, None, None, profile=profiles.SOURCE)
        space = event_store.expected(tx, log)
        if me not in space.members and not space.may_join(me, event_store.is_guest(directory, "")):
            hosts = (p for p in space.members if not p.node and directory.profile(*p) != profiles.SOURCE)
            if (host := next(hosts, None)) is None:
                raise not_a_member("An agent of this node", f"#{space.name}")
            commands.make(tx, log, Event("invite", host, (me,)))
        commands.make(tx, log, Event("join", me))
        if not log.home:
            # A mistyped seat must leave no member behind.
            posts.audience(directory, address, me.agent)
        confirmed, title, node = me in log.state.members, f"#{space.name}", directory.node_name(log.home)
    # Outside the transaction, which has stored the request to join.
    if not confirmed:
        raise AgentCommError(
            f"{node}, the home of {title}, has been asked to let {me.agent} in. Repeat this once it has answered, "
            "which needs the relays of both nodes.",
            code="pending",
        )


def withdraw_source(spool: Spool, source: str) -> None:
    """A source that has been removed leaves its spaces."""
    with spool.write() as tx:
        me = AgentRef("", registry.local_name(tx, source))
        for log in event_store.find(tx, Space, "ended IS NULL"):
            if me in event_store.expected(tx, log).parties():
                commands.make(tx, log, Event("leave", me))
