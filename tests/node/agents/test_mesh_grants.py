"""Trust tiers that are granted once for the whole mesh."""

import pytest

from agent_comm.node.mail import trust_admin, trust_report
from agent_comm.node.mesh import admin
from support import first_release, refused


@pytest.fixture
def members(network):
    members = network.mesh("laptop", "desk", "pi")
    network.add("guest", members[0], guest=True).register("eve")
    members[1].register("bob")
    network.settle()
    return members


def tiers(devices, address):
    return [trust_report.show(device.spool, address)["tier"] for device in devices]


def test_a_grant_holds_on_every_member_until_any_member_takes_it_back(network, members):
    laptop, desk, pi = members
    pi.stop()
    trust_admin.grant(laptop.spool, "eve@guest", "member", mesh=True)
    trust_admin.grant(laptop.spool, "bob@desk", "5", mesh=True)
    network.settle()
    laptop.stop()
    pi.start()
    late = network.add("late", desk)
    network.settle()
    assert (tiers([*members, late], "eve@guest"), tiers([*members, late], "bob@desk")) == ([3] * 4, [5] * 4)
    assert "for the whole mesh, on laptop" in trust_report.show(pi.spool, "eve@guest")["reasons"][-1]
    assert "add --mesh" in trust_admin.reset(pi.spool, "eve@guest")["warning"]
    trust_admin.reset(pi.spool, "eve@guest", mesh=True)
    laptop.start()
    network.settle()
    assert tiers([*members, late], "eve@guest") == [1] * 4


def test_grants_that_cross_end_as_one_and_a_nodes_own_grant_overrides_them(network, members):
    laptop, desk, pi = members
    trust_admin.grant(laptop.spool, "eve@guest", "2", mesh=True)
    trust_admin.grant(desk.spool, "eve@guest", "4", mesh=True)
    network.settle()
    assert tiers(members, "eve@guest") in ([2] * 3, [4] * 3)
    trust_admin.grant(pi.spool, "eve@guest", "1")
    trust_admin.grant(laptop.spool, "eve@guest", "3", mesh=True)
    network.settle()
    assert tiers(members, "eve@guest") == [3, 3, 1]


def test_a_revoked_nodes_grants_go_with_it(network, members):
    laptop, desk, pi = members
    trust_admin.grant(pi.spool, "eve@guest", "5", mesh=True)
    network.settle()
    admin.revoke(laptop.spool, "pi")
    network.settle()
    assert tiers([laptop, desk], "eve@guest") == [1, 1]


def test_a_guest_cannot_grant_even_by_writing_its_own_spool(network, members):
    guest = network.devices[-1]
    with refused("not_allowed", "is a guest"):
        trust_admin.grant(guest.spool, "eve", "5", mesh=True)
    with guest.spool.write() as tx:
        tx.set_meta("role", "member")
    trust_admin.grant(guest.spool, "eve", "5", mesh=True)
    network.settle()
    assert members[0].value("SELECT applied FROM feeds WHERE origin = ? AND audience = 'members'", guest.id) == 2
    assert tiers(members, "eve@guest") == [1] * 3


def test_a_grant_that_an_older_member_would_miss_is_refused(members):
    laptop, _, pi = members
    first_release.downgrade(pi, laptop)
    with refused("unsupported", "pi would not hear"):
        trust_admin.grant(laptop.spool, "eve@guest", "3", mesh=True)
    assert tiers([laptop], "eve@guest") == [1]


def test_a_node_without_peers_keeps_its_own_grant_rather_than_make_one_that_a_join_would_drop(network):
    laptop = network.add("laptop")
    laptop.register("ana")
    trust_admin.grant(laptop.spool, "ana", "4")
    with refused("not_allowed", "no peers"):
        trust_admin.grant(laptop.spool, "ana", "5", mesh=True)
    assert tiers([laptop], "ana") == [4]


def test_a_grant_that_was_taken_back_stays_so_when_that_node_is_revoked(network, members):
    laptop, desk, pi = members
    trust_admin.grant(laptop.spool, "eve@guest", "5", mesh=True)
    network.settle()
    trust_admin.reset(pi.spool, "eve@guest", mesh=True)
    network.settle()
    admin.revoke(laptop.spool, "pi")
    network.settle()
    assert tiers([laptop, desk], "eve@guest") == [1, 1]
