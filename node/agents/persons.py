"""Persons: the names in the registry that are humans' inboxes, and the address `human`.

No program can act under such a name, since `registry.local_name` refuses it. node/person/ has what a person does.
"""

from agent_comm.node import names, validation
from agent_comm.node.agents import profiles, store
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.spool.cache import cached
from agent_comm.node.spool.database import Snapshot, Transaction

HUMAN = "human"
# The default for mail to a person, who may be away for weeks
TTL_HOURS = 30 * 24.0
ADD_ONE = "On a node that stays on, run: agent-comm person add NAME"
_FORMER = "former person "


@cached
def reserved(db: Snapshot) -> frozenset[str]:
    """The names of this node's persons, and of those who have been removed, whose mail is still theirs."""
    return frozenset(name for (name,) in db.rows(store.PERSON_NAMES))


def local(db: Snapshot) -> list[str]:
    return [name for (name,) in db.rows(store.LOCAL_PERSONS)]


def is_person(db: Snapshot, name: str) -> bool:
    return name in reserved(db) and name in local(db)


@cached
def is_at(db: Snapshot, node: str, name: str) -> bool:
    """Whether a name on any node is listed as a person's."""
    return Directory(db).profile(node, name) == profiles.PERSON


def of_mesh(directory: Directory) -> list[AgentRef]:
    """The persons of this node and of the members. A guest's are left out, as its agents are from any bare name."""
    remote = [AgentRef(*row) for row in directory.db.rows(store.MEMBERS_PERSONS)]
    return [AgentRef(LOCAL, name) for name in local(directory.db)] + remote


def only(directory: Directory, found: list[AgentRef]) -> AgentRef | None:
    """The one person that `human` means among these, or None if there is none."""
    if len(found) > 1:
        listed = ", ".join(directory.full_address(*ref) for ref in found)
        raise AgentCommError(f"There are several persons. Use one of: {listed}.", code="ambiguous_address")
    return found[0] if found else None


def named(directory: Directory, given: str | None) -> AgentRef:
    """The person on any member node who is named, by name or address, or else the only one."""
    found = _matching(directory, given)
    return only(directory, found) or found[0]


def chosen(db: Snapshot, given: str | None) -> str:
    """The canonical name of the local person who is named, by name or address, or else of the only one."""
    directory = Directory(db)
    found = _matching(directory, given)
    if here := only(directory, [ref for ref in found if ref.node == LOCAL]):
        return here.agent
    where = ", ".join(directory.full_address(*ref) for ref in found)
    cause = f"A person's inbox is on their own node, and not on this one. Run this there: {where}."
    raise AgentCommError(cause, code="unknown_person")


def _matching(directory: Directory, given: str | None) -> list[AgentRef]:
    """The persons that a name or address could mean, or all of them without one. Raises if there is none."""
    everyone = of_mesh(directory)
    text = names.without_mention(names.fold(validation.text(given or "", "The person")))
    name, _, node = (part.strip() for part in text.partition("@"))
    if name == HUMAN and all(ref.agent != HUMAN for ref in everyone):
        name = ""
    found = [r for r in everyone if name in ("", r.agent) and (not node or r.node in directory.nodes_named(node))]
    if found:
        return found
    unknown = f"No person is named {quote(text)}. See: agent-comm person list"
    raise AgentCommError(unknown if everyone else f"No person has been added. {ADD_ONE}", code="unknown_person")


def check_not_reserved(db: Snapshot, name: str) -> None:
    if name in reserved(db):
        raise AgentCommError(
            f"{name} is a person's name, under which no agent or program may act. Choose another. A person uses "
            "the dashboard, or the commands inbox, answer and chat.",
            code="not_allowed",
        )


def is_human(directory: Directory, name: str) -> bool:
    """Whether a name is `human` and stands for a person here, as it does unless an agent of this node has kept it."""
    if name != HUMAN or directory.profile(LOCAL, directory.canonical_name(LOCAL, HUMAN)):
        return False
    return bool(of_mesh(directory))


def check_not_human(directory: Directory, name: str) -> None:
    """Raises if a name would give an agent the address `human`, and with it the mail that is meant for a person."""
    if name in (HUMAN, directory.canonical_name(LOCAL, HUMAN)) and is_human(directory, HUMAN):
        which = "" if name == HUMAN else f", which {name} has had,"
        raise AgentCommError(
            f"The name {HUMAN}{which} addresses this mesh's person. Choose another.", code="name_taken"
        )


def note_former(tx: Transaction, node: str) -> None:
    """Remembers the persons of a node that is leaving the mesh, so that their mail is never sent on to an agent."""
    tx.execute(store.NOTE_FORMER_PERSONS, _FORMER, node)


def was_at(db: Snapshot, node: str, name: str) -> bool:
    """Whether a name was a person's on a node that has left the mesh."""
    return bool(db.meta(f"{_FORMER}{node}/{name}"))
