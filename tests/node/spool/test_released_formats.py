"""What a release stored opens whole: two throw-away nodes, frozen in the middle of a job, as homes or as backups."""

import json
from pathlib import Path

import pytest

import freeze
from agent_comm import __version__
from agent_comm.node.agents import activity, secrets, tokens
from agent_comm.node.mail import signals, trust_report
from agent_comm.node.person import inbox, writing
from agent_comm.node.spool import migrations
from agent_comm.team import Handoffs, Spaces
from support import refused
from support.frozen import BACKUPS, HOMES, restored, thaw

pytestmark = pytest.mark.platform


def test_the_current_format_has_a_frozen_home():
    assert (HOMES / f"format-{migrations.VERSION}.json").exists(), "Make it: python tests/freeze.py home"


def test_the_current_version_has_a_frozen_backup():
    assert (BACKUPS / f"release-{__version__}.json").exists(), "Make it: python tests/freeze.py backup"


@pytest.mark.parametrize("what", ["home", "backup"])
def test_what_is_frozen_now_carries_on_and_is_never_overwritten(network, tmp_path, what):
    path = tmp_path / "frozen.json"
    freeze.main([what, "--to", str(path)])
    first = path.read_bytes()
    with pytest.raises(SystemExit, match="never changes"):
        freeze.main([what, "--to", str(path)])
    assert path.read_bytes() == first
    test_a_frozen_pair_of_nodes_carries_on(network, path)


@pytest.mark.parametrize("path", sorted([*HOMES.glob("*.json"), *BACKUPS.glob("*.json")]), ids=lambda path: path.stem)
def test_a_frozen_pair_of_nodes_carries_on(network, path):
    frozen = json.loads(path.read_text(encoding="utf-8"))
    network.clock.now = frozen["now"]
    is_backup = "backup_base64" in frozen["nodes"]["desk"]
    laptop, desk = ((restored if is_backup else thaw)(network, name, node) for name, node in frozen["nodes"].items())
    laptop.start()
    desk.start()
    ids = ["acked", "failed", "leased", "queued", "outbound"]
    assert [laptop.status(id) for id in ids] == ["acked", "failed", "queued", "queued", "outbound"]
    options = {"subject": "Hello", "priority": "high", "payload_data": {"n": 1}, "status": "building"}
    assert laptop.send("ana", "bob", "Grüße 🌊", idempotency_key="k", **options) == "queued"

    if frozen.get("has_files"):
        assert laptop.delivery("halfway")["transfer"]["done"] == 16 * 1024
    if frozen.get("has_worker"):
        assert (laptop.delivery("worked")["step"], "step" in desk.delivery("worked")) == ("Run the tests", False)
        with desk.spool.read() as db:
            assert activity.workers(db) == ["coder"]

    network.settle()
    if frozen.get("has_files"):
        arrived = [(each.name, Path(each.path).read_bytes()) for m in desk.poll("cy") for each in m.attachments]
        assert arrived == [("logs/a.txt", b"whole"), ("b.bin", freeze.FILE)]
    if frozen.get("has_person"):
        assert [thread["unread"] for thread in inbox.threads(desk.spool)["threads"]] == [1, 0]
        with refused("already_answered"):
            writing.answer(desk.spool, "answered", "yes")
        writing.answer(desk.spool, "open", "1")
        network.settle()
        assert [(m.body, m.from_person) for m in laptop.poll("dee")] == [("No", True), ("Yes", True)]
    if frozen.get("has_pool"):
        if is_backup:
            # A restore gives back the leases, so the pool waits until its worker shows itself again.
            desk.poll("maker")
            network.settle()
            assert [task.id for task in desk.poll("maker")] == ["running"]
            network.settle()
        assert (laptop.delivery("running")["holder"], laptop.status("cancelled")) == ("maker@desk", "cancelled")
        desk.ack("maker", "running")
        network.settle(2)
        assert [task.id for task in desk.poll("maker")] == ["waiting"]
        assert "due_at" in laptop.delivery("later")
    if frozen.get("has_notes"):
        note = Spaces(laptop.spool, "ana").read_note("tides", "plan")
        assert (note["version"], note["text"], note["by"]) == (2, "Export, then review", "Robert@desk")
        assert Spaces(desk.spool, "bob").status(space="tides")["state"] == "reviewing"
    first, *given_back, second = desk.poll("robert")
    assert [message.id for message in given_back] == ["leased"] * is_backup
    assert (first.frame, second.body) == (
        "⏦⏦⏦ from ana@laptop ▶ to Robert · high ⟡ building · Hello\nGrüße 🌊",
        "outbound",
    )
    desk.ack("bob", *ids)
    Handoffs(desk.spool, "bob").submit(frozen["handoff"])
    network.settle()
    assert {laptop.status(id) for id in ids} == {"acked"}
    assert Handoffs(laptop.spool, "ana").approve(frozen["handoff"])["state"] == "closed"
    assert [m["address"] for m in Spaces(laptop.spool, "ana").members("tides")] == ["ana@laptop", "Robert@desk"]
    assert trust_report.show(laptop.spool, "robert")["tier"] == 4
    assert signals.send(laptop.spool, frozen["signal_token"], {"body": "ping"}).to == "ana"
    assert tokens.admit(laptop.spool, frozen["mcp_token"]).agent == "ana"
    with laptop.spool.read() as db:
        assert [secret.key.hex() for secret in secrets.valid(db, "ana")] == [frozen["secret_hex"]]
