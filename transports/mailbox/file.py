"""Local mail as JSON files in the home's `inboxes`, for debugging. Agents and remote mail stay in the spool."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from agent_comm.crypto.encoding import Json
from agent_comm.node import names, validation
from agent_comm.node.agents import absence, rate_limits, registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.mail import inbox, message_v2, messages, routing, send
from agent_comm.node.mail.delivery import STATUSES, Delivery
from agent_comm.node.mail.messages import Content, Draft, Message
from agent_comm.node.mail.routing import Target
from agent_comm.node.mail.send import Post, Sent
from agent_comm.node.mail.status import delivery_report
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.transports.mailbox.maildir import ROOT, Entry, Folder
from agent_comm.transports.mailbox.sqlite import SqliteMailbox

T = TypeVar("T")

LOOK_SECONDS = 0.2


class _Shelf:
    """Every agent's folder, during one turn at the spool's write lock, which keeps our own processes apart."""

    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self.directory = Directory(tx)
        self._root = tx.home.path / ROOT
        self._root.mkdir(mode=0o700, exist_ok=True)
        found = (path for path in sorted(self._root.iterdir()) if path.is_dir())
        self.folders = {names.fold(path.name): Folder(path, tx.settings, tx.now) for path in found}

    def of(self, agent: str) -> Folder:
        name = registry.local_name(self.tx, agent)
        path = self._root / self.directory.first_name(name)
        return self.folders.setdefault(name, Folder(path, self.tx.settings, self.tx.now))

    def copies(self, id: str) -> list[Entry]:
        return [entry for folder in self.folders.values() if (entry := folder.find(id))]

    def handed(self, agent: str, id: str) -> Entry:
        id = messages.checked_id(id)
        entry = self.of(agent).find(id)
        known = bool(entry or self.copies(id))
        inbox.checked_hold([entry.delivery] if entry else [], registry.local_name(self.tx, agent), id, known=known)
        assert entry is not None
        return entry

    def lease(self, agent: str, entry: Entry, seconds: float) -> Message:
        entry.delivery.lease(self.tx.now, seconds)
        self.of(agent).save(entry)
        return replace(entry.message, attempt=entry.delivery.attempt)


class FileMailbox:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._elsewhere = SqliteMailbox(spool)

    @contextlib.contextmanager
    def _shelf(self) -> Iterator[_Shelf]:
        with self._spool.write() as tx:
            yield _Shelf(tx)

    def send(self, sender: str, drafts: Sequence[Draft]) -> list[Sent]:
        """No file is written until every draft has been accepted."""
        with self._shelf() as shelf:
            name = registry.ensure_registered(shelf.tx, sender, implicit=True)
            accepted = [self._accept(shelf, name, draft) for draft in drafts]
            for _, content, agents in accepted:
                for agent in agents:
                    if shelf.of(agent).find(content.id) is None:
                        shelf.of(agent).add(_message(shelf.directory, content, agent), content.depth)
        return self._elsewhere.dispatch([sent for sent, _, _ in accepted])

    def _accept(self, shelf: _Shelf, sender: str, draft: Draft) -> tuple[Sent, Content, list[str]]:
        tx = shelf.tx
        if draft.idempotency_key:
            draft = replace(draft, id=message_v2.keyed_id(sender, draft.idempotency_key))
        parents = shelf.copies(messages.checked_id(draft.reply_to, "reply_to")) if draft.reply_to else []
        parent = {"conversation_id": parents[0].message.conversation_id, "depth": parents[0].depth} if parents else None
        content = send.compose(sender, draft, tx.settings, tx.now, parent)
        if content.address in shelf.folders and not shelf.directory.nodes_with(content.address):
            targets = [Target("", content.address)]
        else:
            targets = routing.resolve(shelf.directory, content.address, sender)
        distant = [target for target in targets if target.node or registry.relay_of(tx, target.agent)]
        agents = [target.agent for target in targets if target not in distant]
        earlier = shelf.copies(content.id) if draft.id else []
        for entry in earlier:
            agent = names.fold(entry.delivery.agent)
            if agent not in agents or _gist(entry.message) != _gist(_message(shelf.directory, content, agent)):
                raise send.conflict("id or idempotency key")
        if distant:
            same = replace(draft, id=content.id, conversation_id=content.conversation_id)
            return Post(tx).accept(sender, same, distant), content, agents
        if not earlier:
            rate_limits.check(tx, "", sender, urgent=content.is_urgent)
        status = earlier[0].delivery.status if earlier else "queued"
        to = _message(shelf.directory, content, agents[0]).to_agent
        warning = targets[0].warning
        if not (warning or earlier) and len(agents) == 1 and agents != [sender]:
            warning = absence.warning(shelf.directory, absence.recipient(shelf.directory, "", agents[0]))
        return Sent(content.id, to, status, warning, bool(earlier)), content, agents

    def poll(
        self,
        agent: str,
        limit: int = 10,
        lease_seconds: float | None = None,
        wait: float = 0,
        fits: Callable[[Message], bool] | None = None,
    ) -> list[Message]:
        limit, seconds = (
            validation.integer(limit, "The limit", minimum=1),
            inbox.lease_length(self._spool, lease_seconds),
        )

        def look() -> list[Message]:
            with self._shelf() as shelf:
                if registry.needs_touch(shelf.tx, name := registry.local_name(shelf.tx, agent)):
                    registry.touch(shelf.tx, name)
                taken = []
                for entry in shelf.of(agent).waiting()[:limit]:
                    if fits is not None and not fits(entry.message):
                        break
                    taken.append(shelf.lease(agent, entry, seconds))
                return taken

        return _until(look, validation.number(wait, "The wait in seconds"))

    def count_waiting(self, agent: str) -> int:
        with self._shelf() as shelf:
            return len(shelf.of(agent).waiting())

    def await_reply(self, agent: str, id: str, seconds: float) -> Message | None:
        def look() -> list[Message | None]:
            with self._shelf() as shelf:
                for entry in shelf.of(agent).waiting():
                    if entry.message.id != id and (entry.message.reply_to or entry.message.conversation_id) == id:
                        return [shelf.lease(agent, entry, shelf.tx.settings.lease_seconds)]
                asked = shelf.copies(id)
                return [None] if asked and all(e.delivery.status in ("failed", "expired") for e in asked) else []

        return next(iter(_until(look, seconds)), None)

    def ack(self, agent: str, ids: Sequence[str]) -> None:
        self._apply(agent, ids, lambda delivery, now: delivery.ack())

    def nack(
        self, agent: str, id: str, error: str | None = None, attempt: int | None = None, delay_seconds: float = 0
    ) -> None:
        self._apply(agent, [id], inbox.nacking(error, attempt, delay_seconds))

    def _apply(self, agent: str, ids: Sequence[str], event: Callable[[Delivery, float], bool]) -> None:
        with self._shelf() as shelf:
            for entry in {entry.path: entry for entry in (shelf.handed(agent, id) for id in ids)}.values():
                if event(entry.delivery, shelf.tx.now):
                    shelf.of(agent).save(entry)

    def status(self, id: str) -> Json:
        found = self._elsewhere.status(id)
        id = found["message_id"]
        with self._shelf() as shelf:
            copies = shelf.copies(id)
            deliveries = [delivery_report(shelf.directory, id, entry.delivery) for entry in copies]
        if not copies:
            return found
        deliveries += found["deliveries"]
        status = min((delivery["status"] for delivery in deliveries), key=STATUSES.index)
        return found | {"found": True, "status": status, "deliveries": deliveries, "body": copies[0].message.body}

    def message(self, id: str) -> Message:
        with self._shelf() as shelf:
            copies = shelf.copies(messages.checked_id(id))
        return copies[0].message if copies else self._elsewhere.message(id)


def _until(look: Callable[[], T], seconds: float) -> T:
    """Other programs put files here without ringing, so this looks often."""
    deadline = time.monotonic() + seconds
    while not (found := look()) and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, LOOK_SECONDS))
    return found


def _gist(m: Message) -> tuple[object, ...]:
    return m.subject, m.body, m.priority, m.conversation_id, m.reply_to, m.payload_type, m.payload_data


def _message(directory: Directory, c: Content, agent: str) -> Message:
    return Message(
        id=c.id,
        from_agent=directory.address("", c.sender),
        to_agent=c.address if messages.is_group(c.address) else directory.address("", agent),
        subject=c.subject,
        body=c.body,
        priority=messages.PRIORITIES[c.priority],
        timestamp=c.timestamp,
        conversation_id=c.conversation_id,
        reply_to=c.reply_to,
        payload_type=c.payload_type,
        payload_data=json.loads(c.payload_data) if c.payload_data else None,
        ttl_hours=c.ttl_hours,
        metadata=json.loads(c.metadata or "{}"),
    )
