"""Adding, listing and removing persons."""

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import persons, profiles, registry, secrets
from agent_comm.node.agents import store as agent_store
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.home import Home, typed
from agent_comm.node.mail import store as mail_store
from agent_comm.node.person import inbox, notify_targets, store
from agent_comm.node.spool import doorbell
from agent_comm.node.spool.database import Snapshot, Spool, Transaction


def add(spool: Spool, given: str) -> Json:
    """Makes an inbox for a human on this node. Adding one again changes nothing."""
    display_name = checked_name(given)
    name = names.canonical(display_name)
    with spool.write() as tx:
        if is_new := not persons.is_person(tx, name):
            _create(tx, name, display_name)
        directory = Directory(tx)
        warning = human_warning(directory)
        about = _shown(directory, AgentRef(LOCAL, name))
        return {"success": True, "added": is_new, **about, **({"warning": warning} if warning else {})}


def checked_name(given: str) -> str:
    return names.display_name(names.without_mention(validation.text(given, "A person's name")), "A person's name")


def check_free(db: Snapshot, name: str) -> None:
    """Raises if a program has acted under a name, or holds the means to."""
    if name in persons.reserved(db):
        return
    if name == names.POSTMASTER or secrets.held(db, name) or db.row(store.WAS_AGENT, name):
        cause = f"The name {quote(name)} is or was an agent's on this node, and a person's must be theirs alone."
        raise AgentCommError(f"{cause} Choose another.", code="name_taken")


def welcome(home: Home, address: str) -> list[str]:
    return [
        f"Added the person {address}.",
        f"To read and answer on a phone: {typed(home, 'dashboard', '--qr')}",
        f"To be notified: {typed(home, 'person', 'notify', 'add', 'URL')}",
    ]


def _create(tx: Transaction, name: str, display_name: str) -> None:
    check_free(tx, name)
    was_person = name in persons.reserved(tx)
    tx.execute(store.ADD_PERSON, name)
    tx.execute(agent_store.REGISTER, name, display_name, False, tx.now)
    agent_store.update_agent(tx, name, profile=profiles.PERSON)
    if not was_person:
        for (seq,) in tx.rows(store.WAITING_FOR, name):
            mail_store.add_to_thread(tx, name, seq, unread=1)
    tx.ring(doorbell.RELAY)


def human_warning(directory: Directory) -> str | None:
    """Why the address `human` does not reach a person of this mesh, if it does not."""
    everyone, named = persons.of_mesh(directory), directory.nodes_with(persons.HUMAN)
    addresses = ", ".join(directory.full_address(*ref) for ref in everyone)
    if agents := [node for node in named if AgentRef(node, persons.HUMAN) not in everyone]:
        agent = directory.full_address(agents[0], directory.canonical_name(agents[0], persons.HUMAN))
        return f"The agent {agent} keeps the name {persons.HUMAN}, so others must write to {addresses}."
    if len(everyone) > 1 and not named:
        return f"The mesh has several persons, so agents must name one in place of {persons.HUMAN}: {addresses}."
    return None


def listing(spool: Spool) -> Json:
    """The persons of the whole mesh. Only those of this node have `unread`."""
    with spool.read() as db:
        directory = Directory(db)
        found = [_shown(directory, ref) for ref in persons.of_mesh(directory)]
        warning = found and human_warning(directory)
    return {"count": len(found), "persons": found, **({"warning": warning} if warning else {})}


def _shown(directory: Directory, ref: AgentRef) -> Json:
    unread = None if ref.node else inbox.unread_count(directory.db, ref.agent)
    return {"name": directory.display_name(*ref), "address": directory.full_address(*ref), "unread": unread}


def remove(spool: Spool, given: str) -> Json:
    """Takes a person out of the registry. Their mail stays private, and is theirs again if they are added again."""
    with spool.write() as tx:
        name = persons.chosen(tx, given)
        about = _shown(Directory(tx), AgentRef(LOCAL, name))
        notify_targets.remove_all(tx, name)
        tx.execute(store.REMOVE_PERSON, name)
        registry.forget(tx, name)
    unread = about["unread"]
    warning = f"{unread:,} unread message{' waits' if unread == 1 else 's wait'} until {name} is added again."
    return {"success": True, **about, **({"warning": warning} if unread else {})}
