"""What surrounds the items: a member's sync body, an envelope's bytes, and any plaintext that is validly sealed."""

import contextlib
from unittest import mock

from agent_comm.crypto import keys
from agent_comm.crypto.encoding import dumps
from agent_comm.crypto.envelopes import Envelope
from agent_comm.crypto.errors import Refused
from agent_comm.node.federation.wire import Carried, Sync
from fuzz.world import world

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
            exchange = made.reset()
            verdicts = exchange.take_in(peer, sync)
            assert len(verdicts.confirmed) + len(verdicts.refused) == len(sync.carried)
            exchange.refresh()
            exchange.got_request(peer, sync)
            Sync.decode(exchange.response(peer, sync, verdicts).encode())
            exchange.got_response(peer, exchange.giving(peer), sync)
            made.use(exchange)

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

        syncs = [sync for sync in map(Sync.decode, made.said) if sync.carried or sync.records]
        envelopes = [carried.envelope for sync in syncs for carried in sync.carried]
        twice = Sync("e", 1 << 23, [], carried=[Carried(envelopes[0], 2.5)] * 2)
        plain = [dumps(value).encode() for value in (_EVERY_FIELD, {"from": peer, "items": [{}]})]
        yield [*(sync.encode() for sync in (*syncs[:2], *syncs[-4:], twice)), *envelopes[:2], *plain], check
