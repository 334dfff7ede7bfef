"""What comes through NATS: any bytes, a member's signed head of any content, and any body under a valid head."""

import contextlib
import json
from collections import Counter

from agent_comm.crypto.encoding import dumps, frame, unframe
from agent_comm.crypto.records import Record
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.presence import Broker
from agent_comm.node.federation.wire import Sync
from agent_comm.node.nats import record_sync, wire
from agent_comm.node.nats.consumer import Consumer
from agent_comm.node.nats.presence import EVERYONE, PresenceTracker
from agent_comm.node.nats.publisher import Publisher
from agent_comm.node.nats.wire import CARDS, ENVELOPE, JOIN, MEMBERS, RECORDS, StreamEntry, UnsignedMessage
from fuzz.world import world

# Presence draws these anew each time, so an input names them by these words.
WORDS = ("@nonce", "@term")

_SAID = {"nonce": "@nonce", "term": "@term", "number": 1, "came": ["a"], "went": ["b"], "ask": True}


@contextlib.contextmanager
def target(folder):
    with world(folder) as made:
        identity, known = made.laptop.protocol.keys.identity, made.laptop.protocol.roster
        inbox = wire.mailbox(made.desk.id)

        def signed(topic, kind, body):
            return UnsignedMessage(topic, kind, body).sign(identity, known.mesh, [])

        def entries(data):
            yield inbox, data
            with contextlib.suppress(AgentCommError, ValueError):
                head, tail = unframe(data)
                yield inbox, frame(Record.sign(identity, "posting", head).to_wire(), tail)
            for topic, kind in ((MEMBERS, RECORDS), (CARDS, RECORDS), (inbox, ENVELOPE), (inbox, JOIN)):
                yield topic, signed(topic, kind, data)

        def in_stream(protocol, broker, data):
            consumer = Consumer(protocol, Publisher(protocol, broker), Counter())
            for seq, (topic, posted) in enumerate(entries(data), 1):
                entry = StreamEntry(seq, 0, posted)
                if (message := consumer.screen(topic, entry)) and (
                    fetched := consumer.complete(entry, message, [data])
                ):
                    outcome = consumer.store(topic, [fetched])
                    protocol.refresh()
                    consumer.finish(topic, outcome)
            consumer.store_own_card()

        def in_presence(protocol, broker, data, *, calling):
            presence = PresenceTracker(protocol, broker, Counter())
            made.network.clock.advance(10 * calling)
            presence.tick()
            presence.receive(EVERYONE, data)
            for kind in ("hello", "here", "list", "roll"):
                body = data.replace(b"@nonce", presence._nonce.encode()).replace(b"@term", presence._term.id.encode())
                presence.receive(EVERYONE, signed(EVERYONE, kind, body))
                presence.tick()
            presence.leave()
            for draft in presence.outgoing:
                draft.sign(protocol.keys.identity, known.mesh, [])

        def check(data):
            protocol = made.reset()
            protocol.use_broker(broker := Broker())
            in_stream(protocol, broker, data)
            in_presence(protocol, broker, data, calling=False)
            in_presence(protocol, broker, data, calling=True)
            made.use(protocol)

        envelope = next(raw.data for body in made.said for raw in Sync.decode(body).envelopes)
        whole = signed(inbox, ENVELOPE, envelope)
        head = json.loads(unframe(whole)[0]["text"])
        said = [json.dumps(_SAID | more).encode() for more in ({}, {"leaving": True, "last": True})]
        heads = [frame(head, envelope), dumps(head | {"parts": [1]}).encode()]
        yield (
            [whole, envelope, *heads, *said, *(d.body for d in record_sync.messages(known, known.records.values()))],
            check,
        )
