"""The rules of /api/v1, for programs that have no node: each signs as one agent, and reaches only its own mail."""

import contextlib
import hashlib
import math
from dataclasses import dataclass, replace

from agent_comm.crypto import hmacs
from agent_comm.crypto.encoding import Json
from agent_comm.node import fields, times, validation
from agent_comm.node.agents import absence, registry, secrets
from agent_comm.node.agents.directory import LOCAL, Directory, is_url
from agent_comm.node.agentspool import downloads, recipients, store, uploads
from agent_comm.node.errors import AgentCommError, InvalidInput, quote
from agent_comm.node.mail import attachments, choices, delays, message_v2, messages, outbox, queries, routing
from agent_comm.node.mail.messages import Draft, Message
from agent_comm.node.mail.send import Sent, Submission
from agent_comm.node.mail.status import message_status
from agent_comm.node.mail.store import add_delivery
from agent_comm.node.pools.dispatch import MAX_POOLS
from agent_comm.node.spool.database import Spool, Transaction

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
class ApiClient:
    name: str
    secret: secrets.Secret
    warning: str | None


def _unauthorized() -> AgentCommError:
    """The refusal of a signature. Its words are the same whether or not the agent exists."""
    return AgentCommError(
        "The agent or its signature is not accepted. Sign SUBJECT:TIMESTAMP:NONCE with the 32 bytes of the agent's "
        "secret, not with their hex text. SUBJECT is the body of a POST, else such as POLL:AGENT or STATUS:ID. Check "
        "too that the secret has not been revoked or replaced.",
        code="unauthorized",
    )


def claimant(spool: Spool, credentials: Credentials) -> str:
    """The agent that a request names, if it has a secret. Call it before reading the request's body."""
    with spool.read() as db, contextlib.suppress(InvalidInput):
        if secrets.held(db, name := registry.inbox_name(db, credentials.agent)):
            return registry.local_name(db, name)
    raise _unauthorized()


def authenticate(spool: Spool, credentials: Credentials, subject: bytes) -> ApiClient:
    """Checks a request's signature, and spends its nonce. Only a request with a good signature writes anything."""
    c, name = credentials, claimant(spool, credentials)
    with spool.read() as db:
        kept = secrets.held(db, name)
        secret = next((s for s in kept if hmacs.verify(s.key, subject, c.timestamp, c.nonce, c.signature)), None)
        if secret is None:
            raise _unauthorized()
        if db.now >= secret.ends_at(db):
            cause = "This secret has been replaced or has reached its maximum age. Ask the relay's owner for a new one."
            raise AgentCommError(cause, code="unauthorized")
        signed_at, lost_at = _fresh(c.timestamp, db.now), float(db.meta(_NONCES_LOST) or 0)
        if signed_at < lost_at <= db.now:
            raise AgentCommError(
                "The relay was restored after this request was signed, and cannot tell whether it has seen it. Sign it "
                "anew, and check the clock.",
                code="stale",
            )
    with spool.write() as tx:
        tx.execute(store.DROP_OLD_NONCES, tx.now)
        drop_at = signed_at + WINDOW_SECONDS + _NONCE_SPARE_SECONDS
        digest = hashlib.sha256(c.nonce.encode()).digest()[:16]
        if not tx.execute(store.SPEND_NONCE, name, digest, drop_at).rowcount:
            raise AgentCommError("This nonce has been used. Sign each request with a new one.", code="replayed")
        secrets.note_use(tx, name, secret)
        return ApiClient(name, secret, secrets.warning(tx, name, secret))


def nonces_lost(tx: Transaction) -> None:
    """Refuses the requests signed before now, whose nonces a restore may have lost. Timestamps may be whole."""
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


def is_admitted(spool: Spool, caller: ApiClient) -> bool:
    """Whether the secret of a request that has been waiting is still valid."""
    with spool.read() as db:
        return any(secret.secret == caller.secret.secret for secret in secrets.valid(db, caller.name))


def check_actor(spool: Spool, caller: ApiClient, named: str) -> None:
    with spool.read() as db, contextlib.suppress(InvalidInput):
        if registry.local_name(db, named) == caller.name:
            return
    raise AgentCommError(f"This secret acts only as {caller.name}, not as {quote(named)}.", code="forbidden")


def send(spool: Spool, caller: ApiClient, document: Json, *, forwarded: bool) -> Sent:
    """Sends a MessageV2. One that a node has `forwarded` here is not forwarded again, so it cannot loop."""
    if (named := message_v2.sender(document)) is not None:
        check_actor(spool, caller, named)
    files = uploads.read(document, spool.settings.limits)
    delay = number(document.get("delay_seconds"), "delay_seconds")
    given = replace(message_v2.draft(document), attachments=files, delay_seconds=delay)
    with attachments.staged(spool, [given]) as (draft,), spool.write() as tx:
        if forwarded and (sent := _deliver_own_mail(tx, caller.name, draft)):
            return sent
        registry.ensure_registered(tx, caller.name, implicit=True)
        address = recipients.new_inbox(tx, draft)
        inbox = routing.resolve(Directory(tx), address, "") if address else None
        sent = Submission(tx, forward=not forwarded).accept(caller.name, draft, inbox)
    return replace(sent, warning=absence.for_outsider(sent.warning)).warned(message_v2.ignored_warning(document))


def number(given: object, name: str) -> float:
    """A request's number, or 0 if it is unset. Where its name ends in a unit, it may be written as `10m`."""
    return validation.number(times.in_unit_of(fields.unless_filler(given) or 0, name), name)


def ignored(given: Json, *taken: str) -> str | None:
    """The warning for a body's keys that its route does not take. agentspool's clients name the agent in each."""
    keys = [key for key, value in given.items() if key not in (*taken, "agent_id") and not fields.is_blank(value)]
    return fields.ignored_warning("this route", keys)


def _deliver_own_mail(tx: Transaction, sender: str, draft: Draft) -> Sent | None:
    """Delivers mail that this node forwarded to its own relay's URL, which would otherwise count as a repeat."""
    id, agent = messages.checked_id(draft.id or "-"), routing.normalise(draft.to)
    own = [d for d in queries.deliveries_from(tx, LOCAL, id, agent) if d.sender == sender]
    if len(own) != 1 or not is_url(own[0].node):
        return None
    add_delivery(tx, queries.sort_key(tx, own[0].message), LOCAL, agent, own[0].expires_at)
    outbox.withdraw(tx, own[0].id)
    tx.execute(store.DELETE_DELIVERY, own[0].id)
    return Sent(id, Directory(tx).address(LOCAL, agent), "queued", None)


def polled(spool: Spool, caller: ApiClient, message: Message, relay_url: str) -> Json:
    """A message as a poll gives it. `relay_url` is where the caller reaches this relay."""
    files = [file.to_dict() for file in message.attachments]
    return message_v2.polled(message) | _files(spool, caller, message.id, files, relay_url)


def _files(spool: Spool, caller: ApiClient, id: str, files: list[Json], relay_url: str) -> Json:
    if not files:
        return {}
    with spool.read() as db:
        return {"attachments": downloads.for_agent(db, caller.name).listed(relay_url, id, files)}


def status(spool: Spool, caller: ApiClient, id: str, relay_url: str) -> Json:
    """A sender sees every delivery, a recipient its own."""
    own = message_status(spool, id, caller.name)
    if own["found"]:
        id = own["message_id"]
        files = _files(spool, caller, id, own.get("attachments", []), relay_url)
        return {"message_id": id, "status": own["status"], "deliveries": own["deliveries"], **files}
    if not message_status(spool, id)["found"]:
        raise messages.unknown_message(id)
    raise AgentCommError(f"The message {quote(id)} is neither from nor to {caller.name}.", code="not_your_message")


def limits(spool: Spool) -> Json:
    """What a send must stay within. A relay that does not state a limit lacks its feature, and would ignore it."""
    fixed = {"choices": choices.MAX_CHOICES, "delay_seconds": int(delays.MAX_SECONDS), "pools": MAX_POOLS}
    return {name: getattr(spool.settings.limits, name) for name in uploads.LIMITS} | fixed
