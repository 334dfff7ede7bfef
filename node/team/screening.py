"""The access rules of node/agents/access.py, as they apply to spaces and handoffs.

- An invitation or offer that an agent's rules refuse is *withheld*: the agent sees nothing of the log, and its node
  turns it down in the agent's name.
- Of a sender that it denies, an agent gets no notice, and reads no note, proof, baton or status.
- No command may name an agent to a restricted guest from which it is hidden. A new follower is sent the whole log, so
  this goes for every agent that the log has ever named.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from agent_comm.node.agents import access
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.names import POSTMASTER
from agent_comm.node.spool.database import Snapshot, Transaction
from agent_comm.node.team import store
from agent_comm.node.team.events import REPLACE, Event, node_ref, not_allowed
from agent_comm.node.team.handoff_state import Handoff
from agent_comm.node.team.store import Log, State

_ASKING = ("invite", "offer", "pass", "reopen", REPLACE)
# These part an agent from a guest, so they are allowed to one that was hidden after the guest had learnt its name.
_PARTING = ("leave", "remove", "decline", "cancel")


def _is_known(directory: Directory, node: str) -> bool:
    """Whether access.py can judge a node's agents. A log may name a node that had gone before this one joined."""
    return node == LOCAL or node in directory.peers


def denies(directory: Directory, agent: str, sender: AgentRef) -> bool:
    """Whether a local agent is kept from what a sender wrote. Its own words and those of a node always pass."""
    if sender == (LOCAL, agent) or sender.agent == POSTMASTER:
        return False
    if _is_known(directory, sender.node):
        return access.is_denied(directory.db, agent, sender)
    return any(rule.node in (access.MEMBERS, access.GUESTS) for rule in access.rules(directory.db, agent, access.DENY))


def _admits(directory: Directory, log: Log[Any], agent: str, event: Event) -> bool:
    is_handoff = isinstance(log.state, Handoff)
    originator = log.state.creator if is_handoff else log.state.owner
    sender = originator if event.is_by_node else event.by
    if denies(directory, agent, sender) or (is_handoff and denies(directory, agent, originator)):
        return False
    # Work that comes back to its creator is a reply to the creator's own offer.
    if (LOCAL, agent) in (sender, is_handoff and originator):
        return True
    return takes_post(directory, agent, sender)


def takes_post(directory: Directory, agent: str, sender: AgentRef) -> bool:
    """Whether a local agent's rules admit what a sender writes unasked."""
    if _is_known(directory, sender.node):
        return access.admits(directory.db, agent, sender)
    return not access.rules(directory.db, agent, access.ALLOW)


def screen(tx: Transaction, log: Log[Any], event: Event, concerned: list[AgentRef]) -> None:
    """Notes which of the local agents that a new event invites, or offers work to, refuse that."""
    if event.by.node == LOCAL and event.action in ("join", "accept"):
        tx.execute(store.DELETE_REFUSAL, log.id, event.by.agent)
    for ref in concerned:
        if ref.node == LOCAL and event.action in _ASKING and (ref in log.state.asked() or ref in event.whom):
            refuses = ref in log.state.asked() and not _admits(Directory(tx), log, ref.agent, event)
            tx.execute(store.ADD_REFUSAL if refuses else store.DELETE_REFUSAL, log.id, ref.agent)


def refusals(db: Snapshot, log: Log[State], state: State) -> list[Event]:
    """The commands that turn down what is withheld from local agents, and still open in this state of the log."""
    action = "decline" if isinstance(state, Handoff) else "leave"
    refusers = (AgentRef(LOCAL, agent) for (agent,) in db.rows(store.REFUSERS, log.id))
    return [Event(action, ref, note=access.REFUSAL) for ref in refusers if ref in state.asked()]


def is_withheld(db: Snapshot, log: Log[Any], agent: str) -> bool:
    is_creator = isinstance(log.state, Handoff) and log.state.creator == (LOCAL, agent)
    return not is_creator and db.row(store.IS_REFUSED, log.id, agent) is not None


def as_read_by(directory: Directory, log: Log[State], agent: str | None) -> Log[State]:
    """A log without the text of the senders that a local agent denies. None is the node's owner, who reads it all."""
    denied = {ref for ref in {event.by for event in log.events} if agent and denies(directory, agent, ref)}
    if not denied:
        return log
    events = [replace(event, note="", proof="", baton={}) if event.by in denied else event for event in log.events]
    return replace(log, events=events, state=store.replay(type(log.state), events))


def _named(events: Iterable[Event]) -> list[AgentRef]:
    refs = (ref for event in events for ref in (event.by, *event.whom))
    return [ref for ref in dict.fromkeys(refs) if ref.agent != POSTMASTER]


def _guests_in(directory: Directory, log: Log[Any]) -> list[str]:
    return _restricted(directory, [node_ref(log.leader), *log.state.agents()])


def _restricted(directory: Directory, agents: Iterable[AgentRef]) -> list[str]:
    """The restricted guests among the nodes of these agents."""
    peers = (directory.peers.get(node) for node in sorted({ref.node for ref in agents} - {LOCAL}))
    return [peer.id for peer in peers if peer and peer.admitted and access.is_restricted(directory.db, peer.id)]


def would_reveal(directory: Directory, log: Log[Any], ref: AgentRef) -> bool:
    """Whether naming an agent in a log would tell a restricted guest of one that is hidden from it."""
    return any(access.is_hidden(directory.db, ref, guest) for guest in _guests_in(directory, log))


def check_event(directory: Directory, log: Log[Any], event: Event) -> None:
    """Raises if an event would tell a restricted guest the name of an agent that is hidden from it."""
    present = _guests_in(directory, log)
    coming = [] if event.action == "remove" else _restricted(directory, _named([event]))
    for guest in dict.fromkeys(present + coming):
        known = set(_named(log.events)) if guest in present else set()
        _check_hidden(directory, log, event, guest, [ref for ref in _named([*log.events, event]) if ref not in known])


def check_command(directory: Directory, log: Log[Any], command: Event) -> None:
    """As `check_event`, and an agent that has become hidden from a guest in the log may only part from it."""
    check_event(directory, log, command)
    if command.action not in _PARTING and not command.is_by_node:
        for guest in _guests_in(directory, log):
            _check_hidden(directory, log, command, guest, _named([command]))


def _check_hidden(directory: Directory, log: Log[Any], event: Event, guest: str, agents: list[AgentRef]) -> None:
    # A guest does not know which agents of other nodes are shared, so as a follower it leaves those to the leader.
    judges_all = log.leader == LOCAL or directory.db.meta("role") != "guest"
    for ref in agents:
        if (judges_all or ref.node == LOCAL) and access.is_hidden(directory.db, ref, guest):
            if access.is_restricted(directory.db, event.by.node):
                raise not_allowed(access.REFUSAL)
            raise access.hidden_error(directory, ref, guest)
