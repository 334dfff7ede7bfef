"""Long mail and files between nodes, on the network in memory. tests/e2e/ has them over real links."""

import hashlib
import random
import shutil
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest

from agent_comm.crypto.segments import SEALED_BYTES, SEGMENT_BYTES
from agent_comm.node.attachments import manifest
from agent_comm.node.attachments.finding import Upload
from agent_comm.node.mail import access_admin, dead_letters, retention
from agent_comm.node.mesh import admin, cards, identity
from agent_comm.node.release import DIRECTORY, MOVES
from agent_comm.node.transfers import answering
from agent_comm.node.transfers.wire import BLOCKS_PATH, Head
from agent_comm.team import Spaces
from support import refused
from support.broker import through_nats
from support.network import finish, only, through_hub

DATA = random.Random(0).randbytes(40 * SEGMENT_BYTES)
FILE = [Upload("secret-plans.bin", DATA)]
LONG = "0123456789abcdef" * 20_000


@pytest.fixture
def network(recording):
    return recording


def carried(network, sender=None):
    """How often each segment has crossed, from one device or from any."""
    counts = Counter()
    for call in network.calls:
        if call.request.path == BLOCKS_PATH and call.response.status == 200:
            for speaker, body in ((call.caller, call.request.body), (call.called, call.response.body)):
                head, block = Head.decode(body)
                if sender in (None, speaker):
                    counts.update(range(head.first, head.first - (-len(block) // SEALED_BYTES)))
    return counts


def twice(counts):
    return [index for index, count in counts.items() if count > 1]


def content(message):
    return [Path(attachment.path).read_bytes() for attachment in message.attachments]


def leftovers(*devices):
    return [path for device in devices for path in (device.home.path / "transfers").glob("*")]


def start_sending(network, sender, peer, calls, to="bob@desk", **options):
    """Sends the file, and makes only the first few calls for its blocks."""
    id = sender.send("ana", to, attachments=FILE, **options)
    sender.protocol.refresh()
    network.call(sender, peer.id, "push")
    network.move_blocks(sender, peer.id, calls)
    sender.tick()
    return id


def flip_a_bit(device, segment):
    (path,) = leftovers(device)
    data = bytearray(path.read_bytes())
    data[segment * SEALED_BYTES + 100] ^= 1
    path.write_bytes(data)


def as_older_release(device):
    with mock.patch.object(cards, "FEATURES", (DIRECTORY, MOVES)):
        device.stop()
        device.start()
    return mock.patch.object(device._housekeeper, "_keep_identity", lambda now: None)


@pytest.mark.parametrize("dials", ["sender", "receiver", "both"])
def test_every_part_of_a_message_crosses_once_whoever_can_dial(network, dials):
    laptop, desk = network.mesh("laptop", "desk")
    network.blocked = {"sender": {(desk, laptop)}, "receiver": {(laptop, desk)}, "both": set()}[dials]
    network.settle(2, 5)
    files = [*FILE, Upload("empty", b""), Upload("logs/é.txt", b"log"), Upload("last", b"")]
    options = {"subject": "Grüße", "payload_data": {"n": [1]}, "metadata": {"extra": {"a": 1}}, "priority": "high"}
    id = laptop.send("ana", "bob@desk", LONG + "🌊", attachments=files, **options)
    network.settle(6)
    (message,) = desk.poll("bob")
    assert (message.id, message.body, content(message)) == (id, LONG + "🌊", [DATA, b"", b"log", b""])
    assert {name: getattr(message, name) for name in options} == options
    assert (laptop.status(id), twice(carried(network)), leftovers(desk)) == ("queued", [], [])
    assert laptop.value("SELECT count(*) FROM transfer_progress") == 0


def test_mail_enters_the_inbox_only_when_whole_and_status_counts_the_bytes_until_then(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = start_sending(network, laptop, desk, calls=4)
    desk.tick()
    delivery = laptop.delivery(id)
    assert (delivery["status"], desk.poll("bob")) == ("outbound", [])
    assert delivery["transfer"]["done"] == len(carried(network)) * SEGMENT_BYTES > 0
    assert len(DATA) < delivery["transfer"]["total"] < len(DATA) + 1000
    network.settle()
    assert "transfer" not in laptop.delivery(id)


def test_a_post_to_twenty_agents_of_one_node_crosses_once(network):
    laptop, desk = network.mesh("laptop", "desk")
    Spaces(laptop.spool, "ana").create("all", open=True)
    network.settle()
    for number in range(20):
        Spaces(desk.spool, f"agent-{number}").join("all@laptop")
    network.settle()
    network.calls.clear()
    id = laptop.send("ana", "#all", LONG)
    network.settle()
    assert laptop.status(id) == "queued"
    assert all(LONG in [message.body for message in desk.poll(f"agent-{number}")] for number in range(20))
    assert sum(len(call.request.body) + len(call.response.body) for call in network.calls) < 1.2 * len(LONG)


def test_a_transfer_resumes_at_its_first_missing_segment_after_both_ends_are_killed(network):
    laptop, desk = network.mesh("laptop", "desk")
    start_sending(network, laptop, desk, calls=10)
    assert 0 < len(carried(network)) < 40
    only(network)
    only(network, laptop, desk)
    assert (content(desk.poll("bob")[0]), twice(carried(network))) == ([DATA], [])


def test_small_and_urgent_transfers_pass_a_large_one(network):
    laptop, desk = network.mesh("laptop", "desk")
    start_sending(network, laptop, desk, calls=3)
    small, urgent = (
        laptop.send("ana", "bob@desk", LONG[:40_000]),
        laptop.send("ana", "bob@desk", LONG, priority="urgent"),
    )
    laptop.protocol.refresh()
    network.call(laptop, desk.id, "push")
    arrived = []
    while len(arrived) < 3:
        network.move_blocks(laptop, desk.id, 1)
        desk.tick()
        arrived += [message.id for message in desk.poll("bob")]
    assert arrived[:2] == [urgent, small]


def test_a_hub_holds_a_file_that_it_cannot_read_and_relayed_waits_for_all_of_it(network):
    hub, laptop, desk = through_hub(network)
    only(network, hub, laptop)
    id = start_sending(network, laptop, hub, calls=4)
    assert (laptop.status(id), hub.value("SELECT count(*) FROM held")) == ("outbound", 1)
    network.settle()
    assert laptop.status(id) == "relayed"
    digest = hashlib.sha256(DATA)
    assert not any(
        text in hub.files() for text in (DATA[:32], b"secret-plans", digest.digest(), digest.hexdigest().encode())
    )

    only(network, hub, desk)
    assert content(desk.poll("bob")[0]) == [DATA]
    only(network, hub, laptop)
    assert (laptop.status(id), leftovers(hub, desk), hub.value("SELECT count(*) FROM incoming")) == ("queued", [], 0)
    assert twice(carried(network, laptop)) == twice(carried(network, hub)) == []


def test_what_a_hub_holds_is_not_uploaded_again_when_the_destination_comes_within_reach(network):
    hub, laptop, desk = through_hub(network)
    only(network, hub, laptop)
    start_sending(network, laptop, hub, calls=12)
    network.heal()
    desk.start()
    network.settle(6)
    assert (content(desk.poll("bob")[0]), twice(carried(network, laptop))) == ([DATA], [])


def test_a_hub_that_the_destination_cannot_reach_is_not_waited_for(network):
    hub, laptop, desk = through_hub(network)
    only(network, hub, laptop)
    laptop.send("ana", "bob@desk", attachments=FILE)
    network.settle()
    network.blocked = {(hub, desk), (desk, hub)}
    desk.start()
    network.settle(12)
    assert content(desk.poll("bob")[0]) == [DATA]


@pytest.mark.parametrize("hub_dials", [True, False])
def test_a_bit_flipped_on_a_hubs_disk_costs_one_segment(network, hub_dials):
    hub, laptop, desk = through_hub(network)
    network.blocked.add((desk, hub) if hub_dials else (hub, desk))
    only(network, hub, laptop)
    laptop.send("ana", "bob@desk", attachments=FILE)
    network.settle()
    flip_a_bit(hub, 7)
    desk.start()
    network.settle(14)
    assert (content(desk.poll("bob")[0]), twice(carried(network, laptop))) == ([DATA], [7])


def test_a_bit_flipped_on_the_destinations_disk_costs_one_segment(network):
    laptop, desk = network.mesh("laptop", "desk")
    start_sending(network, laptop, desk, calls=10)
    flip_a_bit(desk, 3)
    network.settle(8)
    assert (content(desk.poll("bob")[0]), twice(carried(network))) == ([DATA], [3])


def test_a_hub_that_has_lost_a_file_is_given_it_again(network):
    hub, laptop, desk = through_hub(network)
    only(network, hub, laptop)
    laptop.send("ana", "bob@desk", attachments=FILE)
    network.settle()
    hub.stop()
    shutil.rmtree(hub.home.path / "transfers")
    only(network, hub, laptop, desk)
    network.settle(10, 5)
    assert content(desk.poll("bob")[0]) == [DATA]


def test_a_restored_destination_is_sent_the_files_again(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = start_sending(network, laptop, desk, calls=10)
    desk.stop()
    shutil.rmtree(desk.home.path / "transfers")
    with desk.spool.write() as tx:
        tx.execute("DELETE FROM incoming")
        identity.start_epoch(tx, identity.load_keys(tx))
    only(network, laptop, desk)
    assert (content(desk.poll("bob")[0]), laptop.status(id)) == ([DATA], "queued")


def test_mail_for_a_sleeping_node_leaves_room_at_a_hub_for_other_nodes_and_for_small_mail(network):
    hub, laptop, _ = through_hub(network, config="[limits]\norigin_bytes = 2000000")
    network.add("pi", hub)
    network.settle()
    only(network, hub, laptop)
    large = [laptop.send("ana", "bob@desk", attachments=FILE) for _ in range(3)]
    network.settle()
    assert [laptop.status(id) for id in large] == ["relayed", "relayed", "outbound"]
    assert "origin_bytes" in laptop.delivery(large[2])["last_error"]
    small = [laptop.send("ana", "bob@desk", "x" * 20_000) for _ in range(30)]
    network.settle()
    assert [laptop.status(small[0]), laptop.status(small[-1])] == ["relayed", "outbound"]
    others = laptop.send("ana", "cy@pi", LONG), laptop.send("ana", "cy@pi")
    network.settle()
    assert [laptop.status(id) for id in others] == ["relayed", "relayed"]


@pytest.mark.parametrize(
    ("config", "guest", "cause"),
    [
        ("attachment_bytes = 100000", False, "attachment_bytes"),
        ("origin_bytes = 100000", True, "origin_bytes"),
        ("", False, "access"),
    ],
)
def test_a_file_that_would_be_refused_fails_before_any_of_it_crosses(network, config, guest, cause):
    desk = network.add("desk", config=f"[limits]\n{config}")
    laptop = network.add("laptop", desk, guest=guest)
    desk.register("bob")
    if not config:
        access_admin.add(desk.spool, "deny", "bob", ["*@laptop"])
    network.settle()
    id = laptop.send("ana", "bob@desk", attachments=FILE)
    network.settle()
    assert (laptop.status(id), carried(network), leftovers(desk)) == ("failed", {}, [])
    assert cause in laptop.delivery(id)["last_error"]


def test_a_guests_files_count_until_they_are_read(network):
    desk = network.add("desk", config="[limits]\norigin_bytes = 1000000")
    guest = network.add("guest", desk, guest=True)
    network.settle()
    first, second = (guest.send("gus", "bob@desk", attachments=FILE) for _ in range(2))
    network.settle()
    third = guest.send("gus", "bob@desk", attachments=FILE)
    network.settle()
    assert [guest.status(id) for id in (first, second, third)] == ["queued", "failed", "failed"]
    desk.ack("bob", desk.poll("bob")[0].id)
    dead_letters.retry(guest.spool, second)
    network.settle()
    assert guest.status(second) == "queued"


@pytest.mark.parametrize("name", ["../x", "/etc/x", ".git/config", "CON", "A", "a/b", "b\\c", "b\n"])
def test_a_faulty_node_cannot_make_another_store_an_unsafe_name(network, name):
    laptop, desk = network.mesh("laptop", "desk")
    write = manifest.write
    with mock.patch.object(manifest, "write", lambda files: write(files).replace('"b"', manifest.dumps(name))):
        id = laptop.send("ana", "bob@desk", attachments=[Upload("a", b"1"), Upload("b", b"")])
    with mock.patch("agent_comm.node.transfers.original._read", lambda file, start, end: b"1"[start:end]):
        network.settle()
    assert (laptop.status(id), desk.poll("bob"), leftovers(desk)) == ("failed", [], [])
    assert "is not safe" in laptop.delivery(id)["last_error"]
    assert not list((desk.home.path / "files").glob("*"))


def test_a_copy_that_is_changed_at_the_sender_fails_and_one_that_is_gone_says_so(network):
    laptop, desk = network.mesh("laptop", "desk")
    changed, gone = (laptop.send("ana", "bob@desk", attachments=FILE) for _ in range(2))
    first, second = sorted((laptop.home.path / "files").glob("*/*"))
    first.chmod(0o600)
    first.write_bytes(DATA[::-1])
    second.unlink()
    network.settle()
    assert (laptop.status(changed), laptop.status(gone), desk.poll("bob")) == ("failed", "outbound", [])
    assert "was changed" in laptop.delivery(changed)["last_error"]
    assert "secret-plans.bin" in laptop.delivery(gone)["last_error"]
    second.write_bytes(DATA)
    network.settle(4, 30)
    assert content(desk.poll("bob")[0]) == [DATA]


def test_a_transfer_that_outlasts_its_ttl_expires_and_a_retry_resumes_it(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = start_sending(network, laptop, desk, calls=10, ttl_hours=1)
    network.settle(1, 3601)
    network.settle(6)
    assert (laptop.status(id), desk.poll("bob")) == ("expired", [])
    dead_letters.retry(laptop.spool, id)
    network.settle()
    assert (content(desk.poll("bob")[0]), twice(carried(network))) == ([DATA], [])


def test_a_retry_needs_no_transfer_unless_the_destination_has_cleaned_the_message(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = laptop.send("ana", "bob@desk", attachments=FILE, ttl_hours=1)
    for times in (1, 2):
        network.settle()
        network.settle(3, 1800)
        assert laptop.status(id) == "expired"
        if times == 2:
            assert (retention.cleanup(desk.spool), list((desk.home.path / "files").iterdir())) == (1, [])
        dead_letters.retry(laptop.spool, id)
        network.settle()
        assert (laptop.status(id), set(carried(network).values())) == ("queued", {times})
    assert content(desk.poll("bob")[0]) == [DATA]


@pytest.mark.parametrize("end", ["time", "revocation"])
def test_what_has_arrived_of_an_abandoned_transfer_is_removed(network, end):
    laptop, desk = network.mesh("laptop", "desk")
    start_sending(network, laptop, desk, calls=10)
    laptop.stop()
    if end == "revocation":
        admin.revoke(desk.spool, "laptop")
    with mock.patch("time.time", lambda: 2**32):
        network.settle(2, 1 if end == "revocation" else 25 * 3600)
    assert (leftovers(desk), desk.value("SELECT count(*) FROM waiting_items")) == ([], 0)


def test_only_a_transfers_own_nodes_can_read_write_or_release_it(network):
    hub, laptop, desk = through_hub(network)
    pi = network.add("pi", hub)
    network.settle()
    start_sending(network, laptop, hub, calls=4)
    (transfer,) = laptop.transfers.open
    asks = {"take": 1}, {"size": transfer.size}, {"release": True}
    for device in (laptop, hub, desk):
        for fields in asks:
            with refused("not_allowed"):
                finish(answering.answer(device.transfers, pi.id, Head(*transfer.key, **fields).encode()))
    as_its_own = Head(laptop.id, transfer.key.id, pi.id, take=1).encode()
    head, block = Head.decode(finish(answering.answer(laptop.transfers, pi.id, as_its_own)))
    assert (head.error, bytes(block)) == ("unknown_transfer", b"")


def test_toward_an_older_node_long_mail_stays_in_its_envelope_and_files_are_refused_at_the_send(network):
    laptop, desk = network.mesh("laptop", "desk")
    with as_older_release(desk):
        network.settle()
        with refused("unsupported", "desk", "Upgrade"):
            laptop.send("ana", "bob@desk", attachments=FILE)
        laptop.send("ana", "bob@desk", LONG)
        network.settle()
    assert [message.body for message in desk.poll("bob")] == [LONG]
    assert not any(call.request.path == BLOCKS_PATH for call in network.calls)
    assert not list((laptop.home.path / "files").iterdir())


def test_an_older_hub_takes_long_mail_and_files_wait_for_another_way(network):
    hub, laptop, desk = through_hub(network)
    with as_older_release(hub):
        only(network, hub, laptop)
        long, file = laptop.send("ana", "bob@desk", LONG), laptop.send("ana", "bob@desk", attachments=FILE)
        network.settle()
        assert (laptop.status(long), laptop.status(file)) == ("relayed", "outbound")
        assert "hub runs a release that holds no files" in laptop.delivery(file)["last_error"]
        network.heal()
        only(network, hub, laptop, desk)
        network.settle()
    assert [(message.body, content(message)) for message in desk.poll("bob")] == [(LONG, []), ("hello", [DATA])]


def test_a_file_larger_than_its_share_of_the_nats_stream_follows_as_the_destination_reads(network):
    cluster, laptop, desk = through_nats(network, "[nats]\nstream_bytes = 800000")
    desk.stop()
    cluster.settle(20, 3)
    id = laptop.send("ana", "bob@desk", attachments=FILE)
    cluster.settle(4)
    delivery = laptop.delivery(id)
    assert (delivery["status"], "nats.stream_bytes" in delivery["last_error"]) == ("outbound", True)
    assert 190_000 < delivery["transfer"]["done"] < 270_000
    desk.start()
    cluster.settle(20, 2)
    assert (content(desk.poll("bob")[0]), laptop.status(id)) == ([DATA], "queued")


def test_a_block_that_nats_has_spoilt_is_published_again_and_no_other(network):
    cluster, laptop, desk = through_nats(network)
    desk.stop()
    laptop.send("ana", "bob@desk", attachments=FILE)
    cluster.settle(3)

    def blocks():
        return [index for index, (topic, _) in enumerate(cluster.log) if topic.startswith("blocks.")]

    published, (_, entry) = len(blocks()), cluster.log[blocks()[2]]
    cluster.log[blocks()[2]] = "spoilt", entry
    desk.start()
    cluster.settle(10, 3)
    assert (content(desk.poll("bob")[0]), len(blocks())) == ([DATA], published)
