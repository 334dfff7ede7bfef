"""What the node's owner does on the signed-in page, under the name of a local person or of any local agent."""

import contextlib

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import persons, registry
from agent_comm.node.agents.directory import LOCAL, Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.mail import cancelling, dead_letters, messages
from agent_comm.node.mail import inbox as agent_inbox
from agent_comm.node.person import handoffs as person_handoffs
from agent_comm.node.person import inbox as person_inbox
from agent_comm.node.person import store
from agent_comm.node.spool.database import Spool
from agent_comm.node.team import commands, deadlines, events, handoffs, permissions
from agent_comm.node.team.events import Event, not_allowed

# The page's own name on a node without a person. It is an ordinary agent, which its first send registers.
OPERATOR = "operator"


def is_person(spool: Spool, given: str) -> bool:
    with spool.read() as db:
        return persons.is_person(db, registry.inbox_name(db, given))


def check_sender(spool: Spool, given: str) -> None:
    """Raises unless a name is known on this node, since sending under any other would register it."""
    with spool.read() as db:
        directory, name = Directory(db), registry.inbox_name(db, given)
        if name == OPERATOR or directory.profile(LOCAL, name) is not None:
            return
        known = [*(agent.display_name for agent in registry.local_agents(directory)), OPERATOR]
    hint = names.suggest(given.partition("@")[0], zip(known, known, strict=True))
    raise AgentCommError(f"No agent named {quote(given)} is on this node.{hint}", code="unknown_sender")


def mark_read(spool: Spool, reader: str, id: str) -> int:
    """Acknowledges a message for a local agent or person, and returns 1, or 0 if it was not waiting for them."""
    if not is_person(spool, reader):
        return agent_inbox.mark_read(spool, reader, [id])
    return person_inbox.mark_shown(spool, reader, [id])


def retry(spool: Spool, id: str) -> int:
    """Retries a message. Unread notices of its failure are marked read, or they would tell its sender to retry it."""
    count = dead_letters.retry(spool, id)
    # The retry is stored, so nothing here may report it as refused. At worst a notice stays unread.
    with contextlib.suppress(AgentCommError):
        with spool.read() as db:
            notices = db.rows(store.UNREAD_FAILURE_NOTICES, messages.checked_id(id))
        for reader, notice in notices:
            mark_read(spool, reader, notice)
    return count


def cancel(spool: Spool, id: str) -> cancelling.CancelReport:
    """Cancels the mail of any local person or agent, and gives other nodes a moment to answer."""
    return cancelling.await_outcome(spool, cancelling.cancel(spool, id), cancelling.WAIT_SECONDS)


def moves(spool: Spool, person: str | None, id: str) -> list[str]:
    """The commands that the page offers on a handoff: a person's, or else those of its creator if that is here."""
    with spool.read() as db:
        if persons.local(db):
            return person_handoffs.moves(spool, person, id)
        log = handoffs.find(db, id, None)
        state = permissions.expected_state(Directory(db), log)
    possible = [] if log.ended or state.creator.node else state.commands_of(state.creator)
    return [action for action in possible if action in person_handoffs.FOR_CREATOR]


def move_as_creator(
    spool: Spool,
    action: str,
    id: str,
    note: str | None,
    seen: int | None,
    to: str | None = None,
    deadline: str | None = None,
) -> Json:
    """Runs a command as the local agent that offered a handoff. The commands, and `seen`, are as for a person."""
    action = validation.choice(action, "The command", (*person_handoffs.FOR_CREATOR, *person_handoffs.WITH_TERMS))
    with spool.write() as tx:
        log = handoffs.find(tx, id, None)
        creator = log.state.creator
        if creator.node:
            cause = f"{Directory(tx).full_address(*creator)} offered this handoff, and only a person can act for it"
            raise not_allowed(f"{cause} from another node. {persons.ADD_ONE}")
        person_handoffs.check_seen(log, action, seen)
        named = commands.Addressees(Directory(tx), to, creator.agent)
        command = deadlines.attach(Event(action, creator, named.agents, events.note(note)), deadline, tx.now)
        return handoffs.result(tx, log, creator.agent, named.warnings + handoffs.execute(tx, log, command))
