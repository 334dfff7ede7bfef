"""What `doctor` says of guests, of listings, and of peers that misbehave."""

import pytest

from agent_comm.doctor import directory
from agent_comm.node.agents import registry
from agent_comm.node.mail import access_admin
from agent_comm.node.mesh import entries
from agent_comm.node.spool.reader import ReadOnlySpool
from support import first_release
from support.marked_worker import working

pytestmark = pytest.mark.usefixtures("managers")


def found(device):
    spool = ReadOnlySpool(device.home, device.spool.settings)
    spool.clock = device.spool.clock
    return {f.code: f.message for f in (*directory.guests(spool), *directory.listings(spool)) if f.level != "ok"}


def test_a_bridge_that_a_guest_can_reach(network):
    laptop = network.add("laptop")
    registry.register(laptop.spool, "deployer", profile="bridge")
    laptop.register("helper")
    network.add("restricted", laptop, share=["helper"])
    assert found(laptop) == {}
    network.add("colleague", laptop, guest=True)
    assert found(laptop) == {
        "guest_reaches_bridge": "The guest colleague can write to deployer, and so run its bridge."
    }
    # A guest names its own agents, so denying one of them keeps nobody out.
    access_admin.add(laptop.spool, "deny", "deployer", ["eve@colleague"])
    assert found(laptop).keys() == {"guest_reaches_bridge"}
    access_admin.add(laptop.spool, "deny", "deployer", ["guests"])
    assert found(laptop) == {}


def test_agents_beyond_the_limit_on_both_sides(network, monkeypatch):
    monkeypatch.setattr(entries, "MAX_AGENTS", 1)
    laptop, desk = network.mesh("laptop", "desk")
    for name in ("ana", "bob", "cy"):
        desk.register(name)
    network.settle()
    assert "do not know 2 agents" in found(desk)["agents_left_out"]
    assert "2 agents of desk" in found(laptop)["agents_unknown"]


def test_an_older_node_beside_a_restricted_guest(network):
    laptop, desk = network.mesh("laptop", "desk")
    network.add("guest", laptop, share=["helper@laptop"])
    first_release.downgrade(desk, laptop)
    assert found(laptop)["peer_too_old"].startswith("desk has an older release")


def test_a_full_card_of_the_first_release(network):
    laptop, desk = network.mesh("laptop", "desk")
    first_release.downgrade(desk, laptop, agents=[f"{number:064}" for number in range(5400)])
    assert "The card of desk is full" in found(laptop)["agents_unknown"]


def test_a_peer_that_is_copied_or_was_throttled_within_the_hour(network):
    laptop, _ = network.mesh("laptop", "desk")
    with laptop.spool.write() as tx:
        tx.execute("UPDATE peers SET copied = 1, throttled_at = ?", tx.now)
    assert found(laptop).keys() == {"peer_copied", "peer_throttled"}
    network.clock.advance(3601)
    assert found(laptop).keys() == {"peer_copied"}


def test_a_worker_is_reached_only_by_a_guest_that_a_rule_allows(network):
    laptop = network.add("laptop")
    network.add("colleague", laptop, guest=True)
    with working(laptop.spool):
        assert found(laptop) == {}
    access_admin.add(laptop.spool, "allow", "coder", ["members", "*@colleague"])
    message = "The guest colleague can write to coder, and so start its coding agent."
    assert found(laptop) == {"guest_reaches_bridge": message}
