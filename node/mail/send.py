"""Accepting mail from a local agent. It needs neither cryptography nor a network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent_comm.crypto.encoding import Json
from agent_comm.node import liveness, release, validation
from agent_comm.node.agents import absence, access, persons, rate_limits, registry
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory, is_url
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import (
    choices,
    delays,
    frames,
    groups,
    hops,
    inbox,
    messages,
    outbox,
    pooling,
    queries,
    questions,
    routing,
    store,
    transfers,
)
from agent_comm.node.mail.delivery import Status, addressed, overall
from agent_comm.node.mail.messages import Content, Draft
from agent_comm.node.mail.queries import SortKey
from agent_comm.node.mail.routing import Destination, Recipients
from agent_comm.node.settings import DAY, Settings
from agent_comm.node.spool.database import Row, Snapshot, Spool, Transaction


@dataclass(slots=True)
class Sent:
    id: str
    to: str
    status: Status
    warning: str | None
    duplicate: bool = False
    for_relay: bool = False
    """Whether it is for an agent at a relay's URL, to which the sender's own process can take it."""
    due_at: float | None = None

    def warned(self, warning: str | None) -> "Sent":
        """The same result, with one more warning."""
        return replace(self, warning=f"{self.warning or ''} {warning}".lstrip()) if warning else self

    def to_dict(self) -> Json:
        warning = {"warning": self.warning} if self.warning else {}
        due = {"due_at": validation.iso(self.due_at)} if self.due_at else {}
        return {"success": True, "message_id": self.id, "to": self.to, "status": self.status, **due, **warning}


def send(spool: Spool, sender: str, draft: Draft) -> Sent:
    return send_many(spool, sender, [draft])[0]


def send_many(spool: Spool, sender: str, drafts: Sequence[Draft]) -> list[Sent]:
    """Sends several messages in one commit: all of them are stored, or none."""
    if any(draft.attachments for draft in drafts):
        # Imported here so that mail without files starts quickly.
        from agent_comm.node.mail import attachments

        with attachments.staged(spool, drafts) as ready:
            return send_many(spool, sender, ready)
    with spool.write() as tx:
        name = registry.ensure_registered(tx, sender, implicit=True)
        submission = Submission(tx)
        return [submission.accept(name, draft) for draft in drafts]


def lifetime(db: Snapshot, node: str, ttl_hours: float) -> float:
    """A TTL in seconds. Between nodes it is capped at the time for which hubs hold mail and old keys are kept."""
    maximum = db.settings.limits.remote_ttl_days * DAY if node and not is_url(node) else math.inf
    return min(ttl_hours * 3600, maximum)


def compose(sender: str, draft: Draft, settings: Settings, now: float, parent: Row | Json | None = None) -> Content:
    """Checks a draft and fills in its defaults. `parent` has the `conversation_id` and `depth` of what it answers."""
    limits = settings.limits
    id = messages.checked_id(draft.id) if draft.id else messages.new_id(now)
    if draft.conversation_id:
        conversation = messages.checked_id(draft.conversation_id, "The conversation id")
    else:
        conversation = parent["conversation_id"] if parent else id
    ttl_hours = settings.ttl_hours if draft.ttl_hours is None else draft.ttl_hours
    timestamp = messages.utc_timestamp(draft.timestamp) if draft.timestamp else validation.iso(now)
    data, metadata = draft.payload_data, draft.metadata
    offered = None if draft.choices is None else choices.stored(draft.choices)
    message_type = draft.message_type or ("request" if offered else None)
    if (draft.status, draft.current_task, message_type) != (None, None, None):
        if status := frames.twoack(draft.status, draft.current_task, id, conversation, timestamp):
            data = {**validation.json_object(data or {}, "The payload data", limits.json_depth)[0], "twoack": status}
        if extra := frames.extra(message_type, has_status=bool(status)):
            metadata = {**(metadata or {}), "extra": {**((metadata or {}).get("extra") or {}), **extra}}
    payload_type, payload_data = messages.payload(draft.payload_type, data, limits)
    content = Content(
        id=id,
        sender=sender,
        address=routing.normalise(draft.to),
        priority=messages.priority_rank("normal" if draft.priority in (None, "") else draft.priority),
        timestamp=timestamp,
        conversation_id=conversation,
        reply_to=messages.checked_id(draft.reply_to, "reply_to") if draft.reply_to else None,
        depth=parent["depth"] + 1 if parent else 0,
        ttl_hours=validation.positive(ttl_hours, "The TTL in hours", maximum=validation.MAX_SECONDS / 3600),
        payload_type=payload_type,
        subject=None if draft.subject in (None, "") else validation.content(draft.subject, "The subject"),
        metadata=messages.metadata_text(metadata, limits),
        payload_data=payload_data,
        body=validation.content(draft.body, "The body"),
        attachments=draft.files.manifest if draft.files else None,
        choices=offered,
    )
    content.check(limits)
    if offered and pooling.is_pool(content.address):
        raise InvalidInput("A pool takes tasks, and no question with choices. Ask one agent, or use cap:.")
    return content


def conflict(what: str) -> AgentCommError:
    cause = f"The {what} was already used for a different message, so this one was not sent. Use a new one."
    return AgentCommError(cause, code="conflict")


def _lacks(directory: Directory, target: Destination, feature: str) -> bool:
    return is_url(target.node) or bool(target.node and not directory.peers[target.node].supports(feature))


def check_supported(directory: Directory, targets: list[Destination], feature: str, what: str) -> None:
    """Raises unless the node of each target has the feature that carries `what`."""
    for target in (target for target in targets if _lacks(directory, target, feature)):
        if is_url(target.node):
            cause = f"{target.agent} collects its mail at a relay's URL, to which {what} cannot be passed on."
            raise AgentCommError(f"{cause} Send it without them, or have that device join.", code="unsupported")
        node = directory.node_name(target.node)
        raise AgentCommError(f"{node} runs a release that takes no {what}. Upgrade it.", code="unsupported")


class Submission:
    """Accepts drafts inside one transaction. Only node/person/writing.py passes `from_person`."""

    def __init__(self, tx: Transaction, *, forward: bool = True, from_person: bool = False) -> None:
        self._tx = tx
        self._from_person = from_person
        self._forward = forward
        self._directory = Directory(tx)
        self._without_relay = ""
        self._absences: dict[str, str | None] = {}
        self._depths: dict[tuple[str, str, bool], int] = {}

    def accept(self, sender: str, draft: Draft, recipients: Recipients | None = None) -> Sent:
        """Stores one message. `recipients` is for a caller that has resolved the address in its own way."""
        tx = self._tx
        assert not draft.attachments, "A draft's files are staged before the transaction begins."
        if draft.ack:
            inbox.acknowledge(tx, sender, draft.acknowledged())
        reply_to = messages.checked_id(draft.reply_to, "reply_to") if draft.reply_to else None
        parent = queries.header(tx, reply_to) if reply_to else None
        answered = None if parent is None else AgentRef(parent["origin"], parent["sender"])
        # A chain of replies in which a person takes part is not agents answering each other forever.
        chain = {**dict(parent), "depth": 0} if parent and self._from_person else parent
        content = compose(sender, draft, tx.settings, tx.now, chain)
        content.from_person = self._from_person
        key = validation.label(draft.idempotency_key, "The idempotency key") if draft.idempotency_key else None
        if (key or draft.id) and (repeat := self._repeat(content, key, answered)):
            return repeat
        if recipients is None and self._forward:
            route = routing.route(tx, content.address, sender, answered)
        else:
            route = routing.route_to(tx, content.address, sender, self._recipients(content, answered, recipients))
        targets, warnings = route.targets, route.warnings.copy()
        # Mail that the node itself addresses, such as a handoff's files, answers nothing.
        if draft.conversation_id and not (parent or recipients or self._from_person):
            self._count_hop(content, targets)
        if route.peer:
            targets = self._without_hidden(sender, targets, warnings)
        if draft.files:
            check_supported(self._directory, targets, release.TRANSFERS, "files")
            warnings += draft.files.warnings
        if content.choices:
            check_supported(self._directory, targets, release.PERSON, "choices")
        if delay := delays.checked(draft.delay_seconds) if draft.delay_seconds is not None else 0:
            check_supported(self._directory, targets, release.DELAYS, "delays")
        if content.from_person:
            warnings += self._unmarked_warnings(targets)
        asked = parent and questions.answered_by(tx, parent, AgentRef(LOCAL, sender), targets)
        if asked and delay:
            raise InvalidInput("An answer closes its question at once, so it cannot be sent for later. Send it now.")
        # An answer cannot be given twice, so it waits for its asker as long as mail waits for a person.
        # So does mail about a handoff, or a worker that has slept would get the offer without its correction.
        waits_long = asked or messages.is_handoff_id(content.conversation_id)
        if draft.ttl_hours is None and (waits_long or all(persons.is_at(tx, t.node, t.agent) for t in targets)):
            content.ttl_hours = max(content.ttl_hours, persons.TTL_HOURS)
        rate_limits.check(tx, LOCAL, sender, urgent=content.is_urgent)
        message = store.add_message(tx, content, key=key, space=route.space)
        if draft.files:
            draft.files.commit(message.seq)
        if route.peer and transfers.is_needed(content):
            transfers.begin(tx, message.seq, content, draft.files.size if draft.files else 0)
        if route.space:
            groups.addressing().posted(tx, route.space, sender)
        statuses = [self._deliver(message, content, target, warnings, draft.quiet, delay) for target in targets]
        if parent and pooling.is_pool(parent["address"]):
            tx.defer(pooling.rules().settle, parent["seq"])
        if asked and any(
            (t.node, t.agent) == answered and s != "failed" for t, s in zip(targets, statuses, strict=True)
        ):
            questions.record_answer(tx, asked, message.seq)
        if (status := statuses[0] if len(statuses) == 1 else overall(statuses)) == "failed":
            return Sent(content.id, route.shown, status, " ".join(warnings))
        if (to := route.recipient) and (to.peer or to.name != sender) and not delay:
            if to.address not in self._absences:
                self._absences[to.address] = absence.warning(self._directory, to)
            if absent := self._absences[to.address]:
                warnings.append(absent)
        if content.says_nothing:
            warnings.append(messages.EMPTY_BODY)
        if reply_to and parent is None:
            warnings.append(f"This node has no message {quote(reply_to)}, so the reply did not join its conversation.")
        if route.peer:
            outbox.ring_unless_flooding(tx, sender)
            warnings += self._remote_warnings(route.peer, content)
        due_at = tx.now + delay if delay else None
        return Sent(content.id, route.shown, status, " ".join(warnings) or None, False, route.for_relay, due_at)

    def _count_hop(self, content: Content, targets: list[Destination]) -> None:
        """Gives a depth to mail that names only its conversation. Mail to a person has none, so it is never halted."""
        key = content.conversation_id, content.sender, pooling.is_pool(content.address)
        # The sender hears nothing new within one transaction.
        if key not in self._depths:
            self._depths[key] = hops.depth(self._tx, *key)
        if self._depths[key] and not all(persons.is_at(self._tx, t.node, t.agent) for t in targets):
            content.depth = self._depths[key]
            content.check_depth(self._tx.settings.limits)

    def _without_hidden(self, sender: str, targets: list[Destination], warnings: list[str]) -> list[Destination]:
        """Drops the targets on guests from which the sender is hidden. Raises if none is left."""
        me = AgentRef(LOCAL, sender)
        barred = [t for t in targets if not is_url(t.node) and access.is_hidden(self._tx, me, t.node)]
        if not barred:
            return targets
        error = access.hidden_error(self._directory, me, barred[0].node)
        if len(barred) == len(targets):
            raise error
        warnings.append(f"It was not sent to every recipient: {error.message}")
        return [target for target in targets if target not in barred]

    def _unmarked_warnings(self, targets: list[Destination]) -> list[str]:
        """Says where a person's mail will lack `from_person`. It goes all the same, since it is then trusted less."""
        if self._tx.meta("role") == "guest" and any(target.node for target in targets):
            return ["This node is a guest, so other nodes do not show its mail as a person's."]
        old = {
            t.node if is_url(t.node) else self._directory.node_name(t.node)
            for t in targets
            if _lacks(self._directory, t, release.PERSON)
        }
        return [f"{node} cannot show that a person wrote it. Upgrade it, or have it join." for node in sorted(old)]

    def _deliver(
        self, message: SortKey, content: Content, target: Destination, warnings: list[str], quiet: bool, delay: float
    ) -> Status:
        """Stores one delivery. That to a local agent whose rules refuse it fails at once, as one elsewhere would."""
        tx, is_local = self._tx, not target.node or is_url(target.node)
        expires_at = tx.now + delay + lifetime(tx, target.node, content.ttl_hours)
        sender = AgentRef(LOCAL, content.sender)
        ids = content.conversation_id, content.id
        if is_local and not access.admits(tx, target.agent, sender, content.reply_to, ids):
            store.add_refused(tx, message, target.agent, expires_at, access.REFUSAL, delay, quiet=quiet)
            warnings.append(f"It was not delivered to {self._directory.address(LOCAL, target.agent)}. {access.REFUSAL}")
            return "failed"
        if not target.node:
            store.check_room(tx, target.agent)
        store.add_delivery(tx, message, target.node, target.agent, expires_at, quiet=quiet, delay=delay)
        return "outbound" if target.node else "queued"

    def _recipients(self, content: Content, answered: AgentRef | None, given: Recipients | None = None) -> Recipients:
        found = given or routing.resolve(Directory(self._tx), content.address, content.sender, answered)
        return routing.forwarded(self._tx, found) if self._forward else found

    def _repeat(self, content: Content, key: str | None, answered: AgentRef | None) -> Sent | None:
        """The first send's result, if this one repeats its key or id."""
        first = queries.header_by_key(self._tx, content.id, content.sender, key)
        if first is None:
            return None
        deliveries = addressed(store.current_deliveries(self._tx, first["id"]))
        same = not first["origin"] and first["digest"] == content.digest()
        if same and first["address"] != content.address:
            targets = self._recipients(content, answered).targets
            same = {(t.node, t.agent) for t in targets} == {(d.node, d.agent) for d in deliveries}
        if not same:
            what = f"id {quote(content.id)}" if first["id"] == content.id else f"idempotency key {quote(key)}"
            raise conflict(what)
        status = overall(delivery.status for delivery in deliveries)
        to = routing.shown_address(Directory(self._tx), content.address, deliveries[0].node, deliveries[0].agent)
        for_relay = any(is_url(delivery.node) for delivery in deliveries)
        return Sent(first["id"], to, status, None, True, for_relay, delays.due_at(self._tx, deliveries[0]))

    def _remote_warnings(self, node: str, content: Content) -> list[str]:
        warnings = []
        if lifetime(self._tx, node, content.ttl_hours) < content.ttl_hours * 3600:
            warnings.append(f"Between nodes the TTL is cut to {self._tx.settings.limits.remote_ttl_days:g} days.")
        if not self._directory.relay_running:
            self._without_relay = self._without_relay or liveness.waits_for_relay(self._tx.home)
            warnings.append(self._without_relay)
        return warnings
