"""Bounds on what one peer can make a node store and remember."""

import pytest

from agent_comm.crypto.keys import Identity
from agent_comm.node.federation.wire import Sync
from agent_comm.node.mesh import admin, identity, pairing, roster, rotation
from agent_comm.node.mesh.membership import Admission, Revocation
from support import refused


def change_at_once(network, device, to, name):
    """As a node would that keeps to no rate."""
    device.register(name)
    with device.spool.write() as tx:
        identity.publish(tx, device.protocol.keys)
    device.protocol.refresh()
    network.call(device, to.id, "push")


def test_changes_beyond_the_rate_wait_and_hold_up_neither_mail_nor_other_nodes(network):
    laptop = network.add("laptop", config="[limits]\nchanges_per_minute = 20")
    desk, guest = network.add("desk", laptop), network.add("guest", laptop, guest=True)
    network.settle(2, 60)
    network.blocked = {(guest, desk), (desk, guest)}
    for number in range(50):
        change_at_once(network, guest, laptop, f"agent-{number}")
    assert 10 < len(laptop.agents()) <= 20
    change_at_once(network, desk, laptop, "bob")
    id = guest.send("agent-0", "ana@laptop")
    network.settle(1, 0)
    assert "bob@desk" in laptop.agents() and [message.id for message in laptop.poll("ana")] == [id]
    assert laptop.value("SELECT group_concat(name) FROM peers WHERE throttled_at IS NOT NULL") == "guest"
    network.settle(2, 61)
    assert len(laptop.agents()) == 51


def test_a_busy_node_keeps_below_its_peers_rate_by_itself(network):
    laptop, desk = network.mesh("laptop", "desk")
    for number in range(600):
        desk.register("bob", f"skill-{number}")
        network.clock.advance(0.1)
        desk.tick()
        network.call(desk, laptop.id, "push")
    network.settle(2)
    assert laptop.agents()["bob@desk"]["capabilities"] == ["skill-599"]
    assert laptop.value("SELECT throttled_at FROM peers") is None


def test_a_members_admissions_have_a_quota_that_stops_no_needed_revocation(network, monkeypatch):
    monkeypatch.setattr(roster, "_SIGNER_QUOTA", 10 * 2048)
    laptop, desk, pi = network.mesh("laptop", "desk", "pi")
    signer, mesh = desk.protocol.keys.identity, desk.protocol.roster.mesh
    made_up = [Admission.sign(signer, mesh, Identity().id, f"node-{n}", "guest", "") for n in range(30)]
    pointless = [Revocation.sign(signer, mesh, Identity().id, []) for _ in range(30)]
    for device, peer in ((laptop, desk), (desk, laptop)):
        device.receive(peer.id, Sync("", 0, [], [record.to_wire() for record in made_up + pointless]))
    assert laptop.value("SELECT count(*) FROM records WHERE signer = ? AND kind != 'card'", desk.id) == 10
    with refused("limit_exceeded", "another member"):
        pairing.invite(desk.spool)
    admin.revoke(desk.spool, "pi")
    network.settle(2)
    assert pi.id not in laptop.protocol.roster.peers


@pytest.mark.parametrize("field", ["have", "lack", "online"])
@pytest.mark.parametrize("ids", [["0" * 16] * 70_000, ["0" * 65]], ids=["many", "long"])
def test_a_list_that_would_be_remembered_has_a_bound(field, ids):
    sync = Sync("", 0, [])
    setattr(sync, field, ids)
    with refused("malformed", field):
        Sync.decode(sync.encode())


def test_a_used_invitation_is_no_way_round_the_rate(network):
    laptop, guest = network.add("laptop"), network.add("guest")
    application = pairing.apply(guest.spool, token := pairing.invite(laptop.spool, guest=True)["token"])
    network.join(guest, laptop, token=token)
    stored = "SELECT id FROM records WHERE kind = 'card' AND signer = ?"
    before = laptop.value(stored, guest.id)
    rotation.rotate(guest.spool)
    for again in (pairing.follow_up(guest.spool, application), pairing.apply(guest.spool, token)):
        network.apply(guest, laptop, again)
    assert laptop.value(stored, guest.id) == before
