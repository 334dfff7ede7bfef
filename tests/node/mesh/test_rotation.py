"""Encryption keys that replace themselves."""

import pytest

from agent_comm.crypto.keys import key_id
from agent_comm.node.mesh import rotation
from agent_comm.node.settings import DAY


def key_after(network, device, days):
    network.settle(1, days * DAY)
    network.settle(2)
    return device.protocol.keys.current.id


@pytest.mark.parametrize(("config", "days"), [(None, 30), ("[keys]\nrotate_days = 2", 2)])
def test_a_key_is_replaced_when_it_is_old_and_mail_that_waits_for_the_old_one_opens(network, config, days):
    hub = network.add("hub", hub=True)
    laptop, desk = network.add("laptop", hub), network.add("desk", hub, config=config)
    first = key_after(network, desk, 0)
    assert key_after(network, desk, days - 0.1) == first
    desk.stop()
    id = laptop.send("ana", "bob@desk")
    network.settle(3, 4)
    laptop.stop()
    network.clock.advance(0.2 * DAY)
    desk.start()
    second = key_after(network, desk, 0)
    assert first != second == key_id(hub.protocol.roster.cards[desk.id].key)
    assert [message.id for message in desk.poll("bob")] == [id]
    assert key_after(network, desk, days - 0.1) == second != key_after(network, desk, 0.2)


def test_a_rotation_by_hand_starts_the_count_anew(network):
    desk = network.add("desk")
    key_after(network, desk, 0)
    key_after(network, desk, 20)
    key = rotation.rotate(desk.spool)
    assert key_after(network, desk, 29) == key != key_after(network, desk, 2)


def test_a_feeds_key_is_replaced_with_the_nodes_own(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    held = set()
    for days in (0, 20, 11):
        key_after(network, desk, days)
        held.add(laptop.value("SELECT key FROM feeds WHERE origin = ? AND audience = 'public'", desk.id))
    assert len(held) == 2 and None not in held


def test_rotation_can_be_turned_off(network):
    desk = network.add("desk", config="[keys]\nrotate = false")
    assert key_after(network, desk, 0) == key_after(network, desk, 400)


def test_a_clock_that_was_once_far_ahead_does_not_end_rotation(network):
    desk = network.add("desk")
    desk.skew = 1000 * DAY
    key_after(network, desk, 0)
    desk.skew = 0
    assert key_after(network, desk, 0) != key_after(network, desk, 31)
