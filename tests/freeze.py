"""Freezes what this code stores and says, for every later release to be tested against.

python tests/freeze.py home     tests/node/homes/format-N.json, for the spool's current format
python tests/freeze.py backup   tests/node/backups/release-V.json, for the current version
python tests/freeze.py wire     tests/node/transcripts/release-V.json, for the current version

A frozen file is never written again. Its keys belong to throw-away nodes.
"""

import argparse
import base64
import contextlib
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

from agent_comm import __version__
from agent_comm.node.agents import rename, secrets, token_admin
from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import inbox, questions, signal_admin, steps, trust_admin
from agent_comm.node.mesh import pairing, rotation
from agent_comm.node.person import admin as person_admin
from agent_comm.node.person import handoffs as person_handoffs
from agent_comm.node.person import writing
from agent_comm.node.spool import migrations
from agent_comm.node.team import notes
from agent_comm.team import Handoffs, Spaces
from support.frozen import BACKUPS, HOMES, TRANSCRIPTS, back_up, freeze
from support.marked_worker import working
from support.recording import Recording

# Two segments
FILE = bytes(range(256)) * 66


def home(network, keep=freeze):
    """Two nodes in the middle of a job, with a message in each status."""
    laptop, desk = network.mesh("laptop", "desk")
    laptop.register("ana", "plan")
    desk.register("bob", "review")
    network.settle()
    Spaces(laptop.spool, "ana").create("tides", open=True)
    handoff = Handoffs(laptop.spool, "ana").offer("bob", "Review the export", deliverable="A verdict")
    network.settle()
    Spaces(desk.spool, "bob").join("tides@laptop")
    Handoffs(desk.spool, "bob").accept(handoff)
    network.settle()
    Spaces(laptop.spool, "ana").write_note("tides", "plan", "Export first")
    Spaces(desk.spool, "bob").status("reviewing", space="tides")
    network.settle()
    for device, agent in ((laptop, "ana"), (desk, "bob")):
        device.ack(agent, *(message.id for message in device.poll(agent)))

    for id in ("acked", "failed", "leased"):
        laptop.send("ana", "bob", id, id=id)
        network.settle(2)
        desk.poll("bob", lease_seconds=3600)
        if id == "acked":
            desk.ack("bob", id)
        while id == "failed" and desk.status(id) != "failed":
            inbox.nack(desk.spool, "bob", id, "locked")
            desk.poll("bob")
    options = {"subject": "Hello", "priority": "high", "payload_data": {"n": 1}, "status": "building"}
    laptop.send("ana", "bob", "Grüße 🌊", id="queued", idempotency_key="k", **options)
    network.settle()

    # The person has answered one question, and a second is open.
    person_admin.add(desk.spool, "ada")
    laptop.register("dee")
    network.settle()
    for id in ("answered", "open"):
        laptop.send("dee", "human", "Deploy?", id=id, choices=["Yes", "No"])
    network.settle()
    writing.answer(desk.spool, "answered", "no")
    network.settle()

    # One task is with its worker, a second waits, and a third is for later.
    desk.register("maker", "build")
    network.settle()
    for id, delay in (("running", 0), ("waiting", 0), ("later", 3600)):
        laptop.send("dee", "pool:build", id, id=id, delay_seconds=delay)
    network.settle()
    desk.poll("maker", lease_seconds=3600)
    laptop.send("dee", "maker", "Never mind", id="cancelled")
    laptop.cancel("cancelled")
    network.settle()

    # One file has arrived, and a second has got as far as its first segment.
    desk.register("cy")
    laptop.send("ana", "cy@desk", "whole", attachments=[Upload("logs/a.txt", b"whole")])
    # A worker stops after this, so the laptop still has its last step.
    with working(desk.spool):
        _work(laptop, desk)
        network.settle()
    laptop.send("ana", "cy@desk", "halfway", id="halfway", attachments=[Upload("b.bin", FILE)])
    laptop.protocol.refresh()
    network.call(laptop, desk.id, "push")
    network.move_blocks(laptop, desk.id, calls=2)
    laptop.tick()

    # The laptop has heard of none of this.
    laptop.send("ana", "bob", "outbound", id="outbound")
    with mock.patch.object(notes, "WAIT_SECONDS", 0):
        Spaces(desk.spool, "bob").write_note("tides", "plan", "Export, then review", version=1)
    rename.rename(desk.spool, "bob", "Robert")
    rotation.rotate(desk.spool)
    trust_admin.grant(laptop.spool, "bob", "4")
    return {
        "now": network.clock(),
        "handoff": handoff,
        "has_files": True,
        "has_person": True,
        "has_worker": True,
        "has_pool": True,
        "has_notes": True,
        "signal_token": signal_admin.add(laptop.spool, "ci", "ana")["token"],
        "mcp_token": token_admin.create(laptop.spool, "ana", ["comm"])["token"],
        "secret_hex": secrets.generate(laptop.spool, "ana")["secret_hex"],
        "nodes": {device.name: keep(device) for device in (laptop, desk)},
    }


def backup(network):
    """The same two nodes, as the backup file of each."""
    return home(network, back_up)


def wire(network):
    """Three homes before they have met, and then all that they say to each other."""
    hub, laptop, desk = network.add("hub", hub=True), network.add("laptop"), network.add("desk")
    laptop.register("ana", "plan")
    desk.register("bob", "review")
    invitations = {device.name: pairing.invite(hub.spool)["token"] for device in (laptop, desk)}
    start = {"now": network.clock(), "nodes": {device.name: freeze(device) for device in network.devices}}
    scenes = {}

    def scene(name):
        network.settle(3)
        scenes[name], network.calls = [_written(call) for call in network.calls], []

    for device in (laptop, desk):
        network.join(device, hub, token=invitations[device.name])
    scene("join")

    options = {"subject": "Hello", "priority": "high", "payload_data": {"n": 1}}
    laptop.send("ana", "bob@desk", "Grüße 🌊", id="direct", **options)
    laptop.send("ana", "bob@desk", "Too hard", id="refused")
    scene("mail")

    desk.poll("bob")
    desk.ack("bob", "direct")
    while desk.status("refused") != "failed":
        inbox.nack(desk.spool, "bob", "refused", "locked")
        desk.poll("bob")
    scene("receipts")

    handoff = Handoffs(laptop.spool, "ana").offer("bob@desk", "Review the export", deliverable="A verdict")
    Spaces(laptop.spool, "ana").create("tides", open=True)
    scene("team")

    desk.stop()
    network.settle(1)
    laptop.send("ana", "bob@desk", "While you slept", id="held")
    scene("to the hub")

    laptop.stop()
    desk.start()
    scene("from the hub")

    laptop.start()
    laptop.send("ana", "bob@desk", "See the log", id="file", attachments=[Upload("logs/a.txt", FILE)])
    scene("file")

    person_admin.add(desk.spool, "ada")
    network.settle()
    for id in ("answered", "withdrawn"):
        laptop.send("ana", "human", "Deploy?", id=id, choices=["Yes", "No"])
    scene("questions")

    writing.answer(desk.spool, "answered", "no")
    questions.withdraw(laptop.spool, "ana", "withdrawn", "Not needed.")
    person_handoffs.run(desk.spool, "ada", "cancel", handoff)
    scene("answers")

    with working(desk.spool):
        _work(laptop, desk)
        scene("step")

    desk.register("maker", "build")
    network.settle()
    laptop.send("ana", "pool:build@hub", "Build it", id="task")
    laptop.send("ana", "maker@desk", "In an hour", id="later", delay_seconds=3600)
    laptop.send("ana", "maker@desk", "Never mind", id="cancelled")
    scene("task")

    laptop.cancel("cancelled")
    network.settle()
    desk.ack("maker", *(message.id for message in desk.poll("maker")))
    reassigned = Handoffs(laptop.spool, "ana").offer("bob@desk", "Ship it", deliverable="A tag", deadline="2h")
    Handoffs(laptop.spool, "ana").reassign(reassigned, "maker@desk")
    scene("cancel")

    Spaces(laptop.spool, "ana").create("chart", open=True, history=True)
    Spaces(laptop.spool, "ana").write_note("chart", "plan", "Export first")
    laptop.send("ana", "#chart", "Before you came")
    network.settle()
    Spaces(desk.spool, "bob").join("chart")
    network.settle()
    with mock.patch.object(notes, "WAIT_SECONDS", 0):
        Spaces(desk.spool, "bob").write_note("chart", "plan", "Export, then review", version=1)
    scene("notes")
    return {**start, "invitations": invitations, "handoff": handoff, "reassigned": reassigned, "scenes": scenes}


def _work(laptop, desk):
    id = laptop.send("ana", "coder@desk", "Fix the export", id="worked")
    steps.report(desk.spool, "coder", id, id, [AgentRef(laptop.id, "ana")], "working", "Run the tests")


def _written(call):
    def packet(part):
        return {"headers": dict(part.headers), "body_base64": base64.b64encode(part.body).decode()}

    return {
        "now": call.now,
        "caller": call.caller.name,
        "called": call.called.name,
        "request": {"path": call.request.path, **packet(call.request)},
        "response": {"status": call.response.status, **packet(call.response)},
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("home", "backup", "wire"))
    parser.add_argument("--to", type=Path, metavar="FILE", help="write it here instead")
    given = parser.parse_args(arguments)
    make, usual = {
        "home": (home, HOMES / f"format-{migrations.VERSION}.json"),
        "backup": (backup, BACKUPS / f"release-{__version__}.json"),
        "wire": (wire, TRANSCRIPTS / f"release-{__version__}.json"),
    }[given.what]
    path = given.to or usual
    if path.exists():
        sys.exit(f"{path} exists, and a frozen file never changes. A new format or version gets a file of its own.")
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Recording(Path(folder))) as network:
        text = json.dumps(make(network), indent=1, ensure_ascii=False)
    path.parent.mkdir(exist_ok=True)
    with path.open("x", encoding="utf-8", newline="\n") as file:
        print(text, file=file)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
