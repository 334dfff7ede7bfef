"""What comes through NATS: any bytes, a member's signed head of any content, and any body under a valid head."""

import contextlib
import json
from collections import Counter

from agent_comm.crypto.encoding import dumps, frame, unframe
from agent_comm.crypto.records import Record
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.protocol import Broker
from agent_comm.node.federation.wire import Sync
from agent_comm.node.nats import record_sync, wire
from agent_comm.node.nats.consumer import Reader
from agent_comm.node.nats.presence import EVERYONE, RollCall
from agent_comm.node.nats.publisher import Custody
from agent_comm.node.nats.wire import CARDS, ENVELOPE, JOIN, MEMBERS, RECORDS, Draft, Entry
from fuzz.world import world

# The roll call draws these anew each time, so an input names them by these words.
WORDS = ("@nonce", "@term")

_SAID = {"nonce": "@nonce", "term": "@term", "number": 1, "came": ["a"], "went": ["b"], "ask": True}


@contextlib.contextmanager
def target(folder):
    with world(folder) as made:
        identity, known = made.laptop.exchange.keys.identity, made.laptop.exchange.roster
        inbox = wire.mailbox(made.desk.id)

        def signed(topic, kind, body):
            return Draft(topic, kind, body).sign(identity, known.mesh, [])

        def entries(data):
            yield inbox, data
            with contextlib.suppress(AgentCommError, ValueError):
                head, tail = unframe(data)
                yield inbox, frame(Record.sign(identity, "posting", head).to_wire(), tail)
            for topic, kind in ((MEMBERS, RECORDS), (CARDS, RECORDS), (inbox, ENVELOPE), (inbox, JOIN)):
                yield topic, signed(topic, kind, data)

        def in_stream(exchange, data):
            reader = Reader(Custody(exchange, exchange.broker), Counter())
            for seq, (topic, posted) in enumerate(entries(data), 1):
                entry = Entry(seq, 0, posted)
                if (posting := reader.screen(topic, entry)) and (arrival := reader.complete(entry, posting, [data])):
                    outcome = reader.store(topic, [arrival])
                    exchange.refresh()
                    reader.settle(topic, outcome)
            reader.store_own_card()

        def in_roll_call(exchange, data, *, calling):
            roll = RollCall(exchange, exchange.broker, Counter())
            made.network.clock.advance(10 * calling)
            roll.tick()
            roll.hear(EVERYONE, data)
            for kind in ("hello", "here", "list", "roll"):
                body = data.replace(b"@nonce", roll._nonce.encode()).replace(b"@term", roll._term.id.encode())
                roll.hear(EVERYONE, signed(EVERYONE, kind, body))
                roll.tick()
            roll.leave()
            for draft in roll.outgoing:
                draft.sign(exchange.keys.identity, known.mesh, [])

        def check(data):
            exchange = made.reset()
            exchange.broker = Broker()
            in_stream(exchange, data)
            in_roll_call(exchange, data, calling=False)
            in_roll_call(exchange, data, calling=True)
            made.use(exchange)

        envelope = next(carried.envelope for body in made.said for carried in Sync.decode(body).carried)
        whole = signed(inbox, ENVELOPE, envelope)
        head = wire.Posting.read(whole, known.mesh, inbox).head.fields.raw
        said = [json.dumps(_SAID | more).encode() for more in ({}, {"leaving": True, "last": True})]
        heads = [frame(head, envelope), dumps(head | {"parts": [1]}).encode()]
        yield (
            [whole, envelope, *heads, *said, *(d.body for d in record_sync.drafts(known, known.records.values()))],
            check,
        )
