"""Entering a mesh: the invitation, the joiner's request, and the inviter's answer."""

import itertools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from agent_comm.crypto import invitations, schema
from agent_comm.crypto.encoding import Json, dumps, loads
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.invitations import Invitation
from agent_comm.crypto.records import Record
from agent_comm.node import liveness, names, validation
from agent_comm.node.errors import AgentCommError, InvalidInput
from agent_comm.node.mesh import cards, feeds, handover, identity, membership, roster, sharing, store
from agent_comm.node.mesh.keyring import Keyring
from agent_comm.node.mesh.membership import GUEST, MEMBER, Admission
from agent_comm.node.mesh.roster import Roster
from agent_comm.node.spool.database import Snapshot, Spool, Transaction
from agent_comm.node.urls import NATS_SERVERS

INVITATION_SECONDS = 15 * 60.0

# Through NATS even an admitted joiner's request counts as a stranger's, so it must be small.
_FOLLOW_UP_BYTES = 48 * 1024
_ANSWER_BYTES = 1024 * 1024
_GET_NEW = "Get a new one on the inviting device: agent-comm invite"


class _Request(msgspec.Struct):
    invitation: schema.Text
    proof: schema.Text
    card: Json
    records: list[Any] | None = None


class _Answer(msgspec.Struct):
    records: list[Any] = []
    feed_keys: list[Any] = []


def require_member(current: Roster, act: str) -> None:
    if not current.inside:
        why = f"This node is not in a mesh, so it cannot {act}. See: agent-comm peers"
        raise AgentCommError(why, code="not_allowed")
    if current.membership.role(current.me) != MEMBER:
        raise AgentCommError(f"This node is a guest, so it cannot {act}. Do it on a member.", code="not_allowed")


def invite(spool: Spool, *, guest: bool = False, share: Sequence[str] = ()) -> Json:
    if share and not guest:
        raise InvalidInput("--share is for a guest, since a member sees every agent. Add --guest.")
    if not liveness.relay_is_running(spool.home):
        cause = f"This node's relay is not running, so nobody could join it. {liveness.serve_hint(spool.home)}"
        raise AgentCommError(cause, code="relay_not_running")
    return issue(spool, GUEST if guest else MEMBER, share)


def issue(spool: Spool, role: str, share: Sequence[str] = ()) -> Json:
    """Stores a new invitation, founding a mesh if this node has none, and returns its token."""
    with spool.write() as tx:
        keys = identity.load_keys(tx)
        identity.ensure_mesh(tx, keys)
        identity.publish(tx, keys)
        current = Roster(tx)
        require_member(current, "invite")
        _require_quota(current)
        shared = sharing.resolve(tx, current, share) if share else None
        urls = tuple(json.loads(tx.meta("urls") or "[]")) + tuple(tx.meta(NATS_SERVERS).split())
        if not urls:
            raise AgentCommError(
                "This node's relay has no address to be reached at. Invite from a node that listens, such as a hub, or "
                "serve with --advertise URL or --nats URL.",
                code="not_listening",
            )
        secret, expires_at = os.urandom(invitations.SECRET_BYTES), tx.now + INVITATION_SECONDS
        sealed = shared and dumps(shared.sealed)
        tx.execute(store.ADD_INVITATION, invitations.invitation_id(secret), secret, role, expires_at, sealed)
    token = Invitation(current.me, current.mesh, secret, urls).token
    issued: Json = {"token": token, "expires_at": validation.iso(expires_at), "role": role}
    if role == GUEST:
        issued["rights"] = sharing.rights(shared)
    if shared:
        issued |= {"share": shared.addresses} | ({"warning": " ".join(shared.warnings)} if shared.warnings else {})
    return issued


def _require_quota(current: Roster) -> None:
    if not current.has_quota(current.me):
        cause = "This node, or its mesh, has signed as many admissions and revocations as nodes keep."
        raise Refused(f"{cause} Invite from another member, or found a new mesh.", code="limit_exceeded")


@dataclass(frozen=True)
class Application:
    """A join in progress. The joiner stores nothing until it is answered."""

    invitation: Invitation
    keys: Keyring
    card: Record
    records: list[Json] | None = None
    """In a follow-up, the joiner's feeds."""

    @property
    def body(self) -> bytes:
        secret = self.invitation.secret
        proof = invitations.proof(secret, self.card)
        request = {"invitation": invitations.invitation_id(secret), "proof": proof, "card": self.card.to_wire()}
        return dumps(request if self.records is None else request | {"records": self.records}).encode()


def apply(spool: Spool, token: str, name: str | None = None) -> Application:
    invitation = Invitation.parse(validation.text(token, "The invitation"))
    with spool.read() as db:
        keys, current = identity.load_keys(db), Roster(db)
        check_free(db, current, invitation)
        description = cards.describe(db, keys)
    if name:
        description["name"] = names.canonical(name, "A node's name")
    last = current.cards.get(current.me) if current.mesh == invitation.mesh else None
    version = last.version + 1 if last else 1
    return Application(invitation, keys, cards.sign(keys, invitation.mesh, version, description))


def check_free(db: Snapshot, current: Roster, invitation: Invitation) -> None:
    """Raises unless this node is free to join by the invitation."""
    check_free_for(db, current, invitation.inviter, is_same_mesh=current.mesh == invitation.mesh)


def check_free_for(db: Snapshot, current: Roster, inviter: str, *, is_same_mesh: bool) -> None:
    if inviter == current.me:
        raise AgentCommError("This node made that invitation. Run join on the other device.", code="invitation_own")
    if current.peers and not is_same_mesh:
        raise AgentCommError(
            f"{db.meta('name')} is already in another mesh. Invite the other device into this one instead, or first "
            "run: agent-comm leave",
            code="already_in_mesh",
        )


def admit(spool: Spool, keys: Keyring, caller: str, body: bytes) -> bytes:
    """On the inviter: admits the caller of a join request, and returns the answer. A refusal uses no invitation up."""
    request = schema.convert(loads(body), _Request)
    record = Record.from_wire(request.card)
    card = cards.parse(record)
    with spool.write() as tx:
        current = Roster(tx)
        row = tx.row(store.INVITATION, request.invitation)
        if row is None or not invitations.proves(row["secret"], record, request.proof):
            raise Refused(f"The inviting node does not know this invitation. {_GET_NEW}", code="invitation_unknown")
        if record.signer != caller or not membership.belongs_to(record, current.mesh):
            raise Refused("The card is not the caller's own card for this mesh.", code="wrong_card")
        if caller in current.membership.revoked:
            raise Refused("This node was revoked for good. Get new keys, then join: agent-comm leave", code="revoked")
        share = json.loads(row["share"] or "null")
        if is_first := row["used_by"] != caller or caller not in current.peers:
            _check_unused(row["used_by"], row["expires_at"] - tx.now)
            require_member(current, "admit")
            _require_quota(current)
            sharing.check_joiner(current, card, is_restricted=share is not None)
            tx.execute(store.USE_INVITATION, caller, row["id"])
            current = roster.merge(tx, _admission(current, keys, caller, card.name, row["role"], share))
        if card.name != current.membership.name(caller, card.name):
            raise Refused(f"This node is already in the mesh, as {current.name(caller)}.", code="already_in_mesh")
        # No throttle watches this route, so an invitation stores a card twice at most.
        if is_follow_up := request.records is not None and row["expires_at"] > tx.now:
            tx.execute(store.END_INVITATION, tx.now - INVITATION_SECONDS, row["id"])
        if is_first or is_follow_up:
            handover.take(tx, roster.merge(tx, [record]), keys, request.records or [], [])
        identity.publish(tx, keys)
        return dumps(_answer(tx, caller) if request.records is None else {}).encode()


def is_current(seconds_left: float) -> bool:
    """Whether an invitation's time still runs. More than all of it is left only if the clock was set back."""
    return 0 < seconds_left <= INVITATION_SECONDS


def _check_unused(used_by: str | None, seconds_left: float) -> None:
    if used_by:
        raise Refused(f"The invitation has already been used, and works only once. {_GET_NEW}", code="invitation_used")
    if not is_current(seconds_left):
        raise Refused(f"The invitation has expired: it lasts 15 minutes. {_GET_NEW}", code="invitation_expired")


def _admission(current: Roster, keys: Keyring, node: str, name: str, role: str, share: Json | None) -> list[Record]:
    if any(current.name(other) == name for other in current.membership.nodes - {node}):
        raise Refused(
            f"The name {name} is taken in this mesh. Join with the same invitation and --name OTHER; or, if this "
            f"device replaces that node, first run on a member: agent-comm peers revoke {name}",
            code="name_taken",
        )
    if node in current.peers:
        is_wider = role == MEMBER or node in current.membership.restricted
        if not is_wider or current.membership.role(node) == MEMBER:
            return []
        name = current.name(node)
    return [Admission.sign(keys.identity, current.mesh, node, name, role, identity.nonce(), share)]


def _answer(tx: Transaction, joiner: str) -> Json:
    """The records that show both nodes to be in the mesh, then as many others as fit. Sync brings the rest."""
    current = Roster(tx)
    chains = current.membership.chain(current.me) + current.membership.chain(joiner)
    others = [record for id, record in current.records.items() if id not in current.withheld_from(joiner)]
    sizes = itertools.accumulate(len(record.text.encode()) for record in others)
    fitting = [record for record, used in zip(others, sizes, strict=True) if used <= _ANSWER_BYTES]
    records = [record.to_wire() for record in dict.fromkeys([*chains, current.cards[current.me].record, *fitting])]
    if not current.cards[joiner].has_feeds:
        return {"records": records}
    records += handover.records_for(tx, current, joiner, _ANSWER_BYTES)
    return {"records": records, "feed_keys": handover.keys_for(tx, current, joiner)}


def complete(spool: Spool, application: Application, answer: bytes, url: str | None) -> Json:
    """On the joiner: stores the inviter's answer, whose signature the caller has checked."""
    invitation, keys = application.invitation, application.keys
    with spool.write() as tx:
        check_free(tx, Roster(tx), invitation)
        if tx.meta("mesh") != invitation.mesh:
            roster.reset(tx, invitation.mesh)
        identity.set_name(tx, cards.parse(application.card).name)
        given = schema.convert(loads(answer), _Answer)
        current = roster.merge(tx, [*Roster(tx).news_in(given.records), application.card])
        if invitation.inviter not in current.peers:
            raise Refused(f"The inviter's answer does not admit this node. {_GET_NEW}", code="not_admitted")
        handover.take(tx, current, keys, given.records, given.feed_keys)
        tx.execute(store.SET_GOOD_URL, url, invitation.inviter)
        identity.publish(tx, keys)
        identity.anchor_self(tx, joined=True)
        result = {
            "success": True,
            "name": current.name(current.me),
            "id": current.me,
            "role": current.membership.role(current.me),
            "peers": sorted(map(current.name, current.peers)),
        }
    if not liveness.relay_is_running(spool.home):
        result["warning"] = f"Mail will move once this node's relay runs. {liveness.serve_hint(spool.home)}"
    return result


def follow_up(spool: Spool, application: Application) -> Application | None:
    """On the joiner, after `complete`: the request again, with its agents. None if they must wait for its relay.

    The first request names none, since the joiner does not know yet who may learn of them.
    """
    with spool.read() as db:
        current = Roster(db)
        card = current.cards[current.me].record
        if (room := _FOLLOW_UP_BYTES - feeds.wire_bytes(card.text)) < 0:
            return None
        records = handover.records_for(db, current, application.invitation.inviter, room, only_own=True)
    return replace(application, card=card, records=records)
