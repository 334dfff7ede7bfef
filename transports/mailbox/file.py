"""Local mail as JSON files in the home's `inboxes`, for debugging. Agents and remote mail stay in the spool."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from agent_comm.node import names, validation
from agent_comm.node.agents import absence, access, persons, rate_limits, registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.attachments.manifest import Attachment
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import (
    conversations,
    delays,
    groups,
    hops,
    inbox,
    messages,
    pooling,
    queries,
    request_reply,
    routing,
    send,
)
from agent_comm.node.mail.cancelling import CancelReport
from agent_comm.node.mail.delivery import Delivery
from agent_comm.node.mail.message_v2 import keyed_id
from agent_comm.node.mail.messages import Content, Draft, Message, Page
from agent_comm.node.mail.privacy import Reader
from agent_comm.node.mail.routing import Destination, Recipients
from agent_comm.node.mail.send import Sent, Submission
from agent_comm.node.mail.status import StatusReport, delivery_report, status_report
from agent_comm.node.mail.store import expire_due
from agent_comm.node.spool.database import Spool, Transaction
from agent_comm.node.spool.doorbell import Bell
from agent_comm.transports.mailbox.base import Fits, LocalMailbox
from agent_comm.transports.mailbox.maildir import ROOT, Maildir, MessageFile
from agent_comm.transports.mailbox.sqlite import SqliteMailbox

# Other programs put files here without ringing a doorbell, so a wait looks this often.
_LOOK_SECONDS = 0.2


class _Maildirs:
    """Every agent's maildir, while the spool's write lock is held. That lock keeps our own processes apart."""

    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self.directory = Directory(tx)
        self._root = tx.home.path / ROOT
        self._root.mkdir(mode=0o700, exist_ok=True)
        found = (path for path in sorted(self._root.iterdir()) if path.is_dir())
        self.folders = {names.fold(path.name): Maildir(path, tx.settings, tx.now) for path in found}

    def of(self, agent: str) -> Maildir:
        name = registry.local_name(self.tx, agent)
        path = self._root / self.directory.canonical_display_name(name)
        return self.folders.setdefault(name, Maildir(path, self.tx.settings, self.tx.now))

    def copies(self, id: str) -> list[MessageFile]:
        return [file for folder in self.folders.values() if (file := folder.find(id))]

    def polled(self, agent: str, id: str) -> MessageFile:
        """An agent's copy of a message that it has polled at least once."""
        id = messages.checked_id(id)
        file, name = self.of(agent).find(id), registry.local_name(self.tx, agent)
        inbox.check_polled(file.delivery if file else None, name, id, known=bool(file or self.copies(id)))
        assert file is not None
        return file

    def depth(self, sender: str, conversation: str) -> int:
        """As `hops.depth`, from the files that the sender has read. An agent that replies sends only results."""
        read = self.of(sender).last_read(conversation, hops.WINDOW)
        repliers = (names.fold(file.message.from_agent) for file in read if file.message.reply_to)
        unheard = {*_addresses(self.tx, sender), *repliers}
        return next((file.depth + 1 for file in read if names.fold(file.message.from_agent) not in unheard), 0)

    def lease(self, agent: str, file: MessageFile, seconds: float) -> Message:
        file.delivery.lease(self.tx.now, seconds)
        self.of(agent).save(file)
        return replace(file.message, attempt=file.delivery.attempt)


class FileMailbox(LocalMailbox):
    def __init__(self, spool: Spool, reader: Reader = None) -> None:
        self._spool = spool
        self._sqlite = SqliteMailbox(spool, reader)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[_Maildirs]:
        with self._spool.write() as tx:
            yield _Maildirs(tx)

    def send(self, sender: str, drafts: Sequence[Draft]) -> list[Sent]:
        """Writes no file until every draft has been accepted."""
        if any(draft.attachments or draft.files or draft.choices for draft in drafts):
            raise _unsupported("carries no attachments or choices")
        if any(delays.checked(draft.delay_seconds) or pooling.is_pool(routing.normalise(draft.to)) for draft in drafts):
            raise _unsupported("carries no mail for later and no pool's tasks")
        with self._locked() as dirs:
            name = registry.ensure_registered(dirs.tx, sender, implicit=True)
            for id in (id for draft in drafts for id in draft.acknowledged()):
                dirs.polled(name, id)
            accepted = [self._accept(dirs, name, replace(draft, ack=False)) for draft in drafts]
            for _, content, agents in accepted:
                for agent in agents:
                    if dirs.of(agent).find(content.id) is None:
                        dirs.of(agent).add(_message(dirs.directory, content, agent), content.depth)
        # A reply to another node is stored only by that commit, and a file's ack cannot be rolled back.
        stored = zip(accepted, drafts, strict=True)
        return self._sqlite.dispatch([self._ack_after(sent, name, d.acknowledged()) for (sent, _, _), d in stored])

    def _accept(self, dirs: _Maildirs, sender: str, draft: Draft) -> tuple[Sent, Content, list[str]]:
        tx = dirs.tx
        if draft.idempotency_key:
            draft = replace(draft, id=keyed_id(sender, draft.idempotency_key))
        parents = dirs.copies(messages.checked_id(draft.reply_to, "reply_to")) if draft.reply_to else []
        parent = {"conversation_id": parents[0].message.conversation_id, "depth": parents[0].depth} if parents else None
        content = send.compose(sender, draft, tx.settings, tx.now, parent)
        has_folder = content.address in dirs.folders and not persons.is_human(dirs.directory, content.address)
        if has_folder and not dirs.directory.nodes_with(content.address):
            recipients = Recipients([Destination(LOCAL, content.address)])
        else:
            recipients = routing.resolve(dirs.directory, content.address, sender)
        targets = recipients.targets
        # A refusal is kept in the spool too, where the recipient cannot come across it.
        is_filed = partial(_is_filed, tx, sender, parents)
        agents, distant = [t.agent for t in targets if is_filed(t)], [t for t in targets if not is_filed(t)]
        earlier = dirs.copies(content.id) if draft.id else []
        if draft.conversation_id and agents and not (parents or earlier):
            content.depth = dirs.depth(sender, content.conversation_id)
            content.check_depth(tx.settings.limits)
        for file in earlier:
            agent = names.fold(file.delivery.agent)
            if agent not in agents or _gist(file.message) != _gist(_message(dirs.directory, content, agent)):
                raise send.conflict("id or idempotency key")
        if distant:
            same = replace(draft, id=content.id, conversation_id=content.conversation_id)
            return Submission(tx).accept(sender, same, replace(recipients, targets=distant)), content, agents
        if not earlier:
            rate_limits.check(tx, LOCAL, sender, urgent=content.is_urgent)
            if recipients.space:
                groups.addressing().posted(tx, recipients.space, sender)
        status = earlier[0].delivery.status if earlier else "queued"
        to = _message(dirs.directory, content, agents[0]).to_agent
        warning = targets[0].warning
        if not (warning or earlier) and len(agents) == 1 and agents != [sender]:
            warning = absence.warning(dirs.directory, absence.recipient(dirs.directory, LOCAL, agents[0]))
        sent = Sent(content.id, to, status, warning, bool(earlier))
        return sent.warned(messages.EMPTY_BODY if content.says_nothing else None), content, agents

    def take(
        self, agent: str, limit: int = 10, lease_seconds: float | None = None, fits: Fits | None = None
    ) -> list[Message]:
        limit = validation.integer(limit, "The limit", minimum=1)
        seconds = inbox.lease_length(self._spool, lease_seconds)
        with self._locked() as dirs:
            if registry.needs_touch(dirs.tx, name := registry.local_name(dirs.tx, agent)):
                registry.touch(dirs.tx, name)
            fitting = itertools.takewhile(lambda file: not fits or fits(file.message), dirs.of(agent).waiting()[:limit])
            return [dirs.lease(agent, file, seconds) for file in fitting]

    def count_waiting(self, agent: str) -> int:
        with self._locked() as dirs:
            return len(dirs.of(agent).waiting())

    def take_reply(self, agent: str, id: str) -> Message | None:
        expire_due(self._spool)
        with self._locked() as dirs:
            for file in dirs.of(agent).waiting():
                if file.message.id != id and (file.message.reply_to or file.message.conversation_id) == id:
                    return dirs.lease(agent, file, dirs.tx.settings.lease_seconds)
            deliveries = [file.delivery for file in dirs.copies(id)] + queries.deliveries(dirs.tx, id)
        request_reply.check_answerable(id, [delivery.status for delivery in deliveries])
        return None

    def ack(self, agent: str, ids: Sequence[str]) -> None:
        with self._locked() as dirs:
            for file in {file.path: file for file in (dirs.polled(agent, id) for id in ids)}.values():
                if file.delivery.ack():
                    dirs.of(agent).save(file)

    def nack(
        self, agent: str, id: str, error: str | None = None, attempt: int | None = None, delay_seconds: float = 0
    ) -> str | None:
        event = inbox.nack_event(error, attempt, delay_seconds)
        with self._locked() as dirs:
            if not event((file := dirs.polled(agent, id)).delivery, dirs.tx.now):
                return None
            dirs.of(agent).save(file)
            return inbox.nack_warning(file.delivery, file.delivery.expires_at, dirs.tx.now, delay_seconds)

    def release(self, agent: str, held: Sequence[Message]) -> None:
        self._each_held(agent, held, lambda d, now, attempt: d.release(attempt))

    def renew(self, agent: str, held: Sequence[Message]) -> list[Message]:
        seconds = self._spool.settings.lease_seconds
        return self._each_held(agent, held, lambda d, now, attempt: d.attempt == attempt and d.renew(now, seconds))

    def _each_held(
        self, agent: str, held: Sequence[Message], event: Callable[[Delivery, float, int], bool]
    ) -> list[Message]:
        changed = []
        with self._locked() as dirs:
            for message in held:
                if (file := dirs.of(agent).find(message.id)) and event(file.delivery, dirs.tx.now, message.attempt):
                    dirs.of(agent).save(file)
                    changed.append(message)
        return changed

    def heartbeat(self, agent: str, id: str | None = None) -> None:
        with self._locked() as dirs:
            registry.heartbeat(dirs.tx, agent)
            if id and dirs.copies(messages.checked_id(id)):
                file = dirs.polled(agent, id)
                inbox.renew_or_raise(dirs.tx, file.delivery, id)
                dirs.of(agent).save(file)
                return
        if id:
            self._sqlite.heartbeat(agent, id)

    def cancel(self, agent: str | None, id: str, wait: float = 0) -> CancelReport:
        with self._locked() as dirs:
            if dirs.copies(messages.checked_id(id)):
                raise _unsupported("cannot cancel mail, since any program may have read its file")
        return self._sqlite.cancel(agent, id, wait)

    def conversation(self, id: str, limit: int | None = None, after: str | None = None) -> Page:
        """The messages in files and those in the spool, in the order in which they were stored."""
        stored = self._sqlite.conversation(id)
        with self._locked() as dirs:
            files = (file for folder in dirs.folders.values() for file in folder.conversation(stored.conversation_id))
            timed = [(file.delivery.created_at, file.message) for file in files]
            timed += [(queries.deliveries(dirs.tx, message.id)[0].created_at, message) for message in stored.messages]
        by_id = {message.id: message for _, message in sorted(timed, key=lambda pair: pair[0])}
        found = list(by_id.values())
        if after:
            if after.strip() not in by_id:
                raise conversations.not_in_conversation(after)
            found = found[found.index(by_id[after.strip()]) + 1 :]
        end = len(found) if limit is None else validation.integer(limit, "The limit", minimum=1)
        return Page(stored.conversation_id, found[:end], found[end].id if found[end:] else None)

    def attachments(self, agent: str, id: str) -> list[Attachment]:
        with self._locked() as dirs:
            if dirs.copies(messages.checked_id(id)):
                raise AgentCommError("The file transport carries no attachments.", code="no_attachments")
        return self._sqlite.attachments(agent, id)

    def _bell(self, agent: str) -> Bell:
        return Bell(_LOOK_SECONDS)

    def status(self, id: str) -> StatusReport:
        found = self._sqlite.status(id)
        id = found["message_id"]
        with self._locked() as dirs:
            copies = dirs.copies(id)
            deliveries = [delivery_report(dirs.directory, id, file.delivery) for file in copies]
        if not copies:
            return found
        return {**status_report(id, deliveries + found["deliveries"]), "body": copies[0].message.body}

    def message(self, id: str) -> Message:
        with self._locked() as dirs:
            copies = dirs.copies(messages.checked_id(id))
        return copies[0].message if copies else self._sqlite.message(id)


def _unsupported(what: str) -> AgentCommError:
    return AgentCommError(f'The file transport {what}. Use the default, transport = "sqlite".', code="not_supported")


def _is_filed(tx: Transaction, sender: str, parents: list[MessageFile], target: Destination) -> bool:
    """Whether mail goes into the target's folder. `parents` are the copies of the message that it answers."""
    if target.node or registry.relay_of(tx, target.agent) or target.agent in persons.reserved(tx):
        return False
    writer = AgentRef(LOCAL, sender)
    asked = (file for file in parents if registry.local_name(tx, file.delivery.agent) == sender)
    if any(routing.normalise(file.message.from_agent) in _addresses(tx, target.agent) for file in asked):
        return not access.is_denied(tx, target.agent, writer)
    return access.admits(tx, target.agent, writer)


def _addresses(tx: Transaction, agent: str) -> tuple[str, ...]:
    directory = Directory(tx)
    return agent, *map(names.fold, (directory.address(LOCAL, agent), directory.full_address(LOCAL, agent)))


def _gist(m: Message) -> tuple[object, ...]:
    return m.subject, m.body, m.priority, m.conversation_id, m.reply_to, m.payload_type, m.payload_data


def _message(directory: Directory, c: Content, agent: str) -> Message:
    return Message(
        id=c.id,
        from_agent=directory.address(LOCAL, c.sender),
        to_agent=c.address if messages.is_group(c.address) else directory.address(LOCAL, agent),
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
