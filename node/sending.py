"""Accepting mail from a local agent. It needs neither cryptography nor a network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from agent_comm.crypto.encoding import Json
from agent_comm.node import addresses, frames, ledger, messages, registry, secrets, sessions, trust, values
from agent_comm.node.addresses import Target
from agent_comm.node.delivery import STATUSES, Status
from agent_comm.node.directory import Directory, is_url
from agent_comm.node.errors import AgentCommError, quote
from agent_comm.node.messages import Content, Draft
from agent_comm.node.settings import DAY, Settings
from agent_comm.node.spool import Row, Snapshot, Spool, Transaction


@dataclass(frozen=True, slots=True)
class Sent:
    id: str
    to: str
    status: Status
    warning: str | None
    duplicate: bool = False
    for_relay: bool = False
    """Whether it is for an agent at a relay's URL, to which the sender's own process can take it."""

    def to_dict(self) -> Json:
        warning = {"warning": self.warning} if self.warning else {}
        return {"success": True, "message_id": self.id, "to": self.to, "status": self.status, **warning}


def send(spool: Spool, sender: str, draft: Draft) -> Sent:
    return send_many(spool, sender, [draft])[0]


def send_many(spool: Spool, sender: str, drafts: Sequence[Draft]) -> list[Sent]:
    """One commit: all of them are stored, or none."""
    with spool.write() as tx:
        name = registry.enrol(tx, sender, implicit=True)
        post = Post(tx)
        return [post.accept(name, draft) for draft in drafts]


def lifetime(db: Snapshot, node: str, ttl_hours: float) -> float:
    """In seconds. Between nodes it is cut to the time for which hubs hold mail and old keys are kept."""
    most = db.settings.limits.remote_ttl_days * DAY if node and not is_url(node) else math.inf
    return min(ttl_hours * 3600, most)


def compose(sender: str, draft: Draft, settings: Settings, now: float, parent: Row | Json | None = None) -> Content:
    """Checks a draft and fills in its defaults. `parent` has the `conversation_id` and `depth` of what it answers."""
    limits = settings.limits
    id = messages.checked_id(draft.id) if draft.id else messages.new_id(now)
    if draft.conversation_id:
        conversation = messages.checked_id(draft.conversation_id, "The conversation id")
    else:
        conversation = parent["conversation_id"] if parent else id
    ttl_hours = settings.ttl_hours if draft.ttl_hours is None else draft.ttl_hours
    timestamp = messages.utc_timestamp(draft.timestamp) if draft.timestamp else values.iso(now)
    data, metadata = draft.payload_data, draft.metadata
    if status := frames.twoack(draft.status, draft.current_task, id, conversation, timestamp):
        data = {**values.json_object(data or {}, "The payload data", limits.json_depth)[0], "twoack": status}
    if extra := frames.extra(draft.message_type, has_status=bool(status)):
        metadata = {**(metadata or {}), "extra": {**((metadata or {}).get("extra") or {}), **extra}}
    payload_type, payload_data = messages.payload(draft.payload_type, data, limits)
    content = Content(
        id=id,
        sender=sender,
        address=addresses.normalise(draft.to),
        priority=messages.priority_rank("normal" if draft.priority in (None, "") else draft.priority),
        timestamp=timestamp,
        conversation_id=conversation,
        reply_to=messages.checked_id(draft.reply_to, "reply_to") if draft.reply_to else None,
        depth=parent["depth"] + 1 if parent else 0,
        ttl_hours=values.positive(ttl_hours, "The TTL in hours", most=values.LONGEST_SECONDS / 3600),
        payload_type=payload_type,
        subject=None if draft.subject in (None, "") else values.text(draft.subject, "The subject"),
        metadata=messages.metadata_text(metadata, limits),
        payload_data=payload_data,
        body=values.text(draft.body, "The body"),
    )
    content.check(limits)
    return content


def conflict(what: str) -> AgentCommError:
    return AgentCommError(
        f"The {what} was already used for a different message, so this one was not sent. Use a new one.",
        code="conflict",
    )


class Post:
    """Accepts drafts inside one transaction."""

    def __init__(self, tx: Transaction, *, forward: bool = True) -> None:
        self._tx = tx
        self._forward = forward
        self._directory = Directory(tx)
        self._gatekeeper = trust.Gatekeeper(tx)

    def accept(self, sender: str, draft: Draft, targets: list[Target] | None = None) -> Sent:
        """`targets` is for a caller that has resolved the address in its own way."""
        tx = self._tx
        reply_to = messages.checked_id(draft.reply_to, "reply_to") if draft.reply_to else None
        parent = tx.row(_PARENT, reply_to) if reply_to else None
        content = compose(sender, draft, tx.settings, tx.now, parent)
        key = values.label(draft.idempotency_key, "The idempotency key") if draft.idempotency_key else None
        if (key or draft.id) and (repeat := self._repeat(content, key, parent)):
            return repeat
        targets = self._routed(targets or addresses.resolve(self._directory, content.address, sender, parent))
        warnings = [target.warning for target in targets]
        targets = self._signable(sender, targets, warnings)
        self._gatekeeper.check("", sender, urgent=content.is_urgent)
        seq = ledger.add_message(tx, content, key=key)
        for target in targets:
            if not target.node:
                ledger.check_room(tx, target.agent)
            ledger.add_delivery(
                tx, seq, target.node, target.agent, tx.now + lifetime(tx, target.node, content.ttl_hours)
            )
        if reply_to and parent is None:
            warnings.append(f"This node has no message {quote(reply_to)}, so the reply did not join its conversation.")
        remote = next((target.node for target in targets if target.node and not is_url(target.node)), "")
        if remote:
            warnings += self._remote_warnings(remote, content, targets)
        to = self._shown(content, targets[0].node, targets[0].agent)
        for_relay = any(is_url(target.node) for target in targets)
        status: Status = "outbound" if remote or for_relay else "queued"
        return Sent(content.id, to, status, " ".join(filter(None, warnings)) or None, for_relay=for_relay)

    def _routed(self, targets: list[Target]) -> list[Target]:
        """With the relay's URL as the node of each local agent that collects its mail at another relay."""
        if not self._forward:
            return targets
        return [
            t if t.node else Target(registry.relay_of(self._tx, t.agent) or "", t.agent, t.warning) for t in targets
        ]

    def _signable(self, sender: str, targets: list[Target], warnings: list[str | None]) -> list[Target]:
        """A relay takes only signed mail. A group's mail goes to the rest of the group all the same."""
        distant = next((target for target in targets if is_url(target.node)), None)
        if distant is None or secrets.valid(self._tx, sender):
            return targets
        cause = (
            f"{distant.agent} takes its mail at {distant.node}, and {sender} has no valid secret to sign it with. Get "
            f"one from that relay's owner, then: agent-comm relay import-secret {sender}"
        )
        rest = [target for target in targets if not is_url(target.node)]
        if not rest:
            raise AgentCommError(cause, code="no_secret")
        warnings.append(f"It was not sent to the agents at other relays: {cause}")
        return rest

    def _repeat(self, content: Content, key: str | None, parent: Row | None) -> Sent | None:
        """The first send's result, if this one repeats its key or id."""
        first = self._tx.row(
            """SELECT seq, id, origin, address, digest FROM messages
            WHERE id = ? OR (sender = ? AND idempotency_key = ?)""",
            *(content.id, content.sender, key),
        )
        if first is None:
            return None
        ledger.settle(self._tx)
        deliveries = ledger.find(self._tx, "d.message = ?", first["seq"])
        same = not first["origin"] and first["digest"] == content.digest()
        if same and first["address"] != content.address:
            targets = self._routed(addresses.resolve(self._directory, content.address, content.sender, parent))
            same = {(t.node, t.agent) for t in targets} == {(d.node, d.agent) for d in deliveries}
        if not same:
            what = f"id {quote(content.id)}" if first["id"] == content.id else f"idempotency key {quote(key)}"
            raise conflict(what)
        status = min((delivery.status for delivery in deliveries), key=STATUSES.index)
        to = self._shown(content, deliveries[0].node, deliveries[0].agent)
        return Sent(first["id"], to, status, None, True, any(is_url(delivery.node) for delivery in deliveries))

    def _shown(self, content: Content, node: str, agent: str) -> str:
        return content.address if messages.is_group(content.address) else self._directory.address(node, agent)

    def _remote_warnings(self, node: str, content: Content, targets: list[Target]) -> list[str]:
        warnings = []
        if len(targets) == 1 and self._tx.row(_AT_RELAY, targets[0].agent, node):
            warnings.append(
                f"{self._directory.full_address(node, targets[0].agent)} is registered with a relay's URL, and mail "
                "from other nodes is not forwarded there: it waits on that node."
            )
        if lifetime(self._tx, node, content.ttl_hours) < content.ttl_hours * 3600:
            warnings.append(f"Between nodes the TTL is cut to {self._tx.settings.limits.remote_ttl_days:g} days.")
        if not self._directory.relay_running:
            warnings.append(f"It is stored, and will leave once this node's relay runs. {sessions.SERVE_HINT}")
        return warnings


_AT_RELAY = """SELECT 1 FROM remote_agents WHERE name = ? AND node = ? AND transport = 'http'
    AND json_extract(metadata, '$.relay_url') != ''"""
_PARENT = "SELECT origin, sender, conversation_id, depth FROM messages WHERE id = ?"
