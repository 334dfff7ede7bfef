"""Mail leaves by priority, in batches that follow the link."""

import pytest

from agent_comm.node.federation.pacing import Pacer
from agent_comm.node.mail import send
from agent_comm.node.mail.messages import PRIORITIES, Draft
from support.network import finish, only, through_hub

MEGABIT = 125_000


def flood(device, to, count=300, **options):
    send.send_many(device.spool, "ana", [Draft(to, "x" * 5000, **options) for _ in range(count)])
    device.protocol.refresh()


def slowly(network, caller, peer, kind):
    """One call over a link of 1 Mbit/s. Returns the seconds that it took."""
    began = network.clock()

    def deliver(request):
        network.clock.advance(len(request.body) / MEGABIT)
        response = network.deliver(caller, peer.id, request)
        network.clock.advance(0.05 + len(response.body) / MEGABIT)
        return response

    for device in (caller, peer):
        device.protocol.refresh()
    finish(caller.call(peer.id, kind), deliver)
    return network.clock() - began


@pytest.mark.parametrize("kind", ["push", "pull"])
def test_urgent_mail_and_receipts_are_in_the_next_batch_and_no_batch_takes_a_second(network, kind):
    laptop, desk = network.mesh("laptop", "desk")
    earlier = desk.send("bob", "ana@laptop")
    network.settle()
    flood(laptop, "bob@desk")
    ends = (laptop, desk) if kind == "push" else (desk, laptop)
    assert max(slowly(network, *ends, kind) for _ in range(8)) < 1
    laptop.ack("ana", laptop.poll("ana")[0].id)
    urgent = laptop.send("ana", "bob@desk", priority="urgent")
    network.clock.advance(0.1)
    slowly(network, *ends, kind)
    mail = desk.poll("bob")
    assert (mail[0].id, desk.status(earlier)) == (urgent, "acked")
    assert 40 < len(mail) < 200


def test_each_priority_leaves_before_the_one_below_and_keeps_its_own_order(network):
    laptop, desk = network.mesh("laptop", "desk")
    sent = {
        name: [laptop.send("ana", "bob@desk", "x" * 30_000, priority=name) for _ in range(3)] for name in PRIORITIES
    }
    arrived = []
    while len(arrived) < 12:
        slowly(network, laptop, desk, "push")
        arrived += [message.id for message in desk.poll("bob")]
    assert arrived == [id for name in reversed(PRIORITIES) for id in sent[name]]


def test_urgent_mail_passes_what_a_hub_holds_and_what_waits_for_other_nodes(network):
    hub, laptop, desk = through_hub(network)
    network.add("pi", hub)
    network.settle()
    network.blocked.add((hub, laptop))
    only(network, hub, laptop)
    flood(laptop, "bob@desk")
    network.settle()
    assert hub.value("SELECT sum(size) FROM held") > 1_500_000
    flood(laptop, "cy@pi", 600)
    urgent = laptop.send("ana", "bob@desk", priority="urgent")
    network.clock.advance(0.1)
    slowly(network, laptop, hub, "push")
    desk.start()
    while not (mail := desk.poll("bob")):
        assert slowly(network, desk, hub, "pull") < 1
    assert mail[0].id == urgent


@pytest.mark.parametrize(("rate", "round_trip"), [(25_000, 0.05), (MEGABIT, 0.6), (100 * MEGABIT, 0.05)])
def test_the_window_fills_a_link_and_queues_a_third_of_a_second(rate, round_trip):
    pacer = Pacer(32_000, 1000, 10**9)
    # The peer was close by before a pause.
    pacer.answered(0, -60, -59.999)
    pacer.answered(0, 0, now := round_trip)
    for _ in range(15):
        pacer.answered(pacer.window, now, now := now + max(pacer.window / rate, round_trip))
    assert pacer.window == pytest.approx(rate * (round_trip + 0.3), rel=0.01)
    pacer.answered(500, now, now + round_trip)
    assert pacer.window > rate * round_trip
