"""What `doctor` and the gauges say of files and transfers."""

import shutil
from pathlib import Path

import pytest

from agent_comm.doctor import files
from agent_comm.doctor.network import peers
from agent_comm.node.agents import peer_list
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import attachments, retention
from agent_comm.node.monitor import gauges
from agent_comm.node.settings import DAY, MIB

pytestmark = pytest.mark.usefixtures("managers")


def about_files(node):
    return [finding for finding in node.cli("doctor", "--json").json["findings"] if finding["check"] == "files"]


def test_the_room_of_files_and_of_what_has_arrived_of_transfers_is_told(node):
    node.client("ana").send("ana", "two", attachments=[Upload("a", bytes(MIB)), Upload("b", bytes(MIB // 2))])
    (node.home / "transfers").mkdir()
    (node.home / "transfers/part").write_bytes(b"x" * 2 * MIB)
    (finding,) = about_files(node)
    assert finding["message"] == "Mail has 2 files (1.5 MiB), and transfers under way take 2.0 MiB."


def test_messages_whose_folder_or_file_is_gone_are_named_until_they_are_cleaned(node):
    ids = [node.client("ana").send("ana", "a file", attachments=[Upload("a", b"x")]) for _ in range(3)]
    paths = [Path(attachments.of_message(node.spool, id)[0].path) for id in ids]
    shutil.rmtree(paths[0].parent)
    paths[1].unlink()
    _, finding = about_files(node)
    assert (finding["code"], [id in finding["message"] for id in ids]) == ("files_missing", [True, True, False])
    later = node.spool.clock() + 2 * DAY
    node.spool.clock = lambda: later
    retention.cleanup(node.spool)
    assert [finding["code"] for finding in about_files(node)] == ["ok"]


def test_transfers_that_are_held_up_are_counted_with_a_reason_while_their_mail_is_open(network):
    laptop, desk, pi = network.mesh("laptop", "desk", "pi")
    ids = [laptop.send("ana", "bob@desk", "x" * 100_000) for _ in range(3)]
    with laptop.spool.write() as tx:
        stuck = "INSERT INTO transfer_progress SELECT seq, ?, ?, x'', 'It is full.' FROM messages WHERE id != ?"
        for holder in (desk.id, pi.id):
            tx.execute(stuck, desk.id, holder, ids[0])
        for id, destination, error in (("a", "", "No room."), ("b", "", None), ("c", pi.id, "No room.")):
            tx.execute(
                "INSERT INTO incoming VALUES (NULL, ?, ?, ?, 1, 1, NULL, 9e9, ?)", desk.id, id, destination, error
            )
    found = list(files.transfers(laptop.spool))
    assert [(finding.code, finding.message) for finding in found] == [
        ("transfer_held_up", "2 transfers to desk are held up. It is full."),
        ("transfer_not_stored", "1 transfer from desk is held up. No room."),
        ("transfer_not_stored", "1 transfer from desk for pi is held up. No room."),
    ]
    assert found[0].remedy.endswith(f"status {ids[1]}")
    counted = gauges.read(laptop.spool)
    assert counted.transfers == {"out": 3, "in": 2, "hub": 1}
    assert counted.transfers_held_up == {"out": 2, "in": 1, "hub": 1}
    with laptop.spool.write() as tx:
        tx.execute("DELETE FROM outbox")
    assert "transfer_held_up" not in {finding.code for finding in files.transfers(laptop.spool)}


@pytest.mark.parametrize("online", [True, False])
def test_a_proxys_limit_is_not_blamed_on_a_firewall(spool, monkeypatch, online):
    peer = {"id": "1", "name": "desk", "hub": False, "via": None, "online": online}
    peer["last_error"] = "A proxy refused a request of 1,200,000 bytes as too large (HTTP 413)."
    monkeypatch.setattr(peer_list, "list_peers", lambda spool: {"peers": [peer]})
    (finding,) = peers(spool)
    assert "HTTP 413" in finding.message
    assert "proxy in front of desk" in finding.remedy and "firewall" not in finding.remedy
