"""When mail leaves: at once, unless it is part of a flood."""

import random
import select

import pytest

from agent_comm.node.agent_state import remote
from agent_comm.node.agent_state.queries import TICKS, Query
from agent_comm.node.federation.batching import MAX_THROTTLE_SECONDS
from agent_comm.node.mail import dead_letters
from agent_comm.node.mail.routing import Destination
from agent_comm.node.spool import doorbell
from support.broker import MemoryCluster


@pytest.fixture(params=["direct", "NATS"])
def way(request, network):
    """The sender, and a function that carries what is ready to leave, and returns the bodies that arrived."""
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    network.settle()
    if request.param == "NATS":
        for device in network.devices:
            device.stop()
            device.start()
        network.partition([laptop], [desk])
        cluster = MemoryCluster(network, random.Random(0))
        cluster.settle(5)

    def carry():
        laptop.protocol.refresh()
        if request.param == "NATS":
            for member in cluster.running():
                member.do(*member.steps)
        else:
            network.call(laptop, desk.id, "push")
        return [message.body for message in desk.poll("bob")]

    return laptop, carry


def send(device, count, body="flood"):
    for _ in range(count):
        device.send("ana", "bob@desk", body)


def test_single_messages_never_wait(way):
    laptop, carry = way
    for body in "abc":
        send(laptop, 1, body)
        assert carry() == [body]


def test_the_last_of_a_flood_leaves_when_the_relay_says_to_refresh(way, network):
    laptop, carry = way
    send(laptop, 100)
    assert len(carry()) == 100
    send(laptop, 1, "last")
    assert carry() == []
    assert (
        laptop.protocol.linger_seconds()
        == laptop.protocol.throttle_seconds()
        == pytest.approx(MAX_THROTTLE_SECONDS, abs=1e-4)
    )
    network.clock.advance(MAX_THROTTLE_SECONDS)
    assert carry() == ["last"]


def test_a_short_burst_is_throttled_less_than_a_flood(way):
    laptop, carry = way
    send(laptop, 2)
    assert len(carry()) == 2
    assert 0 < laptop.protocol.throttle_seconds() < MAX_THROTTLE_SECONDS / 10


@pytest.mark.parametrize("noticed", [False, True])
def test_other_mail_does_not_wait_for_a_floods_throttle(way, noticed):
    laptop, carry = way
    send(laptop, 100)
    carry()
    send(laptop, 1, "other")
    if noticed:
        assert carry() == []
    laptop.protocol.flush()
    assert carry() == ["other"]


@pytest.fixture
def rings(network):
    """Whether something that the laptop does after so many seconds rings for a flush."""
    laptop, _ = network.mesh("laptop", "desk")
    with laptop.spool.doorbell(doorbell.PROMPT) as prompt:

        def after(seconds, deed=lambda laptop: send(laptop, 1)):
            network.clock.advance(seconds)
            deed(laptop)
            select.select([prompt._socket], [], [], 0.2)
            return prompt.clear()

        yield after


def test_only_a_send_after_a_pause_rings_for_a_flush(rings):
    assert [rings(seconds) for seconds in (1, 0.001, 0.001, 0.02, 0.001, -60)] == [1, 0, 0, 1, 0, 1]


@pytest.mark.parametrize(
    "deed",
    [
        lambda laptop: laptop.send("cy", "bob@desk"),
        lambda laptop: dead_letters.retry(laptop.spool, "late"),
        lambda laptop: remote.post(
            laptop.spool, Destination(*laptop.protocol.roster.peers, "bob"), "ana", Query.of(TICKS, 1), 60
        ),
    ],
    ids=["another agent's send", "a retry", "an event"],
)
def test_other_work_of_the_flooding_process_rings_for_a_flush(rings, deed):
    rings(0, lambda laptop: laptop.send("ana", "bob@desk", id="late", ttl_hours=0.001))
    assert [rings(60), rings(0.001), rings(0.001, deed)] == [1, 0, 1]
