"""Who may write to a local agent, and which agents a restricted guest may know of.

The rules:
- Deny wins.
- An agent with any allow rule takes only that mail, and the replies to its own. In the conversation of a handoff that
  it offered, it also takes mail from whoever has or is offered the work now, and the files of any submission.
- A *restricted* guest was invited with `--share`. It reaches an agent only if its admission names that agent, or an
  allow rule of the agent's matches it.
- An agent that no agent of a restricted guest can reach is *hidden* from it: nothing that names it may go there.
- This node's own agents count as members, whatever its role in the mesh.
- A worker starts a coding agent, so it asks for more: a guest's agent needs an allow rule, and a signal source one that
  names it. Neither `--share` nor answering the worker's own mail stands in for that. An A2A caller counts as a source.
"""

from typing import NamedTuple

from agent_comm.node.agents import activity, profiles, store
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError
from agent_comm.node.home import shell_line
from agent_comm.node.names import POSTMASTER
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot

ALLOW, DENY = "allow", "deny"
MEMBERS, GUESTS = "members", "guests"
ANYONE = "*"

# The same words whichever rule refuses, and whether or not the agent exists
REFUSAL = "The recipient's access rules do not take mail from this sender."


class Pattern(NamedTuple):
    """The senders that a rule is about. `node` is a node's id, LOCAL, MEMBERS or GUESTS, and `sender` may be ANYONE."""

    node: str
    sender: str


@cached
def rules(db: Snapshot, agent: str, effect: str) -> frozenset[Pattern]:
    return frozenset(Pattern(node, sender) for its, node, sender in db.rows(store.ACCESS_RULES, agent) if its == effect)


@cached
def _standing(db: Snapshot, node: str) -> tuple[str, bool]:
    """Whether a node is among the MEMBERS or the GUESTS, and whether it is restricted."""
    is_member, restricted = (True, False) if node == LOCAL else db.row(store.PEER_STANDING, node) or (False, True)
    return MEMBERS if is_member else GUESTS, bool(restricted)


def is_restricted(db: Snapshot, node: str) -> bool:
    """Whether another node is a restricted guest. One that is not known counts as such."""
    return _standing(db, node)[1]


def _matches(db: Snapshot, agent: str, effect: str, sender: AgentRef) -> bool:
    if not (patterns := rules(db, agent, effect)):
        return False
    groups = (_standing(db, sender.node)[0], ANYONE), (sender.node, ANYONE)
    return not patterns.isdisjoint(groups) or _is_named(db, patterns, sender)


def _is_named(db: Snapshot, patterns: frozenset[Pattern], sender: AgentRef) -> bool:
    # A rule may have been made for a name that the sender took only afterwards.
    known_as = sender.agent, *(alias for (alias,) in db.rows(store.ALIASES_OF, *sender))
    return any((sender.node, name) in patterns for name in known_as)


def has_deny_rule(db: Snapshot, agent: str, sender: AgentRef) -> bool:
    return _matches(db, agent, DENY, sender)


def is_denied(db: Snapshot, agent: str, sender: AgentRef) -> bool:
    """Whether even a reply from the sender, or a notice of what it did, is kept from a local agent."""
    return has_deny_rule(db, agent, sender) or is_hidden(db, AgentRef(LOCAL, agent), sender.node)


@cached
def _takes_new_mail(db: Snapshot, agent: str, sender: AgentRef) -> bool:
    if has_deny_rule(db, agent, sender):
        return False
    if rules(db, agent, ALLOW):
        return _matches(db, agent, ALLOW, sender)
    return not is_restricted(db, sender.node) or db.row(store.IS_SHARED, agent, sender.node) is not None


def admits(
    db: Snapshot, agent: str, sender: AgentRef, reply_to: str | None = None, ids: tuple[str, str] | None = None
) -> bool:
    """Whether a local agent takes a message, an invitation or an offer from the sender.

    `ids` are those of a message's conversation and of the message.
    """
    if _takes_new_mail(db, agent, sender):
        return True
    if ids and _is_about_work(db, agent, sender, *ids):
        return True
    if not reply_to or is_denied(db, agent, sender):
        return False
    # Which worker has a task may be known here only after its reply.
    is_result = _standing(db, sender.node)[0] == MEMBERS and db.row(store.SENT_TASK, reply_to, agent)
    return bool(is_result or db.row(store.WROTE_TO, reply_to, agent, *sender))


def is_source(db: Snapshot, sender: AgentRef) -> bool:
    """Whether a name on any node is listed as a signal source's or an A2A caller's."""
    if sender.node == LOCAL:
        return db.row(store.IS_SOURCE, sender.agent) is not None
    return bool((row := store.agent(db, *sender)) and row["source"])


def may_start_worker(db: Snapshot, agent: str, sender: AgentRef) -> bool:
    """Whether a local worker acts on a message or an offer that has reached its inbox from the sender."""
    if sender == (LOCAL, POSTMASTER):
        return True
    if has_deny_rule(db, agent, sender):
        return False
    # A source that has been removed since, or is not listed here yet, is known by the mark on its mail.
    if is_source(db, sender) or db.row(store.HAS_OPEN_SIGNAL, agent, *sender):
        return _is_named(db, rules(db, agent, ALLOW), sender)
    return _standing(db, sender.node)[0] == MEMBERS or _matches(db, agent, ALLOW, sender)


def _is_about_work(db: Snapshot, agent: str, sender: AgentRef, conversation: str, id: str) -> bool:
    if not may_be_submission(db, agent, sender, conversation):
        return False
    return bool(db.row(store.HAS_WORK, conversation, *sender) or db.row(store.IS_SUBMISSION, conversation, id, *sender))


def may_be_submission(db: Snapshot, agent: str, sender: AgentRef, conversation: str) -> bool:
    """Whether a conversation is that of a handoff that a local agent offered, and no rule denies the sender."""
    return bool(db.row(store.MADE_OFFER, conversation, agent)) and not is_denied(db, agent, sender)


def allows_new_guest(db: Snapshot, agent: str) -> bool:
    """Whether a local agent's rules let in a restricted guest that no rule names yet, even if it is not shared."""
    return Pattern(GUESTS, ANYONE) in rules(db, agent, ALLOW)


def bars_new_guest(db: Snapshot, agent: str) -> bool:
    """Whether a local agent's rules keep out such a guest, even if it is shared."""
    is_closed = bool(rules(db, agent, ALLOW)) and not allows_new_guest(db, agent)
    return is_closed or Pattern(GUESTS, ANYONE) in rules(db, agent, DENY)


def is_reachable(db: Snapshot, agent: str, node: str) -> bool:
    """Whether a local agent takes new mail from any agent that another node has, or could register."""
    named = (pattern.sender for pattern in rules(db, agent, ALLOW) if pattern.node == node)
    return any(_takes_new_mail(db, agent, AgentRef(node, sender)) for sender in (ANYONE, *named))


def guests_that_reach(directory: Directory, agent: str) -> list[str]:
    """The names of the guest nodes whose mail a local agent acts on."""
    # With any allow rule, whoever gets in has one that matches. Without, a worker acts for no guest.
    if activity.is_worker(directory.db, agent) and not rules(directory.db, agent, ALLOW):
        return []
    guests = (peer.id for peer in directory.peers.values() if peer.admitted and not peer.member)
    return [directory.node_name(guest) for guest in guests if is_reachable(directory.db, agent, guest)]


def how_to_allow(directory: Directory, worker: AgentRef, pattern: str) -> str:
    """The command that lets a guest or a signal source start a worker, and does not shut its members out."""
    keeps_members = worker.node != LOCAL or not rules(directory.db, worker.agent, ALLOW)
    patterns = [MEMBERS, pattern] if keeps_members else [pattern]
    where = f" on {directory.node_name(worker.node)}" if worker.node else ""
    return f"run{where}: {shell_line('agent-comm', 'access', 'allow', directory.display_name(*worker), *patterns)}"


def is_worker(directory: Directory, ref: AgentRef) -> bool:
    """Whether an agent is a worker. Of another node's that is known only while it runs."""
    return directory.profile(*ref) == profiles.WORKER if ref.node else activity.is_worker(directory.db, ref.agent)


def share_warning(directory: Directory, worker: AgentRef, pattern: str) -> str:
    cause = f"Sharing does not let a guest start the worker {directory.address(*worker)}."
    return f"{cause} For that, {how_to_allow(directory, worker, pattern)}"


def signal_warning(directory: Directory, source: str, to: AgentRef, what: str = "signals") -> str | None:
    """A warning if a local source's signals or calls are for a worker that will not act on them, or may not."""
    is_allowed = not to.node and may_start_worker(directory.db, to.agent, AgentRef(LOCAL, source))
    if is_allowed or not is_worker(directory, to):
        return None
    name = directory.full_address(LOCAL, source)
    cause = f"The worker {directory.address(*to)} takes {what} from {name} only by an allow rule that names it."
    return f"{cause} For that, {how_to_allow(directory, to, name)}"


def caller_warnings(directory: Directory, worker: str) -> list[str]:
    """Warnings of this node's A2A callers that are for a local worker, and are neither allowed nor denied."""
    found = (
        signal_warning(directory, caller, AgentRef(LOCAL, worker), "A2A calls")
        for caller, agent in directory.db.rows(store.CALLERS_OF_LOCAL_AGENTS)
        if directory.canonical_name(LOCAL, agent) == worker
        and not has_deny_rule(directory.db, worker, AgentRef(LOCAL, caller))
    )
    return list(filter(None, found))


@cached
def is_hidden(db: Snapshot, ref: AgentRef, node: str) -> bool:
    """Whether an agent must not be named to a node. Of a remote agent, only members can know that it may be."""
    if ref.node == node or not is_restricted(db, node):
        return False
    if ref.node == LOCAL:
        return not is_reachable(db, ref.agent, node)
    details = db.row(store.REMOTE_DETAILS, *ref)
    return details is None or node not in details["guests"].split()


def hidden_error(directory: Directory, ref: AgentRef, guest: str) -> AgentCommError:
    """The error for what would name a hidden agent to a guest. Never pass it on to a restricted guest."""
    name = directory.node_name(guest)
    allow = shell_line("agent-comm", "access", "allow", directory.display_name(*ref), MEMBERS, f"{ANYONE}@{name}")
    cause = f"{directory.full_address(*ref)} is not shared with the guest {name}, which would learn of it by this."
    return AgentCommError(
        f"{cause} To share it, a person runs on {directory.node_name(ref.node)}: {allow}", code="not_allowed"
    )
