"""What a release said is still understood. Each file in transcripts/ is three homes, and then their signed calls.

The nodes here say nothing to each other: each only hears the transcript, at the transcript's own time.
"""

import base64
import json
from pathlib import Path

import pytest

import freeze
from agent_comm import __version__
from agent_comm.crypto import signatures
from agent_comm.node.agents import registry
from agent_comm.node.federation.auth import UNKNOWN_CHALLENGE, Request, RequestSigner, RequestVerifier, Response
from agent_comm.node.federation.protocol import SyncProtocol
from agent_comm.node.federation.wire import JOIN_PATH, Acks, Sync
from agent_comm.node.mail import status
from agent_comm.node.mail.queries import Among
from agent_comm.node.mesh import pairing
from agent_comm.node.transfers import answering
from agent_comm.node.transfers.table import TransferTable
from agent_comm.node.transfers.wire import BLOCKS_PATH
from agent_comm.team import Handoffs, Spaces
from support import refused
from support.frozen import TRANSCRIPTS, thaw
from support.network import at_once, finish, store
from support.persons import Person, question_on


class Replay:
    def __init__(self, network, path):
        self.network = network
        self.frozen = json.loads(path.read_text(encoding="utf-8"))
        network.clock.now = self.frozen["now"]
        self.devices = {name: thaw(network, name, node) for name, node in self.frozen["nodes"].items()}

    def play(self, scene):
        for call in self.frozen["scenes"][scene]:
            self.network.clock.now = call["now"]
            asked, answered = call["request"], call["response"]
            request = Request(asked["path"], asked["headers"], base64.b64decode(asked["body_base64"]))
            response = Response(answered["status"], answered["headers"], base64.b64decode(answered["body_base64"]))
            self._play(self.devices[call["caller"]], self.devices[call["called"]], request, response)

    def _play(self, caller, called, request, response):
        here, there = SyncProtocol(caller.spool), SyncProtocol(called.spool)
        signed = signatures.verify_request("POST", request.path, request.headers)
        assert signed.signer == caller.id
        # The challenge is checked last, and is all that is wrong with an old request.
        with refused(UNKNOWN_CHALLENGE):
            RequestVerifier(lambda: there.keys.identity).check(signed, request.body)
        answer = RequestSigner(here.keys.identity, called.id).answer(request, response)
        if answer is None:
            return
        if request.path == JOIN_PATH:
            pairing.admit(called.spool, there.keys, caller.id, request.body)
            # The answer to a joiner's follow-up is empty.
            if json.loads(answer):
                application = pairing.apply(caller.spool, self.frozen["invitations"][caller.name])
                pairing.complete(caller.spool, application, answer, "http://memory.invalid")
            return
        if request.path == BLOCKS_PATH:
            table = TransferTable(there, at_once)
            assert finish(answering.answer(table, caller.id, request.body)) == answer
            if whole := table.take_whole(1):
                finish(table.deliver(whole))
            return
        said, heard = Sync.decode(request.body), Sync.decode(answer)
        assert store(there, caller.id, said) == Acks(heard.confirmed, heard.refused)
        assert not store(here, called.id, heard).refused


def test_the_current_version_has_a_transcript():
    assert (TRANSCRIPTS / f"release-{__version__}.json").exists(), "Make it: python tests/freeze.py wire"


def test_a_transcript_made_now_is_understood(network, tmp_path):
    freeze.main(["wire", "--to", str(tmp_path / "frozen.json")])
    test_a_frozen_transcript_is_understood(network, tmp_path / "frozen.json")


@pytest.mark.parametrize("path", sorted(TRANSCRIPTS.glob("*.json")), ids=lambda path: path.stem)
def test_a_frozen_transcript_is_understood(network, path):
    replay = Replay(network, path)
    hub, laptop, desk = replay.devices.values()

    replay.play("join")
    assert [sorted(device.peers()) for device in (hub, laptop)] == [["desk", "laptop"], ["desk", "hub"]]
    assert desk.peers()["hub"]["hub"]
    assert [agent["address"] for agent in registry.list_agents(laptop.spool, "review")["agents"]] == ["bob@desk"]

    for id in ("direct", "refused"):
        laptop.send("ana", "bob@desk", "The receipts in the transcript speak of this.", id=id)
    replay.play("mail")
    first, second = desk.poll("bob")
    assert (first.id, first.from_agent, first.subject, first.body) == ("direct", "ana@laptop", "Hello", "Grüße 🌊")
    assert (first.priority, first.payload_data, second.body) == ("high", {"n": 1}, "Too hard")
    assert [laptop.status(id) for id in ("direct", "refused")] == ["queued", "queued"]

    replay.play("receipts")
    assert [laptop.status(id) for id in ("direct", "refused")] == ["acked", "failed"]
    assert status.message_status(laptop.spool, "refused")["deliveries"][0]["last_error"] == "locked"

    replay.play("team")
    assert Handoffs(desk.spool, "bob").show(replay.frozen["handoff"])["state"] == "offered"
    assert "Review the export" in desk.poll("bob")[0].body
    assert len(Spaces(desk.spool, "bob").list()) == 1

    replay.play("to the hub")
    assert hub.value("SELECT count(*) FROM held WHERE destination = ?", desk.id) == 1
    assert desk.poll("bob") == []

    replay.play("from the hub")
    assert [(message.id, message.body) for message in desk.poll("bob")] == [("held", "While you slept")]

    if "file" in replay.frozen["scenes"]:
        replay.play("file")
        (attachment,) = desk.poll("bob")[0].attachments
        assert (attachment.name, Path(attachment.path).read_bytes()) == ("logs/a.txt", freeze.FILE)

    if "questions" in replay.frozen["scenes"]:
        ada = Person(desk)
        for id in ("answered", "withdrawn"):
            laptop.send("ana", "ada@desk", "The transcript's answer is to this.", id=id, choices=["Yes", "No"])
        replay.play("questions")
        assert [thread["question"]["choices"] for thread in ada.threads()] == [["Yes", "No"]] * 2
        replay.play("answers")
        assert [(m.body, m.from_person) for m in laptop.poll("ana") if m.reply_to == "answered"] == [("No", True)]
        assert question_on(desk, "withdrawn")["reason"] == "Not needed."
        assert Handoffs(desk.spool, "bob").show(replay.frozen["handoff"])["events"][-1]["person"] == "ada@desk"

    if "step" in replay.frozen["scenes"]:
        laptop.send("ana", "coder@desk", "The transcript's step is on this.", id="worked")
        replay.play("step")
        assert [laptop.delivery("worked")[key] for key in ("activity", "step")] == ["working", "Run the tests"]

    if "task" in replay.frozen["scenes"]:
        for id, to in (("task", "pool:build@hub"), ("cancelled", "maker@desk")):
            laptop.send("ana", to, "The receipts in the transcript speak of this.", id=id)
        desk.register("maker", "build")
        replay.play("task")
        assert (laptop.delivery("task")["holder"], "due_at" in desk.delivery("later")) == ("maker@desk", True)
        (task,) = desk.poll("maker", limit=1, among=Among(["task"], inside=True))
        assert (task.body, task.from_agent, task.to_agent) == ("Build it", "ana@laptop", "pool:build@hub")
        replay.play("cancel")
        assert (laptop.status("task"), laptop.status("cancelled"), desk.status("cancelled")) == (
            "acked",
            *["cancelled"] * 2,
        )
        shown = Handoffs(desk.spool, "maker").show(replay.frozen["reassigned"])
        assert (shown["state"], shown["offered_to"], bool(shown["deadline"])) == ("offered", ["maker"], True)

    if "notes" in replay.frozen["scenes"]:
        replay.play("notes")
        spaces = Spaces(desk.spool, "bob")
        assert [spaces.read_note("chart", "plan")[key] for key in ("version", "text")] == [2, "Export, then review"]
        assert [(post["from"], post["body"]) for post in spaces.history("chart")["posts"]] == [
            ("ana@laptop", "Before you came")
        ]

    # A release that reads no feeds finds this code's agents on its card.
    laptop.start()
    known = laptop.protocol.roster
    listed = [agent["name"] for agent in known.cards[laptop.id].record.content.get("agents", [])]
    assert listed == ([] if known.cards[desk.id].has_feeds else ["ana"])
