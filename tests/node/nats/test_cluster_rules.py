"""The rules for NATS, on a stream in memory. No direct call is made."""

import random

import pytest

from agent_comm.crypto.encoding import dumps, loads
from agent_comm.crypto.keys import Identity
from agent_comm.crypto.records import Record
from agent_comm.node.agents import peer_list, registry
from agent_comm.node.mesh import admin
from agent_comm.node.nats import cluster, presence, publisher, record_sync, wire
from agent_comm.node.nats.wire import CARDS, ENVELOPE, MEMBERS, RECORDS, UnsignedMessage
from support import refused
from support.broker import MemoryCluster
from support.network import seal


@pytest.fixture
def nats(network):
    for device in network.mesh("laptop", "desk", "pi"):
        device.register("agent")
        device.stop()
        device.start()
    network.partition(*([device] for device in network.devices))
    made = MemoryCluster(network, random.Random(0))
    made.settle(5)
    return made


def post(nats, keys, draft):
    nats.append(
        draft.topic, draft.sign(keys, nats.network.devices[0].value("SELECT value FROM meta WHERE key = 'mesh'"), [])
    )


def online(device):
    return {name for name, peer in device.peers().items() if peer["online"]}


def knows(device, agent):
    return any(entry["address"] == agent for entry in registry.list_agents(device.spool)["agents"])


def test_mail_is_relayed_only_while_the_stream_holds_it(nats):
    laptop, desk, _ = nats.network.devices
    desk.stop()
    id = laptop.send("agent", "agent@desk", "x" * 100_000)
    nats.settle(2)
    assert laptop.status(id) == "relayed"

    nats.wipe()
    member = nats.member(laptop)
    member.do(member.check, member.check)
    assert laptop.status(id) == "outbound"
    nats.settle(2)
    assert laptop.status(id) == "relayed"

    laptop.stop()
    desk.start()
    nats.settle(2)
    assert [message.body for message in desk.poll("agent")] == ["x" * 100_000]


@pytest.mark.parametrize("loss", ["wipe", "overrun", "refilled"])
def test_an_ack_that_only_the_stream_held_is_asked_for_at_once(nats, loss):
    laptop, desk, _ = nats.network.devices
    id = laptop.send("agent", "agent@desk")
    nats.settle()
    assert laptop.status(id) == "queued"
    laptop.stop()
    nats.settle(4, 10)
    desk.ack("agent", desk.poll("agent")[0].id)
    nats.settle(1)
    # As if the half hour had passed for which a receipt stays in the outbox
    with desk.spool.write() as tx:
        tx.execute("DELETE FROM outbox")
    length = len(nats.log)
    nats.drop_oldest(length) if loss == "overrun" else nats.wipe()
    for _ in range(length * (loss == "refilled")):
        nats.append("elsewhere", b"other")
    laptop.start()
    nats.settle(4)
    assert laptop.status(id) == "acked"


def test_time_in_the_stream_counts_against_the_ttl_whatever_the_clocks_say(nats):
    laptop, desk, _ = nats.network.devices
    desk.stop()
    desk.skew = -5 * 86400
    short, long = (laptop.send("agent", "agent@desk", ttl_hours=hours) for hours in (1, 3))
    nats.settle(1)
    laptop.stop()
    nats.network.clock.advance(2 * 3600)
    desk.start()
    nats.settle(1)
    assert (desk.status(short), desk.status(long)) == ("expired", "queued")


def test_a_backlog_that_the_stream_cannot_hold_goes_ever_less_often_and_arrives_in_the_end(nats):
    laptop, desk, _ = nats.network.devices
    desk.stop()
    id, copies = laptop.send("agent", "agent@desk"), 0
    for _ in range(20):
        nats.settle(1, 10)
        copies += sum(topic == wire.mailbox(desk.id) for topic, _ in nats.log)
        nats.drop_oldest(len(nats.log))
    assert 2 <= copies <= 8
    desk.start()
    nats.settle(6)
    assert laptop.status(id) == "queued"


def test_junk_forgeries_and_copies_are_dropped_and_counted_and_mail_behind_them_arrives(nats):
    laptop, desk, pi = nats.network.devices
    known, inbox, stranger = desk.protocol.roster, wire.mailbox(desk.id), Identity()
    first = laptop.send("agent", "agent@desk")
    nats.settle()
    genuine = next(entry.data for topic, entry in nats.log if topic == inbox)
    forged = seal(stranger, known.mesh, desk.id, known.cards[desk.id].key, []).to_bytes()
    for data in (
        b"",
        b"\xff\n",
        b"[" * 100_000,
        forged,
        genuine,
        genuine[:-1],
        genuine.replace(b"envelope", b"envelopE"),
    ):
        nats.append(inbox, data)
    nats.append(CARDS, genuine)
    post(nats, stranger, UnsignedMessage(inbox, ENVELOPE, forged))
    post(nats, pi.protocol.keys.identity, UnsignedMessage(inbox, ENVELOPE, forged))
    post(
        nats,
        pi.protocol.keys.identity,
        UnsignedMessage(inbox, ENVELOPE, forged.replace(stranger.id.encode(), pi.id.encode())),
    )
    post(nats, pi.protocol.keys.identity, UnsignedMessage(MEMBERS, RECORDS, b"junk"))
    nats.append(
        inbox, UnsignedMessage(inbox, ENVELOPE, b"x" * 20_000).sign(pi.protocol.keys.identity, known.mesh, [1, 10**9])
    )
    second = laptop.send("agent", "agent@desk")
    nats.settle()
    assert [message.id for message in desk.poll("agent")] == [first, second]
    assert nats.member(desk).dropped() == {
        "malformed": 5,
        "replayed": 1,
        "bad_digest": 2,
        "bad_signature": 2,
        "misplaced": 2,
        "unknown_origin": 1,
    }


def test_a_strangers_request_to_join_with_an_unusable_card_holds_up_nothing(nats):
    laptop, desk, _ = nats.network.devices
    stranger, fields = Identity(), loads(desk.protocol.roster.cards[desk.id].record.text)
    card = Record.sign(stranger, "card", {**fields, "signer": stranger.id, "name": "no name!"})
    post(nats, stranger, UnsignedMessage(wire.mailbox(desk.id), wire.JOIN, dumps({"card": card.to_wire()}).encode()))
    id = laptop.send("agent", "agent@desk")
    nats.settle()
    assert laptop.status(id) == "queued"
    assert sum(nats.member(desk).dropped().values()) == 1


def test_what_a_node_that_is_online_leaves_unanswered_goes_again_soon(nats):
    laptop, desk, _ = nats.network.devices
    id = laptop.send("agent", "agent@desk")
    sender = nats.member(laptop)
    sender.do(*sender.steps)
    nats.member(desk).publisher.checkpoint.advance(wire.mailbox(desk.id), len(nats.log))
    nats.settle(3)
    assert laptop.status(id) == "relayed"
    nats.settle(6, 5)
    assert laptop.status(id) == "queued"


def test_nothing_published_hides_a_card_or_rolls_it_back(nats):
    laptop, desk, pi = nats.network.devices
    old = [entry.data for topic, entry in nats.log if topic == CARDS]
    keys = desk.protocol.keys.identity
    desk.stop()
    laptop.register("newcomer")
    nats.settle(2)
    card = pi.protocol.roster.cards[laptop.id].record
    laptop.stop()
    nats.wipe()
    spoilt = dumps({"records": [{**card.to_wire(), "signature": "A" * 86 + "=="}]}).encode()
    post(nats, keys, UnsignedMessage(CARDS, RECORDS, spoilt))
    nats.settle(5, 3)
    for data in (*old, b"junk"):
        nats.append(CARDS, data)
    pi.stop()
    desk.start()
    nats.settle(2)
    assert knows(desk, "newcomer@laptop")


@pytest.mark.parametrize("wiped", [False, True])
def test_a_revoked_node_stays_out_although_it_can_still_publish(nats, wiped):
    laptop, desk, thief = nats.network.devices
    known, keys = thief.protocol.roster, thief.protocol.keys
    desk.stop()
    thief.stop()
    admin.revoke(laptop.spool, "pi")
    nats.settle(1)
    if wiped:
        nats.wipe()
        nats.settle(2)
    for draft in record_sync.messages(known, [admin.revocation(known, keys, laptop.id)]):
        post(nats, keys.identity, draft)
    envelope = seal(keys.identity, known.mesh, desk.id, known.cards[desk.id].key, []).to_bytes()
    post(nats, keys.identity, UnsignedMessage(wire.mailbox(desk.id), ENVELOPE, envelope))
    # Nor does its revocation count when it lies there bare, or in a stranger's message.
    nats.append(MEMBERS, dumps(admin.revocation(known, keys, laptop.id).to_wire()).encode())
    for draft in record_sync.messages(known, [admin.revocation(known, keys, laptop.id)]):
        post(nats, Identity(), draft)
    desk.start()
    nats.settle()
    assert (list(desk.peers()), list(laptop.peers())) == (["laptop"], ["desk"])
    assert nats.member(desk).dropped()["revoked_origin"] >= 2


def test_mail_that_comes_before_its_senders_admission_is_read_again(nats):
    laptop, desk, _ = nats.network.devices
    late = nats.network.add("late", laptop)
    nats.network.partition(*([device] for device in nats.network.devices))
    id = late.send("agent", "agent@desk")
    sender, reader = nats.member(late), nats.member(desk)
    sender.do(sender.send)
    reader.do(reader.read_mail)
    assert reader.dropped()["unknown_origin"] and not desk.poll("agent")
    late.stop()
    nats.settle(2)
    assert [message.id for message in desk.poll("agent")] == [id]


def test_a_node_that_lost_its_spool_recovers_from_the_stream_and_is_no_clone(nats):
    laptop, desk, _ = nats.network.devices
    for number in range(5):
        desk.register(f"agent{number}")
        nats.settle(1)
    id = laptop.send("agent", "agent@desk")
    nats.settle()
    desk.stop()
    desk.spool.close()
    for file in desk.home.path.glob("coordination.db*"):
        file.unlink() if file.is_file() else None
    desk.open()
    desk.start()
    nats.settle(6)
    assert [message.id for message in desk.poll("agent")] == [id]
    assert set(desk.peers()) == {"laptop", "pi"} and "warning" not in peer_list.list_peers(desk.spool)
    assert laptop.protocol.roster.cards[desk.id].epoch == desk.protocol.roster.epoch


def test_a_relay_started_without_nats_no_longer_says_relayed(nats):
    laptop, desk, _ = nats.network.devices
    desk.stop()
    id = laptop.send("agent", "agent@desk")
    nats.settle(1)
    publisher.announce(laptop.spool, ())
    assert laptop.status(id) == "outbound"


@pytest.mark.parametrize("place", range(3))
def test_a_killed_node_goes_offline_and_stays_so_when_its_words_are_played_back(nats, place):
    dead, *rest = (devices := nats.network.devices)[place:] + devices[:place]
    names = {device.name for device in rest}
    nats.settle(8, 3)
    assert online(rest[0]) == {dead.name, rest[1].name}
    assert {peer["via"] for peer in rest[0].peers().values()} == {"NATS"}
    recorded = list(nats.said)
    dead.stop()
    for _ in range(20):
        nats.settle(1, 2)
        assert all(online(device) >= names - {device.name} for device in rest)
    assert [online(device) for device in rest] == [names - {device.name} for device in rest]

    # Relays that remember nothing
    for device in rest:
        device.stop()
        device.start()
    for number, said in enumerate(recorded):
        nats.say(*said)
        nats.settle(number % 4 == 0, 1)
        assert not any(dead.id in member.broker.online for member in nats.running())


def test_an_idle_node_hears_one_heartbeat_and_gives_one_answer_in_each_period(nats):
    nats.settle(4, 3)
    before = len(nats.said), len(nats.log)
    # In tenths of a period: after one long step, a node would find the caller silent before the caller had its turn.
    nats.settle(5 * 10, presence.PERIOD_SECONDS / 10)
    assert (len(nats.said) - before[0], len(nats.log) - before[1]) == (5 * 3, 0)


def test_a_member_does_not_follow_a_guests_heartbeat(network):
    member = network.add("member")
    guest = network.add("guest", member, guest=True)
    network.settle()
    member.stop()
    nats = MemoryCluster(network, random.Random(0))
    nats.settle(4)
    member.start()
    nats.settle(8, 3)
    del nats.said[:]
    nats.settle(1, presence.PERIOD_SECONDS)
    assert [topic for topic, _ in nats.said] == [presence.EVERYONE, wire.mailbox(member.id)]
    assert nats.member(guest).broker.online == {member.id}


def test_servers_are_read_as_people_type_them_and_never_with_a_password():
    assert cluster.servers([" NATS://A.example , b:5000,", "tls://[::1]/", "a.example:4222"]) == (
        "nats://a.example:4222",
        "nats://b:5000",
        "tls://[::1]:4222",
    )
    for wrong in ("http://a:4222", "nats://", "nats://a:port", "nats://a/path"):
        with refused("invalid_input", "NATS server's URL"):
            cluster.servers([wrong])
    for secret in ("nats://me:hun,ter2@a", "nats://a?token=hunter2"):
        with refused("invalid_input", "config.toml") as caught:
            cluster.servers([secret])
        assert "hun" not in caught.value.message
