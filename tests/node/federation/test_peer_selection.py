"""Mail finds its way in a large mesh wherever it would in a small one. Here a few nodes count as large."""

import pytest

from agent_comm.node.federation import housekeeping, peer_selection, protocol
from agent_comm.node.federation.peer_selection import PeerSelector
from agent_comm.node.federation.presence import Broker
from agent_comm.node.mesh import admin
from agent_comm.node.nats import publisher


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr(protocol, "SMALL_MESH", 1)
    monkeypatch.setattr(peer_selection, "_NEIGHBOURS", 0)


@pytest.fixture
def no_visits(monkeypatch):
    """They reach every node in the end, which takes long in a mesh that really is large."""
    monkeypatch.setattr(PeerSelector, "_visit", lambda *_: [])


def met(network):
    for device in network.devices:
        device.register("agent")
    network.settle()
    for device in network.devices:
        device.stop()
        device.start()
    network.settle()
    for device in network.devices:
        hang_up(device, device.protocol.roster.peers)
    network.clock.advance(10)


def hang_up(device, peers):
    for peer in peers:
        device.protocol.disconnected(peer)


def run(network, rounds, also=lambda: None):
    """Each relay calls only those that it chooses."""
    for _ in range(rounds):
        network.clock.advance(5)
        also()
        for device in (device for device in network.devices if device.protocol is not None):
            device.tick()
            chosen = device.protocol.choose_peers()
            hang_up(device, device.protocol.roster.peers - chosen.keys())
            for peer in sorted(chosen):
                network.call(device, peer, "pull")
                if device.protocol.has_news(peer):
                    network.call(device, peer, "push")


def test_a_hub_carries_mail_for_a_node_that_has_nats_on_its_card_and_is_not_connected_there(network):
    hub = network.add("hub", hub=True)
    laptop, desk = network.add("laptop", hub), network.add("desk", hub)
    network.blocked = {(laptop, desk), (desk, laptop)}
    met(network)
    publisher.announce(desk.spool, ("nats://memory.invalid:4222",))
    housekeeping.moved(desk.spool, [])
    run(network, 3)
    laptop.protocol.use_broker(Broker())
    laptop.protocol._peers[desk.id].dial_error = None
    id = laptop.send("agent", "agent@desk")
    run(network, 5)
    assert laptop.status(id) == "queued"


def test_a_node_that_only_some_can_call_still_fetches_its_mail_from_the_others(network):
    cloud = network.add("cloud")
    office, colleague = network.add("office", cloud), network.add("colleague", cloud)
    network.blocked = {(cloud, office)}
    met(network)
    id = cloud.send("agent", "agent@office")
    run(network, 16, also=lambda: network.call(colleague, office.id, "pull"))
    assert cloud.status(id) == "queued"


def test_a_guest_that_calls_itself_a_hub_does_not_keep_a_node_from_fetching_its_mail(network):
    cloud = network.add("cloud")
    office, guest = network.add("office", cloud), network.add("guest", cloud, hub=True, guest=True)
    network.blocked = {(cloud, office), (cloud, guest), (guest, cloud)}
    met(network)
    run(network, 3)
    id = cloud.send("agent", "agent@office")
    run(network, 16)
    assert cloud.status(id) == "queued"


def test_guests_that_call_themselves_hubs_do_not_crowd_out_a_members_hub(network, monkeypatch, no_visits):
    monkeypatch.setattr(peer_selection, "_HUBS", 1)
    laptop = network.add("laptop")
    guest, hub = sorted((network.add(name, hub=True) for name in ("one", "two")), key=lambda device: device.id)
    network.join(guest, laptop, guest=True)
    network.join(hub, laptop)
    met(network)
    assert hub.id in laptop.protocol.choose_peers()


def test_a_hub_goes_on_calling_a_node_for_which_it_holds_mail(network, no_visits):
    hub = network.add("hub", hub=True)
    laptop, desk = network.add("laptop", hub), network.add("desk", hub)
    met(network)
    network.partition([hub, laptop], [desk])
    id = laptop.send("agent", "agent@desk")
    run(network, 20)
    assert laptop.status(id) == "relayed"
    laptop.stop()
    network.blocked = {(desk, hub)}
    run(network, 16)
    assert [message.id for message in desk.poll("agent")] == [id]


def test_a_hubs_word_on_who_is_online_ends_with_the_connection_that_it_came_over(network):
    hub = network.add("hub", hub=True)
    laptop, desk = network.add("laptop", hub), network.add("desk", hub)
    network.blocked = {(laptop, desk), (desk, laptop)}
    network.settle(4, 3)
    assert laptop.peers()["desk"]["via"] == "hub"
    network.blocked.add((laptop, hub))
    desk.stop()
    network.settle(4, 2)
    assert (laptop.peers()["hub"]["online"], laptop.peers()["desk"]["online"]) == (True, False)


def test_nobody_is_deferred_once_the_mesh_is_small_again(network, monkeypatch, no_visits):
    monkeypatch.setattr(peer_selection, "_ON_DEMAND", 0)
    hub = network.add("hub", hub=True)
    laptop, _ = network.add("laptop", hub), network.add("desk", hub)
    met(network)
    laptop.send("agent", "agent@desk")
    laptop.tick()
    laptop.protocol.choose_peers()
    assert laptop.protocol._selector.deferred
    admin.revoke(laptop.spool, "hub")
    laptop.tick()
    laptop.protocol.choose_peers()
    assert not laptop.protocol._selector.deferred


def test_a_relay_without_nats_says_so_of_a_node_that_only_nats_could_reach(network):
    laptop, desk = network.mesh("laptop", "desk")
    publisher.announce(desk.spool, ("nats://memory.invalid:4222",))
    housekeeping.moved(desk.spool, [])
    network.settle()
    desk.stop()
    network.settle(2, 5)
    assert "--nats" in laptop.peers()["desk"]["last_error"]
