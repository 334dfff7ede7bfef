"""Adding, listing and removing targets: the services through which a person is notified, each by an Apprise URL."""

import os
import re
from dataclasses import dataclass

from agent_comm.crypto.encoding import Json
from agent_comm.node import urls, validation
from agent_comm.node.agents import persons
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.home import typed
from agent_comm.node.person import notify_failures, notify_urls, store
from agent_comm.node.spool.database import Snapshot, Spool, SpoolReader, Transaction

# Rung when a target is added or removed
BELL = "notify"
MAX_TARGETS = 8


@dataclass(frozen=True, slots=True)
class Target:
    """A row of `notify_targets`. node/spool/models/notifications.py says what the columns mean."""

    id: str
    person: str
    service: str
    show_mail: bool
    link: str | None
    created_at: float
    last_delivery: int = 0
    last_queued_at: float = 0
    notified_at: float | None = None
    was_pressing: bool = False
    streak: int = 0
    succeeded_at: float | None = None
    failure: str | None = None
    failures: int = 0
    failing_since: float | None = None
    failed_at: float | None = None

    def to_dict(self) -> Json:
        cause, remedy = notify_failures.explain(self.failure) if self.failure else (None, None)
        return {
            "id": self.id,
            "person": self.person,
            "service": self.service,
            "show_mail": bool(self.show_mail),
            "link": self.link,
            "created_at": validation.iso(self.created_at),
            "last_success": self.succeeded_at and validation.iso(self.succeeded_at),
            "failing_since": self.failing_since and validation.iso(self.failing_since),
            "last_error": cause,
            "remedy": remedy,
        }


def every(db: Snapshot) -> list[Target]:
    return [Target(**row) for row in db.rows(store.TARGETS)]


def find(db: Snapshot, id: str) -> Target | None:
    return next((Target(**row) for row in db.rows(store.TARGET, id)), None)


def of_person(db: Snapshot, person: str | None) -> list[Target]:
    """The targets of the person with this name as it was typed, or for None those of all."""
    name = None if person is None else persons.chosen(db, person)
    return [target for target in every(db) if name in (None, target.person)]


def named(db: Snapshot, person: str | None, which: str) -> list[Target]:
    """The targets that an id or a URL stands for. The error repeats neither, since it may be a mistyped secret."""
    given, among = notify_urls.parse(which), of_person(db, person)
    found = [target for target in among if target.id == given.lower()]
    if not found:
        known = notify_urls.load(db.home)
        found = [target for target in among if _same(known.get(target.id, ""), given)]
    if not found:
        cause = f"No notification service has that id or URL. See: {typed(db.home, 'person', 'notify', 'list')}"
        raise AgentCommError(cause, code="unknown_notify_target")
    return found


def _same(one: str, other: str) -> bool:
    return one.rstrip("/") == other.rstrip("/")


def add(
    spool: Spool, person: str | None, url: str, service: str, *, show_mail: bool | None = None, link: str | None = None
) -> Json:
    """Adds a URL that Apprise has accepted. For one that the person has already, it sets the options that are given.

    An empty `link` goes back to the relay's own address.
    """
    base = link and _relay_url(link)
    with spool.write() as tx:
        name, known = persons.chosen(tx, person), notify_urls.load(tx.home)
        held = [target for target in every(tx) if target.person == name]
        earlier = next((target for target in held if _same(known.get(target.id, ""), url)), None)
        if earlier:
            id = earlier.id
            shown = earlier.show_mail if show_mail is None else show_mail
            tx.execute(store.SET_TARGET_OPTIONS, shown, earlier.link if base is None else base or None, id)
        elif len(held) >= MAX_TARGETS:
            remedy = f"Remove one first: {typed(tx.home, 'person', 'notify', 'remove', 'ID')}"
            raise AgentCommError(f"A person can have {MAX_TARGETS} notification URLs. {remedy}", code="limit_exceeded")
        else:
            id = os.urandom(4).hex()
            tx.execute(store.ADD_TARGET, id, name, service, bool(show_mail), base or None, tx.now)
            _save_urls(tx, known | {id: url})
        (target,) = (each for each in every(tx) if each.id == id)
    return {"success": True, "added": not earlier, "changed": target != earlier, **target.to_dict()}


def _relay_url(given: str) -> str:
    """The relay's URL, also from a link to its page, whose fragment may be a token."""
    try:
        return urls.base_url(re.sub(r"(?<!/)/dashboard/?(#.*)?$", "", given.strip().strip("\"'")))
    except InvalidInput:
        # That error quotes the value, which by a slip may be the service's URL.
        cause = "The link must be the address at which your phone reaches this relay"
        raise InvalidInput(f"{cause}, like https://desk.example.net or http://192.0.2.7:8420.") from None


def listed(spool: SpoolReader, person: str | None = None) -> Json:
    with spool.read() as db:
        found = [target.to_dict() for target in of_person(db, person)]
    return {"count": len(found), "targets": found}


def remove(spool: Spool, person: str | None, which: str) -> Json:
    """Removes the target with this id or URL, and forgets the URL."""
    with spool.write() as tx:
        found = named(tx, person, which)
        if len(found) > 1:
            raise InvalidInput("Several persons have that URL. Name one with --person.")
        tx.execute(store.DELETE_TARGET, found[0].id)
        _save_urls(tx, notify_urls.load(tx.home))
    return {"success": True, **found[0].to_dict()}


def remove_all(tx: Transaction, person: str) -> None:
    """Removes a person's targets, and forgets their URLs."""
    if tx.execute(store.DELETE_TARGETS_OF, person).rowcount:
        _save_urls(tx, notify_urls.load(tx.home))


def _save_urls(tx: Transaction, known: dict[str, str]) -> None:
    """Keeps those of the URLs that have a target, and tells the relay."""
    notify_urls.save(tx.home, {target.id: known[target.id] for target in every(tx) if target.id in known})
    tx.ring(BELL)
