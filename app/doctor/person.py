"""Checks that the mesh's persons can be written to, and that those of this node are notified."""

from collections.abc import Iterator

from agent_comm.doctor.findings import Finding, count, duration, failure, note, ok, warning
from agent_comm.node import liveness, validation
from agent_comm.node.agents import persons
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.home import typed
from agent_comm.node.person import admin, notifications, notify_failures, notify_targets, notify_urls
from agent_comm.node.person.notify_targets import Target
from agent_comm.node.spool.database import Snapshot, SpoolReader


def reachable(spool: SpoolReader) -> Iterator[Finding]:
    with spool.read() as db:
        found = list(_reachable(Directory(db)))
    yield from found


def _reachable(directory: Directory) -> Iterator[Finding]:
    everyone = persons.of_mesh(directory)
    if everyone and (why := admin.human_warning(directory)):
        if directory.nodes_with(persons.HUMAN):
            yield warning("human_shadowed", why, "Let that agent use another name, then: agent-comm deregister human")
        else:
            yield note("several_persons", why, "Tell your agents whom to ask, or remove all but one.")
    for ref in everyone:
        yield from _reachable_one(directory, ref)


def obstacles(directory: Directory, ref: AgentRef) -> list[Finding]:
    """What keeps one person from hearing of a question, as far as this node can tell."""
    found = [*_reachable_one(directory, ref), *(_notified(directory.db, ref.agent) if ref.node == LOCAL else ())]
    return [finding for finding in found if finding.level != "ok"]


def _reachable_one(directory: Directory, ref: AgentRef) -> Iterator[Finding]:
    home, name = directory.db.home, directory.full_address(*ref)
    if ref.node == LOCAL and not directory.relay_running:
        message = f"The relay is not running, so {name} gets no notification and has no page to answer on."
        yield warning("person_without_relay", message, liveness.serve_hint(home))
    elif ref.node != LOCAL and directory.is_unreachable(directory.peers[ref.node]):
        node = directory.node_name(ref.node)
        message = f"Questions for {name} wait, because {node} is unreachable."
        yield warning("person_unreachable", message, f"Start the relay on {node}. A person's node should stay on.")


def notified(spool: SpoolReader) -> Iterator[Finding]:
    with spool.read() as db:
        found = [finding for person in persons.local(db) for finding in _notified(db, person)]
    yield from dict.fromkeys(found)


def _notified(db: Snapshot, person: str) -> Iterator[Finding]:
    name, targets = Directory(db).display_name(LOCAL, person), notify_targets.of_person(db, person)
    if not targets:
        add = typed(db.home, "person", "notify", "add", "URL", *["--person", person] * (len(persons.local(db)) > 1))
        yield warning("person_not_notified", f"Nothing notifies {name} of questions and mail.", f"Add a service: {add}")
        return
    urls = notify_urls.load(db.home)
    working = [target for target in targets if target.id in urls and not target.failure]
    for target in targets:
        if target not in working:
            yield (warning if working else failure)("notify_failing", *_failing(db, name, target, target.id in urls))
        if problem := notifications.link_problem(db, target):
            yield note("notify_link_unreachable", *problem)
    if working:
        yield ok(f"{name} is notified through {', '.join(f'{each.service} ({each.id})' for each in working)}.")


def _failing(db: Snapshot, name: str, target: Target, has_url: bool) -> tuple[str, str]:
    """The message and the remedy for a target that does not work."""
    cause, remedy = notify_failures.explain(target.failure if has_url and target.failure else "no_url")
    since = ""
    if began := target.failing_since:
        since = f" since {validation.iso(began)} ({duration(db.now - began)}, {count(target.failures, 'attempt')})"
    message = f"Notifying {name} through {target.service} ({target.id}) fails{since}. {cause} The mail stays unread."
    return message, f"{remedy} To check: {typed(db.home, 'person', 'notify', 'test')}"
