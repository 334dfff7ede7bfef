"""Over a long round trip several batches are in flight, and are stored in the order in which they left."""

import contextlib
import types

import pytest

from agent_comm.node import release
from agent_comm.node.federation.auth import Declined
from agent_comm.node.federation.window import MAX_FLIGHTS
from agent_comm.node.federation.wire import Sync
from agent_comm.node.mesh import cards
from agent_comm.node.spool.errors import StorageErrors
from support.network import finish


class Link:
    """Pushes from laptop to desk, each of which the test delivers, answers or loses when it likes."""

    def __init__(self, network, round_trip):
        self.network = network
        self.laptop, self.desk = network.mesh("laptop", "desk")
        # After a pause the round trip is measured anew.
        network.clock.advance(60)
        first = self.push("first")
        network.clock.advance(round_trip)
        self.carry(first)
        assert self.arrived() == ["first"]
        signer = self.laptop.protocol.signer(self.desk.id)
        for _ in range(MAX_FLIGHTS):
            probe = signer.probe("/federation/v1/sync", 0)
            signer.answer(probe, self.desk.answer(probe))

    def push(self, body=None):
        """The call and its request, or None if nothing may leave."""
        if body:
            self.laptop.send("ana", "bob@desk", body)
        self.laptop.protocol.flush()
        self.laptop.protocol.refresh()
        call = self.laptop.call(self.desk.id, "push")
        with contextlib.suppress(StopIteration):
            return call, call.send(None)

    def carry(self, push, *, lost=False):
        call, request = push
        with pytest.raises(StopIteration):
            call.send(None if lost else self.desk.answer(request))

    def arrived(self):
        return [message.body for message in self.desk.poll("bob", lease_seconds=9999)]


def test_mail_does_not_wait_for_the_ack_of_earlier_mail_until_the_window_is_full(network):
    link = Link(network, 0.05)
    pushes = [link.push(str(number)) for number in range(MAX_FLIGHTS + 2)]
    assert pushes[MAX_FLIGHTS:] == [None, None]
    network.clock.advance(0.05)
    link.carry(pushes[0])
    for push in [*pushes[1:MAX_FLIGHTS], link.push()]:
        link.carry(push)
    assert link.arrived() == [str(number) for number in range(MAX_FLIGHTS + 2)]
    assert link.push() is None


def test_over_a_short_round_trip_mail_waits_and_shares_the_next_batch(network):
    link = Link(network, 0.002)
    assert [bool(link.push(body)) for body in "ab"] == [True, False]


def test_an_older_node_gets_one_batch_at_a_time(network, monkeypatch):
    monkeypatch.setattr(cards, "FEATURES", tuple(set(release.FEATURES) - {release.PIPELINING}))
    link = Link(network, 0.05)
    assert [bool(link.push(body)) for body in "ab"] == [True, False]


def test_a_batch_that_overtakes_another_is_not_stored_before_it(network):
    link = Link(network, 0.05)
    first, second, third = (link.push(body) for body in "abc")
    link.carry(second)
    assert link.arrived() == []
    link.carry(first)
    link.carry(third)
    assert link.arrived() == ["a"]
    link.carry(link.push())
    assert link.arrived() == ["b", "c"]


def test_a_batch_that_overtakes_another_waits_for_it(network):
    link = Link(network, 0.05)
    first, second = link.push("a"), link.push("b")

    async def until(is_due, seconds):
        assert not is_due()
        link.carry(first)
        assert is_due()

    link.desk.driver._until = until
    link.carry(second)
    assert link.arrived() == ["a", "b"]


def test_no_batch_of_a_stranger_waits_and_only_a_few_of_a_peer_do(network):
    laptop, desk = network.mesh("laptop", "desk")

    @types.coroutine
    def until(is_due, seconds):
        yield

    def waits(node):
        calls.append(desk.driver.answer(node, Sync("e", 1 << 23, [], batch=2, follows=1).encode(), wait=None))
        with contextlib.suppress(StopIteration, Declined):
            return calls[-1].send(None) is None

    desk.driver._until, calls = until, []
    assert not waits("stranger")
    assert sum(bool(waits(laptop.id)) for _ in range(100)) == 2 * MAX_FLIGHTS
    calls[1].close()
    assert waits(laptop.id)


def test_any_number_of_batches_may_follow_one_whose_ack_is_slow_to_come(network):
    link = Link(network, 0.05)
    link.desk.answer(link.push("stored")[1])
    for number in range(30):
        push = link.push(str(number))
        network.clock.advance(0.05)
        link.carry(push)
    assert link.arrived() == ["stored", *map(str, range(30))]


def test_nothing_passes_a_batch_that_was_refused_for_now_and_the_cause_stays_in_sight(network, monkeypatch):
    link = Link(network, 0.05)
    first, second = link.push("a"), link.push("b")

    def full(**_):
        raise StorageErrors(link.desk.home, 1).error("disk_full", "has no room.")

    with monkeypatch.context() as patch:
        patch.setattr(link.desk.spool, "write", full)
        link.carry(first)
    link.carry(second)
    assert link.arrived() == []
    assert "has no room" in link.laptop.protocol.presence()[link.desk.id].error
    network.settle()
    assert link.arrived() == ["a", "b"]


def test_the_batches_behind_a_lost_one_go_again_with_it(network):
    link = Link(network, 0.05)
    first, second = link.push("a"), link.push("b")
    link.carry(first, lost=True)
    link.carry(second)
    assert link.arrived() == []
    network.settle()
    assert link.arrived() == ["a", "b"]


def test_a_node_that_found_its_links_silent_has_both_ends_send_again_at_once(network):
    link = Link(network, 0.002)
    laptop, desk = link.laptop, link.desk
    desk.send("bob", "ana@laptop", "there")
    desk.protocol.refresh()
    unanswered = [link.push("here")[1], (lost := desk.call(laptop.id, "push")).send(None)]
    assert all(Sync.decode(request.body).envelopes for request in unanswered)
    resets = desk.protocol.resets(laptop.id)
    laptop.protocol.went_silent(desk.id)

    async def post(path, body, seconds):
        request = (signer := laptop.protocol.signer(desk.id)).request(path, body, 0)
        return signer.answer(request, desk.answer(request))

    for _ in range(2):
        finish(laptop.driver.connect(desk.id, "http://memory.invalid", post))
    assert desk.protocol.resets(laptop.id) == resets + 1
    link.carry(link.push())
    network.call(laptop, desk.id, "pull")
    assert (link.arrived(), [message.body for message in laptop.poll("ana")]) == (["here"], ["there"])
    lost.close()


def test_a_link_that_keeps_falling_silent_does_not_keep_the_others_from_working(network):
    laptop, desk, flaky = network.mesh("laptop", "desk", "flaky")
    protocol = laptop.protocol
    for pause, expected in [(0, [1, 1]), *((30, [1, count]) for count in (2, 3, 4)), (600, [2, 5])]:
        network.clock.advance(pause)
        for peer in (desk, flaky):
            protocol.connected(peer.id, "http://memory.invalid")
        protocol.went_silent(flaky.id)
        assert [protocol.resets(peer.id) for peer in (desk, flaky)] == expected


def test_of_many_connections_one_has_short_pulls_and_of_a_few_all(network):
    devices = network.mesh("a", "b", "c")

    def short(device):
        return [peer for peer in device.protocol.roster.peers if device.protocol.pull_seconds(peer) < 10]

    assert [len(short(device)) for device in devices] == [2, 2, 2]
    devices += [network.add(name, devices[0]) for name in "def"]
    network.settle()
    assert sorted(peer for device in devices for peer in short(device)) == sorted(device.id for device in devices)
