"""Transfers under faulty peers, backlogs and bad timing, on the network in memory."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import msgspec
import pytest

from agent_comm.crypto.segments import SEGMENT_BYTES
from agent_comm.node.attachments import folders, manifest
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.errors import AgentCommError
from agent_comm.node.federation import items, outbox_items
from agent_comm.node.mail.store import add_delivery
from agent_comm.node.settings import DAY
from agent_comm.node.transfers import answering, table, unpacking
from agent_comm.node.transfers.link import MAX_CALLS
from agent_comm.node.transfers.wire import Head
from support import wait_until
from support.broker import through_nats
from support.network import finish, only, through_hub
from support.teams import Agent

FILE = [Upload("plans.bin", random.Random(0).randbytes(40 * SEGMENT_BYTES))]
SMALL = [Upload("note.txt", b"note")]
LONG = "x" * 40_000


@pytest.fixture
def few_open(monkeypatch):
    monkeypatch.setattr(table, "_MAX_OPEN", 4)


def ids(device, agent):
    return [message.id for message in device.poll(agent)]


def push_items(network, sender, peer):
    sender.protocol.refresh()
    while sender.protocol.has_news(peer.id):
        network.call(sender, peer.id, "push")


def without_room_for(size):
    """A disk on which nothing of this size fits."""

    def check_space(home, needed):
        if needed > size:
            raise AgentCommError("The home's disk is full.", code="disk_full")

    return mock.patch.object(folders, "check_space", check_space)


def test_two_messages_that_name_one_transfer_do_not_end_the_relay(network):
    desk = network.add("desk")
    guest = network.add("guest", desk, guest=True)
    network.settle()
    with_transfer = outbox_items._with_transfer

    def with_an_id_for_each_recipient(db, item, message):
        return msgspec.structs.replace(with_transfer(db, item, message), id=f"{item.id}_{item.to}")

    for name in ("bob", "cy"):
        desk.register(name)
    network.settle()
    guest.send("gus", "bob@desk", attachments=SMALL)
    with guest.spool.write() as tx:
        (message,) = tx.rows("SELECT seq, priority, position FROM messages WHERE attachments IS NOT NULL")
        add_delivery(tx, tuple(message), desk.id, "cy", tx.now + DAY)
    with mock.patch.object(outbox_items, "_with_transfer", with_an_id_for_each_recipient):
        network.settle()
    assert desk.value("SELECT count(*) FROM incoming") == 0


def test_a_manifest_with_absurd_sizes_is_refused_and_does_not_end_the_relay(network):
    desk = network.add("desk")
    guest = network.add("guest", desk, guest=True)
    network.settle()
    write = manifest.write
    with mock.patch.object(manifest, "write", lambda files: write(files).replace('"size":0', f'"size":{"9" * 4300}')):
        id = guest.send("gus", "bob@desk", attachments=[Upload("a", b""), Upload("b", b"")])
    with mock.patch("agent_comm.node.transfers.original._read", lambda file, start, end: b""):
        network.settle()
    assert guest.status(id) == "failed"


def test_a_hub_that_dials_hands_on_all_that_it_holds_while_the_origin_sleeps(network, few_open):
    hub, laptop, desk = through_hub(network)
    only(network, hub, laptop)
    sent = [laptop.send("ana", "bob@desk", LONG) for _ in range(6)]
    network.settle(8, 20)
    assert {laptop.status(id) for id in sent} == {"relayed"}
    network.blocked.add((desk, hub))
    only(network, hub, desk)
    network.settle(20, 30)
    assert len(ids(desk, "bob")) == len(sent)


def test_transfers_whose_ttl_has_ended_do_not_keep_a_destination_from_downloading_others(network, few_open):
    laptop, desk = network.mesh("laptop", "desk")
    for _ in range(4):
        laptop.send("ana", "bob@desk", LONG, ttl_hours=1)
    push_items(network, laptop, desk)
    network.blocked = {(laptop, desk)}
    network.settle(2, 3601)
    id = laptop.send("ana", "bob@desk", LONG)
    network.settle(20, 30)
    assert ids(desk, "bob") == [id]


def test_transfers_that_a_destination_refuses_to_talk_about_hold_up_no_others_at_a_hub(network):
    hub, laptop, desk = through_hub(network)
    guest = network.add("guest", hub, guest=True)
    network.settle()
    network.blocked |= {(desk, hub), (guest, desk), (desk, guest)}
    network.settle(4, 5)
    for _ in range(MAX_CALLS):
        guest.send("gus", "bob@desk", LONG, priority="high")
    with guest.spool.read() as db:
        for id, size in db.rows("SELECT id, size FROM transfers"):
            finish(answering.answer(hub.transfers, guest.id, Head(guest.id, id, desk.id, size + 1, 2).encode()))
    network.settle(4, 5)
    guest.stop()
    id = laptop.send("ana", "bob@desk", LONG)
    network.settle(30, 20)
    assert id in ids(desk, "bob")


def test_a_lost_block_is_asked_for_again_while_other_transfers_come_through_nats(network):
    cluster, laptop, desk = through_nats(network)
    desk.stop()
    id = laptop.send("ana", "bob@desk", attachments=FILE)
    cluster.settle(3)
    index = [index for index, (topic, _) in enumerate(cluster.log) if topic.startswith("blocks.")][2]
    cluster.log[index] = "spoilt", cluster.log[index][1]
    desk.start()
    for _ in range(25):
        laptop.send("ana", "cy@desk", LONG)
        cluster.settle(2, 3)
    assert (len(ids(desk, "cy")) > 20, ids(desk, "bob")) == (True, [id])


def test_a_file_that_waits_for_disk_space_holds_up_no_long_mail_through_nats(network):
    cluster, laptop, desk = through_nats(network, "[nats]\nstream_bytes = 800000")
    large = laptop.send("ana", "bob@desk", attachments=FILE)
    with without_room_for(500_000):
        cluster.settle(6, 3)
        assert "disk is full" in laptop.delivery(large)["last_error"]
        id = laptop.send("ana", "bob@desk", LONG, priority="urgent")
        cluster.settle(40, 5)
        assert ids(desk, "bob") == [id]


def test_a_post_of_high_priority_is_not_dropped_for_passing_its_spaces_events_at_a_hub(network):
    hub, laptop, desk = through_hub(network)
    ana, cy, bob = Agent(laptop, "ana"), Agent(laptop, "cy"), Agent(desk, "bob")
    network.settle()
    ana.spaces.create("lab")
    ana.spaces.invite("lab", "bob@desk")
    network.settle(8)
    bob.spaces.join("lab@laptop")
    network.settle(8)
    network.blocked.add((hub, laptop))
    only(network, hub, laptop)
    for _ in range(10):
        laptop.send("ana", "dan@desk", "x" * 20_000)
    ana.spaces.invite("lab", "cy")
    cy.spaces.join("lab")
    id = laptop.send("cy", "#lab", priority="high")
    network.settle()
    assert laptop.status(id) == "relayed"
    only(network, hub, desk)
    network.settle(20, 5)
    assert (len(ids(desk, "dan")), id in ids(desk, "bob")) == (10, True)


def test_a_payload_for_many_agents_of_one_node_is_parsed_once(network):
    laptop, desk = network.mesh("laptop", "desk")
    for number in range(20):
        desk.register(f"agent-{number}")
    network.settle(4, 5)
    laptop.send("ana", "*", payload_data={"rows": list(range(20_000))})
    with mock.patch.object(items, "loads", wraps=items.loads) as loads:
        network.settle()
    assert len(ids(desk, "agent-19")) == 1
    assert sum(len(call.args[0]) > 50_000 for call in loads.call_args_list) == 1


def test_a_guests_urgent_file_fails_before_any_of_it_crosses(recording):
    desk = recording.add("desk")
    guest = recording.add("guest", desk, guest=True)
    recording.settle()
    id = guest.send("gus", "bob@desk", attachments=FILE, priority="urgent")
    recording.calls.clear()
    recording.settle()
    assert (guest.status(id), "urgent" in guest.delivery(id)["last_error"]) == ("failed", True)
    assert sum(len(call.request.body) + len(call.response.body) for call in recording.calls) < 200_000


def test_mail_is_relayed_only_while_its_hub_still_has_the_files(network):
    hub, laptop, desk = through_hub(network, config="[limits]\nremote_ttl_days = 1")
    only(network, hub, laptop)
    id = laptop.send("ana", "bob@desk", attachments=FILE, ttl_hours=24 * 10)
    network.settle()
    network.settle(48, 3600)
    assert (laptop.status(id), hub.value("SELECT count(*) FROM held") > 0) == ("relayed", True)
    only(network, hub, desk)
    network.settle(10, 5)
    assert ids(desk, "bob") == [id]


@pytest.mark.long
def test_a_hub_bounds_the_number_of_transfers_that_one_guest_opens(network):
    hub, _, desk = through_hub(network)
    guest = network.add("guest", hub, guest=True)
    network.settle()
    for number in range(4100):
        finish(answering.answer(hub.transfers, guest.id, Head(guest.id, f"{number:032x}", desk.id, 1).encode()))
    assert hub.value("SELECT count(*) FROM incoming") <= 4096


def test_files_say_why_they_wait_when_the_only_hub_cannot_be_dialled(network):
    hub, laptop, _ = through_hub(network)
    network.blocked.add((laptop, hub))
    only(network, hub, laptop)
    long, file = laptop.send("ana", "bob@desk", LONG), laptop.send("ana", "bob@desk", attachments=SMALL)
    network.settle(6)
    assert (laptop.status(long), laptop.status(file)) == ("relayed", "outbound")
    assert "cannot be dialled" in laptop.delivery(file)["last_error"]


@pytest.mark.parametrize("stalls", [False, True])
def test_a_large_file_is_opened_as_it_arrives_and_again_later_if_it_stalls(network, monkeypatch, stalls):
    monkeypatch.setattr(table, "_FOLLOW_BYTES", 1)
    monkeypatch.setattr(unpacking, "_BLOCK_SECONDS", 0 if stalls else 60)
    laptop, desk = network.mesh("laptop", "desk")
    laptop.send("ana", "bob@desk", attachments=FILE)
    push_items(network, laptop, desk)
    network.move_blocks(laptop, desk.id, 5)
    with ThreadPoolExecutor() as threads:
        opening = threads.submit(finish, desk.transfers.deliver(desk.transfers.take_arriving()))
        if stalls:
            opening.result()
            assert (list(folders.root(desk.home).iterdir()), desk.transfers.take_arriving()) == ([], None)
        else:
            wait_until(lambda: list(folders.root(desk.home).glob("*/plans.bin")))
        assert desk.poll("bob") == []
        network.move_blocks(laptop, desk.id)
        opening.result()
    if stalls:
        desk.tick()
    assert Path(desk.poll("bob")[0].attachments[0].path).read_bytes() == FILE[0].data
