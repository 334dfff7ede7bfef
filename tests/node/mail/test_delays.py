import pytest

from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import conversations, delays, status
from agent_comm.node.wake import policy
from support import refused
from support.network import only, through_hub

HOUR = 3600


def test_mail_for_later_is_nobodys_until_it_is_due_and_its_ttl_starts_then(network):
    desk = network.add("desk")
    desk.register("bob")
    id = desk.send("ana", "bob", delay_seconds=2 * HOUR, ttl_hours=1)
    assert (desk.status(id), desk.delivery(id)["due_at"]) == ("queued", "2027-01-15T10:00:00Z")
    network.clock.advance(2 * HOUR - 1)
    assert (desk.poll("bob"), policy.claim(desk.spool, "bob", "idle")) == ([], None)
    assert conversations.page(desk.spool, id, visible_to="bob").messages == []
    assert not status.message_status(desk.spool, id, "bob")["found"]
    network.clock.advance(HOUR)
    assert [message.id for message in desk.poll("bob")] == [id]


def test_it_wakes_its_reader_once_although_newer_mail_has_done_so_before(network):
    desk = network.add("desk")
    desk.register("bob")
    desk.send("ana", "bob", delay_seconds=10)
    now = desk.send("ana", "bob")
    assert policy.claim(desk.spool, "bob", "idle").count == 1
    desk.poll("bob")
    desk.ack("bob", now)
    network.clock.advance(10)
    assert policy.claim(desk.spool, "bob", "idle").count == 1
    assert policy.claim(desk.spool, "bob", "stop") is None


@pytest.mark.parametrize("files", [None, [Upload("a.bin", b"x" * 50_000)]])
@pytest.mark.parametrize("set_forward", [None, "laptop", "hub", "desk"])
def test_it_is_due_on_time_after_waiting_at_every_stop_whichever_clock_is_set_forward(network, set_forward, files):
    hub, laptop, desk = through_hub(network)
    desk.skew = -5 * HOUR

    def wait_at(device):
        network.clock.advance(HOUR)
        device.skew += 2 * HOUR * (device.name == set_forward)

    only(network, hub)
    id, due = laptop.send("ana", "bob@desk", delay_seconds=4 * HOUR, attachments=files), network.clock() + 4 * HOUR
    wait_at(laptop)
    only(network, laptop, hub)
    wait_at(hub)
    only(network, desk, hub)
    wait_at(desk)
    network.clock.now = due - 1
    assert desk.poll("bob") == []
    network.clock.now = due + 1
    assert [message.id for message in desk.poll("bob")] == [id]


def test_after_a_reboot_it_goes_by_the_wall_clock(network):
    desk = network.add("desk")
    desk.register("bob")
    desk.send("ana", "bob", delay_seconds=HOUR)
    desk.boot, desk.skew = "second", HOUR
    assert len(desk.poll("bob")) == 1


def test_a_task_for_later_is_given_out_when_it_is_due_unless_it_was_cancelled(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob", "work", slots=2)
    network.settle(2)
    kept, dropped = (laptop.send("ana", "pool:work@desk", delay_seconds=100) for _ in range(2))
    network.settle(2)
    laptop.cancel(dropped)
    network.settle(2)
    assert (desk.poll("bob"), laptop.status(dropped)) == ([], "cancelled")
    network.clock.advance(100)
    assert [task.id for task in desk.poll("bob")] == [kept]


def test_a_delay_that_is_negative_or_too_long_is_refused(network):
    desk = network.add("desk")
    with refused("invalid_input", "at least 0"):
        desk.send("ana", "ana", delay_seconds=-1)
    with refused("limit_exceeded", "366 days"):
        desk.send("ana", "ana", delay_seconds=delays.MAX_SECONDS + 1)
