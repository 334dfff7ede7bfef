"""A peer's `blocks` requests and responses, its reports and its blocks in NATS, at an origin, hub and destination."""

import contextlib
import json
import shutil
from unittest import mock

from agent_comm.node.attachments.finding import Upload
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation.wire import RawEnvelope, Sync
from agent_comm.node.nats import blocks
from agent_comm.node.transfers import answering, progress
from agent_comm.node.transfers.link import Link
from agent_comm.node.transfers.table import TransferTable
from agent_comm.node.transfers.wire import Head
from fuzz.transfers import ID, item_for, sealed
from fuzz.world import world
from support.network import at_once, finish, store

_PLAIN = b'{"body":2}\nhi'


@contextlib.contextmanager
def target(folder):
    with world(folder) as made:
        desk, laptop, pi = made.desk, made.laptop.id, made.pi.id

        def table_with_transfers():
            """The desk awaits one from the laptop, and has one for it."""
            protocol = made.reset()
            for name in ("files", "transfers"):
                shutil.rmtree(desk.home.path / name, ignore_errors=True)
            envelope = made.seal(made.laptop, protocol, [item_for(_PLAIN, len(_PLAIN))])
            store(protocol, laptop, Sync("", 0, [], envelopes=[RawEnvelope(envelope.to_bytes())]))
            with mock.patch("os.urandom", bytes):
                desk.send("bob", "ana", attachments=[Upload("a", bytes(40_000))])
            protocol.refresh()
            table = TransferTable(protocol, at_once)
            table.refresh()
            return table

        def check(data):
            table = table_with_transfers()

            async def answer_with_input(*_):
                return data

            link = Link(table, laptop)
            for _ in range(4):
                if call := link.next_call():
                    finish(link.run(call, answer_with_input))
            for _ in range(2):
                with contextlib.suppress(AgentCommError):
                    Head.decode(finish(answering.answer(table, laptop, data)))
            with contextlib.suppress(AgentCommError):
                finish(blocks.store_block(table, laptop, data, 0, answer_with_input))
            with contextlib.suppress(AgentCommError, ValueError, RecursionError), desk.spool.write() as tx:
                progress.HANDLERS[progress.REPORT].apply(tx, laptop, "report", json.loads(data))
            while whole := table.take_whole(1):
                finish(table.deliver(whole))
            finish(table.save())
            table.refresh()
            assert {message.body for message in made.use(table.protocol) if message.id == "long"} <= {"hi"}

        own = "0" * 32
        seeds = [
            Head(laptop, ID, desk.id, len(_PLAIN)).encode(sealed(_PLAIN)),
            Head(laptop, ID, desk.id, have=[(0, 1)]).encode(sealed(_PLAIN)),
            Head(laptop, ID, pi, len(_PLAIN), priority=3).encode(sealed(_PLAIN)),
            Head(laptop, ID, pi, release=True).encode(),
            Head(desk.id, own, laptop, first=1, take=2, have=[(0, 1)], damaged=[(1, 2)]).encode(),
            Head(desk.id, own, laptop, take=0, error="disk_full", message="Full.").encode(),
            json.dumps({"id": own, "have": [[0, 1]], "missing": [[1, 3]], "error": "Full."}).encode(),
        ]
        yield seeds, check
