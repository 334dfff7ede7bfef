"""Signal sources in spaces. Every node takes posts only from members, so a source that writes to a space is one."""

from agent_comm.node import addresses, profiles, registry
from agent_comm.node.directory import Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.spool import Spool
from agent_comm.node.team import acting, logs, naming, posts
from agent_comm.node.team.moves import Event, Party
from agent_comm.node.team.space import Space, not_a_member


def admit(spool: Spool, source: str, to: str) -> None:
    """For the person at this node, who may act as any of its agents: one that is a member invites the source.

    It does nothing if `to` is no space, or if the name is an ordinary agent's, which `signals.add` refuses.
    """
    address = addresses.normalise(to)
    if not address.startswith("#"):
        return
    name, home, _ = naming.split(address)
    with spool.write() as tx:
        directory, me = Directory(tx), Party("", registry.local_name(tx, source))
        if directory.profile(*me) not in (None, profiles.SOURCE):
            return
        log = naming.find(directory, name, home, None)
        registry.describe(tx, source, None, None, None, None, profile=profiles.SOURCE)
        space = logs.expected(tx, log)
        if me not in space.members and not space.may_join(me, logs.is_guest(directory, "")):
            hosts = (p for p in space.members if not p.node and directory.profile(*p) != profiles.SOURCE)
            if (host := next(hosts, None)) is None:
                raise not_a_member("An agent of this node", f"#{space.name}")
            acting.make(tx, log, Event("invite", host, (me,)))
        acting.make(tx, log, Event("join", me))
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


def withdraw(spool: Spool, source: str) -> None:
    """A source that has been removed leaves its spaces."""
    with spool.write() as tx:
        me = Party("", registry.local_name(tx, source))
        for log in logs.find(tx, Space, "ended IS NULL"):
            if me in logs.expected(tx, log).parties():
                acting.make(tx, log, Event("leave", me))
