"""A node in the middle of everything that a node does, which is put back as it was before each input."""

import contextlib
import logging
import random
import sqlite3
from unittest import mock

from agent_comm.crypto.encoding import dumps
from agent_comm.node.agent_state import readers, remote, share_admin
from agent_comm.node.agent_state.queries import TICKS, Query
from agent_comm.node.agents import peer_list, registry
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import housekeeping
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.mail import inbox, status
from agent_comm.node.mail.routing import Destination
from agent_comm.node.mesh import admin, pairing, peer_queries, rotation
from agent_comm.node.team import notes
from agent_comm.team import Handoffs, Spaces
from support.forge import Forge
from support.network import seal
from support.recording import Recording


class _Failures(logging.Handler):
    """The relay logs some failures and goes on. To a fuzzer they are findings."""

    def emit(self, record):
        if record.exc_info:
            raise AssertionError(record.getMessage()) from record.exc_info[1]


class World:
    """`desk`, a hub, is under test. `said` are the sync bodies that `laptop` would have sent it next."""

    def __init__(self, network):
        self.network = network
        self.desk = network.add("desk", hub=True)
        self.laptop, self.pi = network.add("laptop", self.desk), network.add("pi", self.desk)
        self.guest = network.add("rented", self.desk, guest=True)
        self._prepare()
        self._before, self._now = sqlite3.connect(":memory:"), network.clock()
        self._live = sqlite3.connect(self.desk.home.spool)
        self._live.execute("PRAGMA synchronous = OFF")
        self._live.backup(self._before)
        network.calls.clear()
        self._go_on()
        self.said = network.heard(self.laptop, self.desk)

    def close(self):
        self._live.close()
        self._before.close()

    def _prepare(self):
        network, desk, laptop = self.network, self.desk, self.laptop
        for device, agent in ((desk, "bob"), (laptop, "ana"), (self.pi, "cy"), (self.guest, "gus")):
            device.register(agent, "review")
            share_admin.share(device.spool, agent, str(Forge(network.folder / "forge").path))
        network.settle(2)
        Spaces(desk.spool, "bob").create("here", open=True)
        Spaces(laptop.spool, "ana").create("there", open=True, history=True)
        self._ours = Handoffs(desk.spool, "bob").offer("ana", "Ours", deliverable="A verdict")
        self._theirs = Handoffs(laptop.spool, "ana").offer("bob", "Theirs", deliverable="A verdict")
        self.invitation = pairing.invite(desk.spool)["token"]
        network.settle(2)
        Spaces(desk.spool, "bob").join("there@laptop")
        network.settle(2)
        Handoffs(desk.spool, "bob").accept(self._theirs)
        for id in ("one", "two"):
            desk.send("bob", "ana", id=id)
        self._ask = remote.post(desk.spool, Destination(laptop.id, "ana"), "bob", Query.of(TICKS, 1), 60)

    def _go_on(self):
        network, laptop = self.network, self.laptop
        spaces, handoffs = Spaces(laptop.spool, "ana"), Handoffs(laptop.spool, "ana")

        def answer():
            (pending,) = peer_queries.waiting(laptop.spool, remote.CHANNEL)
            incoming = remote.IncomingQuery.stored(pending)
            with laptop.spool.read() as db:
                folder = incoming.folder(db)
            result = readers.read(laptop.spool, folder, incoming.query)
            peer_queries.answer(laptop.spool, remote.CHANNEL, pending, result)

        for step in (
            lambda: laptop.send("ana", "bob", "Grüße", id="m", subject="s", payload_data={"n": [1]}, status="building"),
            lambda: laptop.send("ana", "bob", attachments=[Upload("a.txt", b"a")]),
            answer,
            lambda: (laptop.poll("ana"), laptop.ack("ana", "one"), inbox.nack(laptop.spool, "ana", "two", "No")),
            lambda: laptop.send("ana", "bob", reply_to="one", priority="urgent", metadata={"extra": {"a": 1}}),
            lambda: (laptop.send("ana", "*"), laptop.send("ana", "#there")),
            lambda: spaces.join("here@desk", seat="lead"),
            lambda: (spaces.invite("there", "cy"), spaces.seat("there", "lead"), spaces.status("building", "A task")),
            lambda: (spaces.write_note("there", "plan", "A text"), spaces.write_note("here", "plan", "A text")),
            lambda: (Spaces(self.desk.spool, "bob").leave("there"), Spaces(self.desk.spool, "bob").join("there")),
            lambda: (laptop.send("ana", "#here"), spaces.release("here", "lead"), spaces.leave("here")),
            lambda: handoffs.accept(self._ours, "Mine"),
            lambda: (handoffs.update(self._ours, dead_ends=["x"]), handoffs.submit(self._ours, proof="See")),
            lambda: (handoffs.cancel(self._theirs), handoffs.offer("bob", "New", deliverable="d", next_action="n")),
            lambda: remote.post(laptop.spool, Destination(self.desk.id, "bob"), "ana", Query.of(TICKS, 2), 60),
            lambda: rotation.rotate(laptop.spool),
            lambda: (self.pi.stop(), network.settle(1), laptop.send("ana", "cy")),
            lambda: admin.revoke(laptop.spool, "pi"),
        ):
            network.settle(2)
            step()
        network.settle(2)

    def reset(self):
        """The desk's side of the protocol, freshly started."""
        self._before.backup(self._live)
        self.network.clock.now = self._now
        return SyncProtocol(self.desk.spool, self.network.clock)

    def seal(self, speaker, protocol, items):
        keys = speaker.protocol.keys
        return seal(keys.identity, protocol.roster.mesh, protocol.roster.me, protocol.keys.current.public, items)

    def use(self, protocol):
        """Whatever was stored can be read by agents, and does not stop the relay."""
        spool = self.desk.spool
        spaces, handoffs = Spaces(spool, "bob"), Handoffs(spool, "bob")
        mail = self.desk.poll("bob")
        shown = [[message.frame, message.to_dict()] for message in mail]
        shown += [registry.list_agents(spool), peer_list.list_peers(spool), status.message_status(spool, "two")]
        shown += [spaces.list(), *(handoffs.show(handoff["handoff_id"]) for handoff in handoffs.list())]
        for read in (spaces.members, spaces.history, spaces.notes):
            for space in ("here", "there"):
                with contextlib.suppress(AgentCommError):
                    shown.append(read(space))
        with contextlib.suppress(AgentCommError):
            shown.append(peer_queries.outcome(spool, self._ask))
        dumps(shown).encode()
        peer_queries.waiting(spool, remote.CHANNEL)
        self.desk.ack("bob", *(message.id for message in mail))
        protocol.refresh()
        self.network.clock.advance(1)
        protocol.refresh()
        for peer, state in protocol._peers.items():
            state.have = frozenset(protocol.roster.records)
            if request := protocol.next_request(peer, "push"):
                request.encode()
        housekeeping.Housekeeper(protocol).run(protocol.presence())
        return mail


@contextlib.contextmanager
def world(folder):
    """Its keys and ids are the same every time, so that a corpus and a finding can be used again."""
    logger, failures = logging.getLogger("agent_comm"), _Failures()
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(Recording(folder)))
        with mock.patch("os.urandom", random.Random(0).randbytes), mock.patch.object(notes, "WAIT_SECONDS", 0):
            made = stack.enter_context(contextlib.closing(World(network)))
        logger.addHandler(failures)
        stack.callback(logger.removeHandler, failures)
        yield made
