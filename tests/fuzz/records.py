"""Cards, admissions and revocations: as they come, validly signed whatever they say, and in a request to join."""

import contextlib
import json

from agent_comm.crypto import invitations
from agent_comm.crypto.encoding import b64, dumps
from agent_comm.crypto.errors import Refused
from agent_comm.crypto.invitations import Invitation
from agent_comm.crypto.keys import Identity
from agent_comm.crypto.records import Record
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.wire import Sync
from agent_comm.node.mesh import pairing
from agent_comm.node.mesh.membership import seal_share
from agent_comm.node.mesh.roster import Roster
from fuzz.feeds import ENTRY
from fuzz.world import world
from support.network import store

WORDS = ("card", "admission", "revocation", "member", "guest", "desk", "laptop", "bob", "offline", "http", "sqlite")

_STRANGER = Identity(b"s" * 32)


@contextlib.contextmanager
def target(folder):
    with world(folder) as made:
        signers = {d.id: d.protocol.keys.identity for d in (made.laptop, made.guest)} | {_STRANGER.id: _STRANGER}
        secret = Invitation.parse(made.invitation).secret

        def signed(entry):
            """An entry is a record's fields, with its kind among them."""
            kind, text = str(entry.get("kind")), json.dumps(entry)
            signer = signers.get(str(entry.get("signer")), _STRANGER)
            signature = signer.sign(f"agent-comm/{kind}/v1\n{text}".encode(errors="replace"))
            return Record(kind, text, b64(signature))

        def check(data):
            try:
                entries = json.loads(data)
                entries = entries if isinstance(entries, list) else [entries]
                records = [signed(entry) for entry in entries if isinstance(entry, dict)]
            except (ValueError, RecursionError):
                return
            protocol = made.reset()
            offered = [*entries, *(record.to_wire() for record in records)]
            for record in records[:1]:
                request = {"invitation": invitations.invitation_id(secret), "proof": invitations.proof(secret, record)}
                with contextlib.suppress(AgentCommError):
                    body = json.dumps({**request, "card": record.to_wire()}).encode()
                    pairing.admit(made.desk.spool, protocol.keys, _STRANGER.id, body)
            for caller in (_STRANGER.id, made.laptop.id):
                protocol.refresh()
                with contextlib.suppress(Refused):
                    store(protocol, caller, Sync("", 0, [], offered))
            with made.desk.spool.read() as db:
                for record in Roster(db).records.values():
                    assert Record.from_wire(json.loads(dumps(record.to_wire()).encode())) == record
            made.use(protocol)

        known = made.laptop.protocol.roster
        real = [{"kind": record.kind, **json.loads(record.text)} for record in known.records.values()]
        card = {"kind": "card", **json.loads(known.cards[known.me].record.text), "version": 99}
        card |= {"agents": [ENTRY], "feed": [10**14, 1], "omitted": 1, "copied": True}
        newcomer = {**card, "signer": _STRANGER.id, "name": "new"}
        by_laptop = {"signer": known.me, "mesh": known.mesh, "node": _STRANGER.id}
        admission = {"kind": "admission", **by_laptop, "name": "new", "role": "member", "nonce": "n"}
        revocation = {"kind": "revocation", **by_laptop, "keep": [known.mesh]}
        restricted = admission | {"role": "guest", "share": seal_share({made.desk.id: ["bob"]})}
        cards = card, {**card, "epoch": "other"}, {**card, "features": []}
        seeds = [*real, *cards, [restricted, newcomer], newcomer, [admission, newcomer], [admission, revocation]]
        yield [dumps(seed).encode() for seed in (*seeds, signed(card).to_wire())], check
