"""Programs that have no node: who they are, and what they may do. Each acts as its own agent, on its own mail."""

import hashlib
import math
from dataclasses import dataclass, replace

from agent_comm.crypto import hmacs
from agent_comm.crypto.encoding import Json
from agent_comm.node import names
from agent_comm.node.agents import absence, registry, secrets
from agent_comm.node.agents.directory import Directory, is_url
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import message_v2, messages, outbox, routing, store
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.routing import Target
from agent_comm.node.mail.send import Post, Sent
from agent_comm.node.mail.status import message_status
from agent_comm.node.spool.database import Snapshot, Spool, Transaction

WINDOW_SECONDS = 300.0
# A nonce outlasts its window by this long, so that setting the clock back does not let a request in again.
_NONCE_SPARE_SECONDS = 3600.0
_NONCES_LOST = "nonces_lost"


@dataclass(frozen=True, slots=True)
class Credentials:
    agent: str
    timestamp: str
    nonce: str
    signature: str


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    secret: secrets.Secret
    warning: str | None


def _unauthorized() -> AgentCommError:
    """The same words whether or not the agent exists."""
    return AgentCommError(
        "The agent or its signature is not accepted. Sign SUBJECT:TIMESTAMP:NONCE with the 32 bytes of the agent's "
        "secret, not with their hex text. SUBJECT is the body of a POST, else such as POLL:AGENT or STATUS:ID. Check "
        "too that the secret has not been revoked or replaced.",
        code="unauthorized",
    )


def claimant(spool: Spool, credentials: Credentials) -> str:
    """The agent that a request names, if it has a secret. Nothing more of a stranger's request need be read."""
    with spool.read() as db:
        try:
            name = registry.local_name(db, credentials.agent)
        except InvalidInput:
            raise _unauthorized() from None
        if not secrets.held(db, name):
            raise _unauthorized()
    return name


def authenticate(spool: Spool, credentials: Credentials, subject: bytes) -> Caller:
    """Spends the nonce. Only a request with a good signature writes anything."""
    c, name = credentials, claimant(spool, credentials)
    with spool.read() as db:
        kept = secrets.held(db, name)
        secret = next((s for s in kept if hmacs.verify(s.key, subject, c.timestamp, c.nonce, c.signature)), None)
        if secret is None:
            raise _unauthorized()
        if db.now >= secret.ends_at(db):
            raise AgentCommError(
                "This secret has been replaced or has reached its maximum age. Ask the relay's owner for a new one.",
                code="unauthorized",
            )
        signed_at, lost_at = _fresh(c.timestamp, db.now), float(db.meta(_NONCES_LOST) or 0)
        if signed_at < lost_at <= db.now:
            raise AgentCommError(
                "The relay was restored after this request was signed, and cannot tell whether it has seen it. Sign it "
                "anew, and check the clock.",
                code="stale",
            )
    with spool.write() as tx:
        tx.execute("DELETE FROM nonces WHERE drop_at < ?", tx.now)
        drop_at = signed_at + WINDOW_SECONDS + _NONCE_SPARE_SECONDS
        digest = hashlib.sha256(c.nonce.encode()).digest()[:16]
        if not tx.execute("INSERT OR IGNORE INTO nonces VALUES (?, ?, ?)", name, digest, drop_at).rowcount:
            raise AgentCommError("This nonce has been used. Sign each request with a new one.", code="replayed")
        secrets.note_use(tx, name, secret)
        return Caller(name, secret, secrets.warning(tx, name, secret))


def nonces_lost(tx: Transaction) -> None:
    """After a restore. Timestamps may be whole seconds."""
    tx.set_meta(_NONCES_LOST, str(int(tx.now)))


def _fresh(timestamp: str, now: float) -> float:
    try:
        seconds = float(timestamp)
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise AgentCommError(f"X-Timestamp must be Unix seconds, not {quote(timestamp)}.", code="unauthorized")
    if abs(seconds - now) > WINDOW_SECONDS:
        raise AgentCommError(
            f"X-Timestamp is more than {WINDOW_SECONDS:g} s from the relay's time, which is {now:.0f}. Check the "
            "clock, and give seconds rather than milliseconds.",
            code="stale",
        )
    return seconds


def is_admitted(spool: Spool, caller: Caller) -> bool:
    """For a request that has waited: its secret may have ended meanwhile."""
    with spool.read() as db:
        return any(secret.secret == caller.secret.secret for secret in secrets.valid(db, caller.name))


def check_actor(spool: Spool, caller: Caller, named: str) -> None:
    with spool.read() as db:
        try:
            same = registry.local_name(db, named) == caller.name
        except InvalidInput:
            same = False
    if not same:
        raise AgentCommError(f"This secret acts only as {caller.name}, not as {quote(named)}.", code="forbidden")


def send(spool: Spool, caller: Caller, document: Json, *, forwarded: bool) -> Sent:
    """Mail that a node has `forwarded` here is not forwarded to yet another relay's URL, so it cannot go round."""
    if (named := message_v2.sender(document)) is not None:
        check_actor(spool, caller, named)
    draft = message_v2.draft(document)
    with spool.write() as tx:
        if forwarded and (sent := _come_home(tx, caller.name, draft)):
            return sent
        registry.ensure_registered(tx, caller.name, implicit=True)
        sent = Post(tx, forward=not forwarded).accept(caller.name, draft, _new_inbox(tx, draft))
    return replace(sent, warning=absence.for_outsider(sent.warning))


def _new_inbox(db: Snapshot, draft: Draft) -> list[Target] | None:
    """agentspool's clients write to agents that have never registered, so an unknown bare name is no mistake."""
    address, directory = routing.normalise(draft.to), Directory(db)
    if messages.is_group(address) or address.startswith("cap:") or "@" in address:
        return None
    if directory.nodes_with(names.canonical(address, "The recipient")):
        return None
    if draft.reply_to and db.row(
        "SELECT 1 FROM messages WHERE id = ? AND sender = ?", messages.checked_id(draft.reply_to, "reply_to"), address
    ):
        return None
    return routing.resolve(directory, f"{address}@{directory.node_name('')}", "")


def _come_home(tx: Transaction, sender: str, draft: Draft) -> Sent | None:
    """An agent's relay URL may be this very relay. Taken for a repeat, its mail would enter no inbox."""
    id, agent = messages.checked_id(draft.id or "-"), routing.normalise(draft.to)
    own = store.find(tx, "m.id = ? AND m.origin = '' AND m.sender = ? AND d.agent = ?", id, sender, agent)
    if len(own) != 1 or not is_url(own[0].node):
        return None
    store.add_delivery(tx, store.filed(tx, own[0].message), "", agent, own[0].expires_at)
    outbox.withdraw(tx, own[0].id)
    tx.execute("DELETE FROM deliveries WHERE id = ?", own[0].id)
    return Sent(id, Directory(tx).address("", agent), "queued", None)


def status(spool: Spool, caller: Caller, id: str) -> Json:
    """A sender sees every delivery, a recipient its own."""
    found = message_status(spool, id)
    if not found["found"]:
        raise store.unknown_message(id)
    id = found["message_id"]
    with spool.read() as db:
        wrote = db.row("SELECT 1 FROM messages WHERE id = ? AND origin = '' AND sender = ?", id, caller.name)
        own = [d.id for d in store.find(db, "m.id = ? AND d.node = '' AND d.agent = ?", id, caller.name)]
    deliveries = [delivery for delivery in found["deliveries"] if wrote or delivery["id"] in own]
    if not deliveries:
        raise AgentCommError(f"The message {quote(id)} is neither from nor to {caller.name}.", code="not_your_message")
    return {"message_id": id, "status": found["status"] if wrote else deliveries[0]["status"], "deliveries": deliveries}
