"""What surrounds the items: a member's sync body, an envelope's bytes, and any plaintext that is validly sealed."""

import contextlib
from unittest import mock

from agent_comm.crypto import keys
from agent_comm.crypto.encoding import dumps
from agent_comm.crypto.envelopes import Envelope
from agent_comm.crypto.errors import Refused
from agent_comm.node.federation.wire import RawEnvelope, Sync
from fuzz.world import world
from support.network import store

_EVERY_FIELD = {
    "epoch": "e",
    "limit": 1 << 23,
    "have": ["0" * 16],
    "confirmed": ["a"],
    "base": "",
    "lack": ["0" * 16],
    "take": True,
    "wait": 2.5,
    "refused": [{"id": "b", "error": "over_quota", "message": "No.", "retry": True}],
    "online": [],
    "records": [{}],
    "batch": 2,
    "follows": 1,
    "reset": True,
}


@contextlib.contextmanager
def target(folder):
    with world(folder) as made:
        peer, steady = made.laptop.id, made.reset()

        def as_body(data):
            try:
                sync = Sync.decode(data)
            except Refused:
                return
            protocol = made.reset()
            acks = store(protocol, peer, sync)
            assert len(acks.confirmed) + len(acks.refused) == len(sync.envelopes)
            protocol.refresh()
            protocol.receive_request(peer, sync)
            Sync.decode(protocol.next_response(peer, acks, to_pull=sync.pull))
            protocol.receive_response(peer, protocol.next_request(peer, "push") or Sync("", 0, []), data)
            made.use(protocol)

        def as_envelope(data):
            with contextlib.suppress(Refused):
                envelope = Envelope.from_bytes(data)
                assert Envelope.from_bytes(envelope.to_bytes()) == envelope
                envelope.open(steady.keys.current)

        def as_plaintext(data):
            sealed = keys.seal(steady.keys.current.public, data)
            with mock.patch.object(keys, "seal", lambda *_: sealed):
                envelope = made.seal(made.laptop, steady, [])
            with contextlib.suppress(Refused):
                assert isinstance(Envelope.from_bytes(envelope.to_bytes()).open(steady.keys.current), list)

        def check(data):
            as_body(data)
            as_envelope(data)
            as_plaintext(data)

        syncs = [sync for sync in map(Sync.decode, made.said) if sync.envelopes or sync.records]
        envelopes = [raw.data for sync in syncs for raw in sync.envelopes]
        twice = Sync("e", 1 << 23, [], envelopes=[RawEnvelope(envelopes[0], 2.5)] * 2)
        plain = [dumps(value).encode() for value in (_EVERY_FIELD, {"from": peer, "items": [{}]})]
        yield [*(sync.encode() for sync in (*syncs[:2], *syncs[-4:], twice)), *envelopes[:2], *plain], check
