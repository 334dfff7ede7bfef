"""More nodes than one keeps connections to, on the network in memory."""

import contextlib

import pytest

from agent_comm.node.federation.peer_selection import MAX_CONNECTIONS
from agent_comm.node.mesh.roster import SMALL_MESH
from support.network import Network

pytestmark = pytest.mark.long


class Crowd:
    """Each relay calls only those that it chooses."""

    def __init__(self, network):
        self.network = network
        first = network.add("n0")
        self.devices = [first, *(network.add(f"n{number}", first) for number in range(1, SMALL_MESH + 8))]
        for device in self.devices:
            device.register("agent")
            device.tick()
        for _ in range(2):
            for device in self.devices[1:]:
                network.call(device, first.id, "pull")
        self.chosen = {device: set() for device in self.devices}
        self.run(2, seconds=100)

    def run(self, rounds, seconds=4, until=lambda: False):
        for _ in range(rounds):
            self.network.clock.advance(seconds)
            for device in self.devices:
                device.tick()
                before, self.chosen[device] = self.chosen[device], set(device.protocol.choose_peers())
                assert len(self.chosen[device]) <= MAX_CONNECTIONS
                for peer in before - self.chosen[device]:
                    device.protocol.disconnected(peer)
                for peer in sorted(self.chosen[device]):
                    self.network.call(device, peer, "pull")
                    if device.protocol.has_news(peer):
                        self.network.call(device, peer, "push")
            if until():
                return True
        return False


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    with contextlib.closing(Network(tmp_path_factory.mktemp("crowd"))) as network:
        yield Crowd(network)


def test_an_idle_node_calls_a_few_neighbours_and_does_not_claim_to_know_the_rest(crowd):
    crowd.run(2, seconds=100)
    assert max(map(len, crowd.chosen.values())) <= 5
    errors = {peer["last_error"] for peer in crowd.devices[7].peers().values() if not peer["online"]}
    assert errors == {"Not known: in a mesh this large, only a hub or NATS tells who is online."}


def test_a_card_reaches_everyone_from_neighbour_to_neighbour(crowd):
    crowd.devices[9].register("newcomer")
    others = [device for device in crowd.devices if device is not crowd.devices[9]]
    assert crowd.run(
        8, until=lambda: all(d.value("SELECT 1 FROM remote_agents WHERE name = 'newcomer'") for d in others)
    )


def test_mail_to_everyone_gets_through_a_bounded_number_of_connections(crowd):
    sender, *others = crowd.devices
    sent = [sender.send("agent", f"agent@{other.name}") for other in others]
    assert crowd.run(12, until=lambda: all(sender.status(id) == "queued" for id in sent))


def test_a_node_that_cannot_be_called_fetches_its_mail_in_turn(crowd):
    hidden = crowd.devices[5]
    crowd.network.blocked = {(device, hidden) for device in crowd.devices}
    crowd.run(1, seconds=7)
    visited = set()
    for _ in range(len(crowd.devices)):
        crowd.network.clock.advance(7)
        visited.update(hidden.protocol.choose_peers())
    crowd.network.heal()
    assert visited == hidden.protocol.roster.peers


def test_nodes_that_agree_list_no_records_and_a_forgotten_list_is_given_anew(crowd):
    network, one, other = crowd.network, *crowd.devices[1:3]
    for _ in range(3):
        network.call(one, other.id, "pull")
    assert len(one.protocol.next_request(other.id, "pull").encode()) < 200

    other.register("late")
    other.tick()
    other.reset_protocol()
    for _ in range(2):
        network.call(one, other.id, "pull")
    assert one.value("SELECT 1 FROM remote_agents WHERE name = 'late'")
    assert other.protocol._peers[one.id].have is not None
    other.stop()
    other.start()
