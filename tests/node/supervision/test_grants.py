"""Who may read whom, over the real protocol in memory."""

import re
from pathlib import Path

import pytest

from agent_comm.crypto.keys import EncryptionKey
from agent_comm.node import release
from agent_comm.node.mesh import admin as mesh_admin
from agent_comm.node.mesh import cards, peer_queries, recovery
from agent_comm.node.supervision import admin, grants, wire
from agent_comm.node.supervision.channel import CHANNEL
from agent_comm.node.supervision.wire import Request
from support import refused
from support.supervision import allow, ask, post, read, serve, waiting

LIST = Request("conversations"), wire.Conversations


def listed(device):
    return [[each["name"] for each in nodes] for nodes in grants.listing(device.spool).values()]


def ask_unchecked(reader, owner):
    """As a node would that skips its own checks."""
    with reader.spool.write() as tx:
        data = wire.to_json(Request("conversations", key=EncryptionKey().public))
        id = peer_queries.post(tx, CHANNEL, owner.id, data, 30)
    reader.network.settle(2)
    serve(owner)
    reader.network.settle(2)
    return peer_queries.outcome(reader.spool, id)


def test_nobody_may_read_until_allowed_and_a_grant_goes_one_way(network):
    desk, laptop = network.mesh("desk", "laptop")
    with refused("not_supervised", "run on desk: agent-comm supervise allow laptop"):
        ask(laptop, desk, *LIST)
    assert [admin.allow(desk.spool, name)["changed"] for name in (" Laptop ", "@laptop", laptop.id)] == [
        True,
        False,
        False,
    ]
    network.settle(2)
    assert (listed(desk), listed(laptop)) == ([["laptop"], []], [[], ["desk"]])
    assert ask(laptop, desk, *LIST).conversations == []
    with refused("not_supervised"):
        ask(desk, laptop, *LIST)


def test_a_mistyped_node_is_named_and_changes_nothing(devices):
    desk, _ = devices
    for given, code, word in (("lapto", "unknown_node", "laptop"), ("desk", "invalid_input", "is this node")):
        for change in (admin.allow, admin.deny):
            with refused(code, word):
                change(desk.spool, given)
    assert listed(desk) == [["laptop"], []]


def test_a_supervisor_gets_nothing_of_the_nodes_that_its_node_supervises(network, devices):
    desk, laptop = devices
    pi = network.add("pi", desk)
    network.settle()
    allow(pi, desk)
    pi.send("dee", "dee", "only on pi")
    assert len(ask(desk, pi, *LIST).conversations) == 1
    assert (ask(laptop, desk, *LIST).conversations, listed(laptop)) == ([], [[], ["desk"]])
    with refused("not_supervised"):
        ask(laptop, pi, *LIST)


def test_a_guest_neither_reads_nor_is_read_whatever_it_claims(network, devices):
    desk, _ = devices
    guest = network.add("rented", desk, guest=True)
    network.settle()
    for owner, reader in ((desk, guest), (guest, desk)):
        with refused("not_allowed", "rented is a guest"):
            admin.allow(owner.spool, reader.name)
        with refused("not_allowed", "rented is a guest"):
            ask(reader, owner, *LIST)
    with guest.spool.write() as tx:
        grants.announce(tx, desk.id, True)
    with desk.spool.write() as tx:
        tx.execute("INSERT INTO supervisors VALUES (?, 1, 0)", guest.id)
    with refused("not_supervised"):
        ask_unchecked(guest, desk)
    assert (listed(desk), desk.value("SELECT count(*) FROM supervised")) == ([["laptop"], []], 0)


def test_a_node_that_announces_a_grant_gains_no_right_by_it(network):
    desk, laptop = network.mesh("desk", "laptop")
    with laptop.spool.write() as tx:
        grants.announce(tx, desk.id, True)
        tx.execute("INSERT INTO supervised VALUES (?, 0)", desk.id)
    with refused("not_supervised"):
        ask(laptop, desk, *LIST)
    assert listed(laptop) == [[], []]


@pytest.mark.parametrize("stage", ["waiting", "being read", "in the outbox", "partly sent"])
def test_deny_ends_an_answer_at_any_stage(network, devices, stage):
    desk, laptop = devices
    id = desk.send("bob", "cy", "x" * 100_000)
    exchange = post(laptop, desk, Request("conversation", id=id), wire.Messages)
    (query,) = waiting(desk)
    part = read(desk, query)
    if stage in ("in the outbox", "partly sent"):
        peer_queries.answer(desk.spool, CHANNEL, query, part)
    if stage == "partly sent":
        network.settle(2)
        assert exchange.take()
        exchange.post()
    assert admin.deny(desk.spool, "laptop")["changed"]
    if stage == "being read":
        peer_queries.answer(desk.spool, CHANNEL, query, part)
    assert not desk.value("SELECT count(*) FROM outbox WHERE content LIKE '%sealed%'")
    network.settle(2)
    with refused("not_supervised"):
        exchange.take()
    assert (waiting(desk), listed(desk), listed(laptop)) == ([], [[], []], [[], []])


def test_revocation_ends_a_grant_and_a_later_node_of_that_name_inherits_nothing(network, devices):
    desk, laptop = devices
    post(laptop, desk, *LIST)
    (query,) = waiting(desk)
    part = read(desk, query)
    mesh_admin.revoke(desk.spool, "laptop")
    peer_queries.answer(desk.spool, CHANNEL, query, part)
    assert not desk.value("SELECT count(*) FROM outbox WHERE node = ?", laptop.id)
    network.settle(2)
    assert (listed(desk), listed(laptop)) == ([[], []], [[], []])
    newcomer = network.add("newcomer")
    network.join(newcomer, desk, name="laptop")
    network.settle()
    assert list(desk.peers()) == ["laptop"]
    with refused("not_supervised"):
        ask(newcomer, desk, *LIST)


def test_a_sleeping_reader_learns_the_last_word_and_a_restored_one_is_told_again(network, devices):
    desk, laptop = devices
    laptop.stop()
    for change in (admin.deny, admin.allow, admin.deny, admin.deny):
        change(desk.spool, "laptop")
    assert desk.value("SELECT count(*) FROM outbox WHERE kind = ?", grants.GRANT) == 3
    laptop.start()
    network.settle()
    assert listed(laptop) == [[], []]
    with laptop.spool.write() as tx:
        tx.execute("INSERT INTO supervised VALUES (?, 0)", desk.id)
    with desk.spool.write() as tx:
        recovery.node_restored(tx, laptop.id, was_hub=False)
    network.settle(2)
    assert listed(laptop) == [[], []]


def test_an_older_node_is_named_on_both_sides(network, monkeypatch):
    monkeypatch.setattr(cards, "FEATURES", [each for each in release.FEATURES if each != release.SUPERVISION])
    desk, laptop = network.mesh("desk", "laptop")
    with refused("unsupported", "laptop runs an agent-comm without supervision"):
        admin.allow(desk.spool, "laptop")
    with refused("unsupported", "desk runs"):
        ask(laptop, desk, *LIST)


def test_a_node_that_lacks_a_later_view_is_named(devices):
    desk, laptop = devices
    with refused("unsupported", "desk runs"):
        ask(laptop, desk, Request("some later view"), wire.Messages)


def test_only_the_command_line_grants_and_only_it_and_the_dashboard_read():
    root = Path(__file__).parents[3]
    sources = [path for folder in ("app", "relay", "transports", "node") for path in (root / folder).rglob("*.py")]

    def importers(package, module):
        pattern = re.compile(rf"from agent_comm\.{package}(\.{module} import| import [\w, ]*\b{module}\b)")
        return {path.relative_to(root).as_posix() for path in sources if pattern.search(path.read_text("utf-8"))}

    assert importers("node.supervision", "admin") == {"app/cli/commands/supervise.py"}
    assert importers("node.supervision", "asking") == {"transports/supervision.py"}
    readers = {"app/cli/reading_nodes.py", "app/cli/watching_nodes.py", "relay/dashboard/supervised.py"}
    assert importers("transports", "supervision") == readers
