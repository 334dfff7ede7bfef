"""What agents and signal sources do with spaces. The results are those that the tools and `--json` give."""

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import persons, profiles, registry, status
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mail import queries, routing
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.team import commands, earlier_posts, events, leader, permissions, posts, presence, screening, store
from agent_comm.node.team.events import Event, has_local
from agent_comm.node.team.space_state import Space, not_a_member
from agent_comm.node.team.store import Log

_NO_STATUS = {"state": None, "current_task": None}


def create(
    spool: Spool, space: str, agent: str, *, open: bool = False, seat: str | None = None, history: bool = False
) -> Json:
    name, home, seat = _split(space, seat)
    open, history = validation.flag(open, "open"), validation.flag(history, "history")
    with spool.write() as tx:
        me, directory = commands.actor(tx, agent), Directory(tx)
        if home and directory.nodes_named(home) != [LOCAL]:
            raise InvalidInput(f"A space's home is the node that creates it, here {directory.name}. Give only a name.")
        for log in store.spaces_named(tx, names.canonical(name)):
            if log.ended or not log.state.members:
                continue
            if log.leader == LOCAL:
                if (log.state.owner, log.state.open, log.state.shares_posts) != (me, open, history):
                    raise AgentCommError(f"The name #{name} is taken on this node. Choose another.", code="conflict")
                commands.run(tx, log, Event("join", me, seat=seat))
                return _result(tx, log, me.agent, [])
            # A conflict must not reveal another node's space that the agent cannot see.
            if not home and permissions.sees(directory, log, me.agent):
                cause = f"There is already a space #{name}@{directory.node_name(log.leader)}."
                remedy = f"Join it, choose another name, or create {name}@{directory.name} beside it."
                raise AgentCommError(f"{cause} {remedy}", code="conflict")
        first = Event("create", me, name=name, open=open, seat=seat, take=history)
        log = leader.start(tx, Space, events.new_id("sp"), first)
        return _result(tx, log, me.agent, [])


def run(
    spool: Spool,
    action: str,
    space: str,
    agent: str,
    whom: commands.Whom | None = None,
    seat: str | None = None,
    take: bool = False,
) -> Json:
    """Runs a command on a space. `action` is invite, join, leave, remove, seat or release."""
    name, home, seat = _split(space, seat)
    if seat and action not in ("join", "seat", "release"):
        raise InvalidInput(f"A seat goes with join, seat or release, not with {action}.")
    with spool.write() as tx:
        me, directory = commands.actor(tx, agent), Directory(tx)
        log = posts.find_space(directory, name, home, me.agent)
        named = commands.Addressees(directory, whom, me.agent, invites=action == "invite")
        if bool(named.agents) != (action in ("invite", "remove")):
            problem = f"{action} acts on the agent itself." if named.agents else f"Name the agent to {action}."
            raise InvalidInput(problem)
        if action == "invite" and any(persons.is_at(tx, *ref) for ref in named.agents):
            raise InvalidInput("A person joins no space. Send them mail instead.")
        commands.run(tx, log, Event(action, me, named.agents, seat=seat, take=validation.flag(take, "take")))
        presence.record_activity(tx, log, me.agent)
        warnings = [*named.warnings] if action == "invite" else []
        if log.state.shares_posts and action in ("invite", "join"):
            warnings += _missing_posts(directory, log, named.agents or (me,))
        return _result(tx, log, me.agent, warnings)


def _missing_posts(directory: Directory, log: Log[Space], joiners: tuple[AgentRef, ...]) -> list[str]:
    """Warnings that these agents will not get all the earlier posts."""
    warnings = []
    if old := permissions.without_context(directory, [log.leader, *(ref.node for ref in joiners)]):
        warnings.append(f"An older agent-comm passes no earlier posts. Upgrade {old}, and they follow.")
    if not any(ref.node == log.leader and ref not in joiners for ref in log.state.members):
        warnings.append(f"Its home, {directory.node_name(log.leader)}, lacks the posts since it last had a member.")
    return warnings


def _split(space: str, seat: str | None) -> tuple[str, str, str]:
    """The name, home and seat of a space's address. The seat may be given apart from it."""
    name, home, written = posts.split_address(space)
    given = names.canonical(seat, "A seat") if seat else written
    if written and given != written:
        raise InvalidInput(f"Two seats are named, {written} and {given}. Give one.")
    return name, home, given


def _result(tx: Transaction, log: Log[Space], agent: str, warnings: list[str]) -> Json:
    return commands.result(tx, log, agent, warnings, space=posts.title(Directory(tx), log, agent))


def members(spool: Spool, space: str, agent: str | None = None) -> Json:
    with spool.read() as db:
        directory, viewer = Directory(db), commands.viewer(db, agent)
        log = posts.joined_space(directory, space, viewer)
        found = [
            {
                "agent_id": directory.display_name(*ref),
                "address": directory.full_address(*ref),
                "role": "owner" if ref == log.state.owner else "member",
                "seats": [seat for seat, holder in log.state.seats.items() if holder == ref],
                **presence.of(db, log.id, ref),
                **(_NO_STATUS if viewer and screening.denies(directory, viewer, ref) else {}),
                **({"guest": True} if permissions.is_guest(directory, ref.node) else {}),
            }
            for ref in log.state.members
        ]
        invited = [directory.full_address(*ref) for ref in log.state.invited]
        return {"space": posts.title(directory, log, viewer), "count": len(found), "members": found, "invited": invited}


def set_status(
    spool: Spool,
    agent: str,
    state: str | None = None,
    current_task: str | None = None,
    interruptibility: str | None = None,
    space: str | None = None,
) -> Json:
    """Sets and returns an agent's status in one space or, without one, its general status. None keeps a field."""
    if space is None:
        return presence.set_status(spool, agent, state, current_task, interruptibility)
    given = {"state": state, "current_task": current_task, "interruptibility": interruptibility}
    with spool.write() as tx:
        directory, name = Directory(tx), registry.local_name(tx, agent)
        log = posts.joined_space(directory, space, name)
        if any(value is not None for value in given.values()):
            presence.set_status_in(tx, log, name, given)
        return {"success": True, "space": posts.title(directory, log, name), **status.of(tx, name, log.id).to_dict()}


def history(spool: Spool, space: str, agent: str | None = None, limit: int = 50) -> Json:
    """The space's events, and the latest posts that the agent sent, was sent or got on joining. It leases nothing."""
    limit = validation.integer(limit, "The limit", minimum=1)
    with spool.read() as db:
        directory, viewer = Directory(db), commands.viewer(db, agent)
        log = posts.joined_space(directory, space, viewer)
        found = earlier_posts.shown(directory, log, viewer)
        for seq, version, position, *sender in db.rows(store.LATEST_POSTS, log.id, viewer, limit):
            post = queries.load_by_seq(directory, seq)
            head = {"id": post.id, "from": directory.full_address(*sender), "to": post.to_agent}
            shown = head | {"timestamp": post.timestamp, "subject": post.subject, "body": post.body}
            found[version, position, post.id] = shown | {"guest": True} if post.guest else shown
        listed = [found[key] for key in sorted(found)[-limit:]]
        events = commands.history(directory, screening.as_read_by(directory, log, viewer))
        return {"space": posts.title(directory, log, viewer), **events, "posts": listed}


def listing(spool: Spool, agent: str | None = None) -> Json:
    """The spaces that the agent is in, is invited to or could join."""
    with spool.read() as db:
        directory, viewer = Directory(db), commands.viewer(db, agent)
        logs = store.spaces(db, ended_too=True)
        found = [_summary(directory, log, viewer) for log in logs if permissions.sees(directory, log, viewer)]
        return {"count": len(found), "spaces": found}


def _summary(directory: Directory, log: Log[Space], viewer: str | None) -> Json:
    member, invited = has_local(log.state.members, viewer), has_local(log.state.invited, viewer)
    withheld = viewer is not None and screening.is_withheld(directory.db, log, viewer)
    return {
        "space": posts.title(directory, log, viewer),
        "home": directory.node_name(log.leader),
        "open": log.state.open,
        **({"history": True} if log.state.shares_posts else {}),
        "standing": "member" if member else "invited" if invited and not withheld else "outside",
        "pending": has_local([command.by for command in store.pending(directory.db, log)], viewer),
        **commands.marks(directory, log.ended, log.next_leader),
    }


def admit_source(spool: Spool, source: str, to: str) -> None:
    """Makes a signal source a member of the space `to`, for the node's owner, who may act as any local agent.

    A local member invites the source if need be. Nothing happens if `to` is no space, or if the name is an ordinary
    agent's, which `signal_admin.add` refuses.
    """
    if not (address := routing.normalise(to)).startswith("#"):
        return
    name, home, _ = posts.split_address(address)
    with spool.write() as tx:
        directory, me = Directory(tx), AgentRef(LOCAL, registry.local_name(tx, source))
        if directory.profile(*me) not in (None, profiles.SOURCE):
            return
        log = posts.find_space(directory, name, home, None)
        registry.update(tx, source, profile=profiles.SOURCE)
        space = permissions.expected_state(directory, log)
        if me not in space.members and not space.may_join(me, permissions.is_guest(directory, LOCAL)):
            hosts = (p for p in space.members if p.node == LOCAL and directory.profile(*p) != profiles.SOURCE)
            if (host := next(hosts, None)) is None:
                raise not_a_member("An agent of this node", f"#{space.name}")
            commands.run(tx, log, Event("invite", host, (me,)))
        commands.run(tx, log, Event("join", me))
        if log.leader == LOCAL:
            # A mistyped seat must leave no member behind.
            posts.audience(directory, address, me.agent)
        confirmed, title, node = me in log.state.members, f"#{space.name}", directory.node_name(log.leader)
    # Raised after the commit, so that the request to join is stored.
    if not confirmed:
        cause = f"{node}, the home of {title}, has been asked to let {me.agent} in."
        remedy = "Repeat this once it has answered, which needs the relays of both nodes."
        raise AgentCommError(f"{cause} {remedy}", code="pending")


def withdraw_source(spool: Spool, source: str) -> None:
    """Takes a signal source that was removed out of its spaces."""
    with spool.write() as tx:
        me = AgentRef(LOCAL, registry.local_name(tx, source))
        for log in store.spaces(tx):
            if me in permissions.expected_state(Directory(tx), log).agents():
                commands.run(tx, log, Event("leave", me))
