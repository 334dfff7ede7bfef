"""The directory: complete, cheap, and right whichever way and in whatever order its records travel."""

import contextlib
import gc
import json
import random
import sqlite3
import weakref

import pytest

from agent_comm.crypto.encoding import b64
from agent_comm.crypto.keys import SharedKey, key_id, seal
from agent_comm.crypto.records import Record
from agent_comm.node.agents import registry, rename
from agent_comm.node.federation import housekeeping
from agent_comm.node.federation.wire import Sync
from agent_comm.node.mail import send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import admin, entries, feeds, rotation
from agent_comm.node.release import VERSION
from support import first_release
from support.broker import MemoryCluster

LEGAL_METADATA = {"notes": "x" * 8000}
# Above any generation that the clock gives
LATER = 10**14


def register_many(device, count, metadata=None):
    with device.spool.write() as tx:
        for number in range(count):
            registry.update(tx, f"agent-{number}", metadata=metadata)


def heartbeat(device, agent):
    with device.spool.write() as tx:
        registry.heartbeat(tx, agent)


def on(viewer, device):
    """What one device lists of another's agents, or of its own."""
    return {address: agent for address, agent in viewer.agents().items() if address.endswith(f"@{device.name}")}


def feed_records(recording, listener):
    heard = (body for call in recording.calls for _, to, body in call.bodies() if to is listener)
    return [record for body in heard for record in Sync.decode(body).records if feeds.is_feed(record)]


def own_records(device):
    with device.spool.read() as db:
        own = [feed for feed in feeds.held(db) if feed.origin == device.id]
        return [record.to_wire() for feed in own for record in feed.records(db, 0, 10**9)]


def test_a_peer_follows_every_kind_of_change(network):
    laptop, desk = network.mesh("laptop", "desk")
    changes = (
        lambda: registry.register(
            desk.spool, "Bob", ["review"], device="tower", metadata={"ü": [1]}, profile="listener"
        ),
        lambda: registry.register(desk.spool, "bob", ["plan"], transport="file"),
        lambda: rename.rename(desk.spool, "bob", "Robert"),
        lambda: network.clock.advance(registry.ACTIVE_SECONDS),
        lambda: network.clock.advance(registry.IDLE_SECONDS),
        lambda: heartbeat(desk, "bob"),
        lambda: registry.deregister(desk.spool, "robert"),
    )
    seen = []
    for change in changes:
        network.clock.now = float(int(network.clock.now))
        change()
        network.settle(2)
        assert on(laptop, desk) == on(desk, desk) not in seen[-1:]
        seen.append(on(laptop, desk))
    assert laptop.value("SELECT count(*) FROM aliases") == 0


def test_an_agent_goes_offline_on_peers_when_its_process_ends(network):
    laptop, desk = network.mesh("laptop", "desk")
    lock = registry.attach(desk.spool, "bob")
    network.settle(2)
    assert laptop.agents()["bob@desk"]["status"] == "active"
    lock.close()
    network.settle(2)
    assert laptop.agents()["bob@desk"]["status"] == "offline"


def test_a_status_that_the_clock_changed_is_taken_back_when_the_clock_is(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    for desk.skew, status in ((86400, "offline"), (0, "active")):
        network.settle(2)
        assert laptop.agents()["bob@desk"]["status"] == status


def test_agents_that_no_card_could_hold_are_all_known_and_all_get_a_broadcast(network):
    laptop, desk = network.mesh("laptop", "desk")
    register_many(desk, 100, LEGAL_METADATA)
    network.settle()
    assert [agent["metadata"] for agent in on(laptop, desk).values()] == [LEGAL_METADATA] * 100
    sent = send.send(laptop.spool, "ana", Draft("*", "hello"))
    assert (sent.warning, laptop.value("SELECT count(*) FROM deliveries")) == (None, 100)


def test_agents_beyond_the_limit_are_said_to_be_left_out_until_there_is_room(network, monkeypatch):
    monkeypatch.setattr(entries, "MAX_AGENTS", 5)
    laptop, desk = network.mesh("laptop", "desk")
    register_many(desk, 7)
    for restart in (False, True):
        if restart:
            desk.stop()
            desk.start()
        network.settle()
        assert len(on(laptop, desk)) == 5
        assert "desk (2 left out)" in registry.list_agents(laptop.spool)["warning"]
        assert "desk (2 left out)" in send.send(laptop.spool, "ana", Draft("*", "hello")).warning
    for address in list(on(laptop, desk))[:2]:
        registry.deregister(desk.spool, address)
    network.settle()
    assert on(laptop, desk).keys() == on(desk, desk).keys()
    assert "warning" not in registry.list_agents(laptop.spool)


def test_a_heartbeat_costs_each_peer_the_same_few_bytes_however_many_agents_there_are(recording):
    desk, *peers = recording.mesh("desk", "laptop", "pi", "server")
    costs = []
    for count in (10, 500):
        register_many(desk, count)
        recording.settle(3, 6)
        recording.calls.clear()
        heartbeat(desk, "agent-0")
        desk.tick()
        assert not any(desk.protocol.has_news(peer.id) for peer in peers), "it is worth no call of its own"
        recording.settle(3)
        for peer in peers:
            (record,) = feed_records(recording, peer)
            assert peer.agents()["agent-0@desk"]["last_seen"][:19] == desk.agents()["agent-0@desk"]["last_seen"][:19]
            costs.append(len(json.dumps(record)))
    assert max(costs) < min(costs) + 8 < 640


def test_a_feed_starts_over_before_it_grows_long(network):
    laptop, desk = network.mesh("laptop", "desk")
    for number in range(40):
        registry.register(desk.spool, "bob", metadata=LEGAL_METADATA | {"number": number})
        network.settle(1)
    network.settle(1)
    assert laptop.agents()["bob@desk"]["metadata"]["number"] == 39
    for device in (laptop, desk):
        assert device.value("SELECT total(length(text)) FROM feed_records") < 130_000


@pytest.mark.parametrize("is_hub", [True, False])
def test_agents_arrive_through_a_third_node_while_their_own_sleeps(network, is_hub):
    third = network.add("third", hub=is_hub)
    laptop, desk = network.add("laptop", third), network.add("desk", third)
    network.settle()
    laptop.stop()
    desk.register("bob")
    network.settle()
    desk.stop()
    laptop.start()
    network.settle()
    assert "bob@desk" in laptop.agents()


def test_a_joiner_and_its_inviter_know_all_agents_before_any_sync(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    network.settle()
    desk.stop()
    pi = network.add("pi")
    pi.register("cy")
    network.join(pi, laptop)
    for device in (laptop, pi):
        assert registry.list_agents(device.spool).keys() == {"count", "agents"}
        assert device.agents().keys() == {"bob@desk", "cy@pi"}
        assert {peer["release"] for peer in device.peers().values()} == {VERSION}


def test_a_reader_that_has_lost_a_feeds_key_with_its_own_is_given_it_again(network):
    laptop, desk = network.mesh("laptop", "desk")
    laptop.stop()
    desk.register("bob")
    desk.tick()
    rotation.rotate(laptop.spool)
    for path in laptop.home.keys.glob("retired-*"):
        path.unlink()
    laptop.start()
    network.settle()
    assert "bob@desk" in laptop.agents()


@pytest.mark.parametrize("has_met", [True, False])
def test_a_revoked_node_has_no_key_to_what_is_said_afterwards(network, has_met):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    network.settle()
    pi = network.add("pi", laptop)
    if has_met:
        network.settle()
    pi.stop()
    public_key = "SELECT key FROM feeds WHERE origin = ? AND audience = 'public'"
    stolen = pi.value(public_key, desk.id)
    assert stolen == desk.value(public_key, desk.id)
    admin.revoke(laptop.spool, "pi")
    network.settle()
    desk.register("cy")
    network.settle()
    assert laptop.value(public_key, desk.id) == desk.value(public_key, desk.id) != stolen
    assert laptop.value("SELECT count(*) FROM feeds WHERE origin = ?", pi.id) == 0


@pytest.mark.parametrize("seed", range(5))
def test_records_of_several_generations_give_the_same_agents_in_any_order(network, seed):
    laptop, desk = network.mesh("laptop", "desk")
    dice, records = random.Random(seed), []
    for step in range(30):
        name = f"agent-{dice.randrange(6)}"
        if f"{name}@desk" in desk.agents() and dice.random() < 0.4:
            registry.deregister(desk.spool, name)
        else:
            desk.register(name, f"skill-{step}")
        if step % 10 == 5:
            desk.stop()
            desk.start()
        network.clock.now = float(int(network.clock.now) + 1)
        desk.tick()
        records += own_records(desk)
    for record in dice.sample(records, len(records)):
        laptop.receive(desk.id, Sync("", 0, [], [record]))
    listed = [{a: agent["capabilities"] for a, agent in on(viewer, desk).items()} for viewer in (laptop, desk)]
    assert listed[0] == listed[1]


def test_a_node_that_was_rolled_back_while_it_ran_starts_a_new_epoch(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("ana")
    network.settle()
    epoch, length = desk.protocol.roster.epoch, desk.value("SELECT max(length) FROM feeds WHERE origin = ?", desk.id)
    desk.register("bob")
    network.settle()
    with desk.spool.write() as tx:
        tx.execute("DELETE FROM agents WHERE name = 'bob'")
        tx.execute("DELETE FROM own_entries WHERE name = 'bob'")
        tx.execute("DELETE FROM feed_records WHERE origin = ? AND seq >= ?", desk.id, length)
        tx.execute("UPDATE feeds SET length = min(length, ?) WHERE origin = ?", length, desk.id)
    desk.reset_protocol()
    network.settle()
    assert desk.protocol.roster.epoch != epoch
    assert on(laptop, desk).keys() == {"ana@desk"}


@pytest.mark.parametrize("peer_calls_first", [True, False])
@pytest.mark.parametrize("lost_starts", [1, 2])
def test_a_node_that_was_restored_by_hand_never_reuses_or_stays_below_a_lost_generation(
    network, lost_starts, peer_calls_first
):
    laptop, desk = network.mesh("laptop", "desk")
    network.blocked = {(desk, laptop) if peer_calls_first else (laptop, desk)}
    for number in range(6):
        desk.stop()
        with contextlib.closing(sqlite3.connect(":memory:")) as backup:
            desk.spool._writer.backup(backup)
            for _ in range(lost_starts):
                desk.start()
                network.settle(2)
                desk.stop()
            backup.backup(desk.spool._writer)
        epoch = laptop.protocol.roster.cards[desk.id].epoch
        desk.start()
        for place in "ab":
            housekeeping.moved(desk.spool, [f"http://{place}.invalid"])
        network.settle(3)
        desk.register(f"agent-{number}")
        network.settle(2, 3600)
        assert on(laptop, desk).keys() == on(desk, desk).keys()
        assert laptop.protocol.roster.cards[desk.id].epoch != epoch


def test_a_joiner_reads_a_sleeping_nodes_feed_that_did_not_fit_in_the_answer(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    register_many(laptop, 110, LEGAL_METADATA)
    network.settle(6)
    desk.stop()
    pi = network.add("pi", laptop)
    assert "bob@desk" not in pi.agents()
    network.settle(6)
    assert (len(pi.agents()), registry.list_agents(pi.spool).get("warning")) == (111, None)


def test_a_feed_to_which_there_is_no_key_yet_is_said_to_be_missing(network):
    laptop, desk, pi = network.mesh("laptop", "desk", "pi")
    network.partition([laptop], [desk, pi])
    desk.stop()
    desk.start()
    desk.register("late")
    network.settle()
    desk.stop()
    joiner = network.add("joiner", laptop)
    network.heal()
    network.settle(4, 20)
    assert "Not all agents of desk" in registry.list_agents(joiner.spool)["warning"]
    desk.start()
    network.settle()
    assert ("late@desk" in joiner.agents(), registry.list_agents(joiner.spool).get("warning")) == (True, None)


def forged(origin, reader, generation, seq, changes, audience="public", **fields):
    """A record that a node has signed by hand, with its key."""
    key, public = SharedKey(b"k" * 32), reader.protocol.keys.current.public
    body = {
        "keys": {key_id(public): b64(seal(public, key.secret))},
        "box": b64(key.encrypt(json.dumps(changes).encode())),
    }
    head = {"mesh": reader.protocol.roster.mesh, "audience": audience, "generation": LATER + generation, "seq": seq}
    return Record.sign(origin.protocol.keys.identity, feeds.FEED, head | body | fields).to_wire()


def test_a_bad_entry_box_or_signature_spoils_nothing_else(network):
    laptop, desk = network.mesh("laptop", "desk")
    agents = [{"name": "bad name", "status": "active"}, 7, {"name": "bob", "status": "dancing"}]
    theirs = forged(desk, laptop, 99, 3, {"agents": [{"name": "eve", "status": "active"}]})
    records = [
        forged(desk, laptop, 99, 0, {"agents": agents}),
        forged(desk, laptop, 99, 1, {}, box=b64(b"junk" * 20)),
        forged(desk, laptop, 99, 2, {"agents": [{"name": "cy", "status": "active"}], "seen": [7]}, whole=True),
        theirs | {"signature": forged(laptop, laptop, 99, 3, {})["signature"]},
    ]
    laptop.receive(desk.id, Sync("", 0, [], records))
    assert {address: a["status"] for address, a in laptop.agents().items()} == {"bob@desk": "idle", "cy@desk": "active"}
    laptop.receive(desk.id, Sync("", 0, [], [forged(desk, laptop, 99, 3, {}, box=b64(b"junk" * 20))]))
    assert "Not all agents of desk" in registry.list_agents(laptop.spool)["warning"]


def test_a_node_that_ignores_the_limits_fills_no_table(network, monkeypatch):
    monkeypatch.setattr(entries, "MAX_AGENTS", 10)
    laptop = network.add("laptop")
    guest = network.add("guest", laptop, guest=True)
    network.settle()
    for step in range(40):
        agents = [{"name": f"agent-{step}-{number}", "status": "active"} for number in range(5)]
        # The first half never ends a snapshot, and the second stays in one generation.
        generation, seq = (100 + step, 0) if step < 20 else (200, step - 20)
        records = [forged(guest, laptop, generation, seq, {"agents": agents}, to) for to in ("public", "members")]
        laptop.receive(guest.id, Sync("", 0, [], records))
        assert max(laptop.value(f"SELECT count(*) FROM {table}") for table in ("remote_agents", "remote_details")) <= 25
    assert "Not all agents of guest" in registry.list_agents(laptop.spool)["warning"]


def test_a_superseded_card_is_freed(network):
    laptop, desk = network.mesh("laptop", "desk")
    card = laptop.protocol.roster.cards[desk.id]
    held = weakref.ref(card), weakref.ref(card.record)
    del card
    rotation.rotate(desk.spool)
    network.settle()
    gc.collect()
    assert [reference() for reference in held] == [None, None]


def test_cards_list_agents_only_while_the_mesh_has_a_node_that_needs_that(network):
    laptop, desk, old = network.mesh("laptop", "desk", "old")
    desk.register("bob")
    network.settle()
    assert laptop.protocol.roster.cards[desk.id].agents() == []
    first_release.downgrade(old, laptop, agents=["cy"])
    network.settle()
    assert [agent.name for agent in laptop.protocol.roster.cards[desk.id].agents()] == ["bob"]
    assert (desk.agents().keys(), desk.peers()["old"]["release"]) == ({"bob@desk", "cy@old"}, "0.1.0")
    old.start()
    network.settle(6)
    assert laptop.protocol.roster.cards[desk.id].agents() == []
    assert laptop.agents().keys() == {"bob@desk"}


def test_a_cut_card_takes_no_agent_away_and_says_how_many_it_lacks(network):
    laptop, desk, pi, old = network.mesh("laptop", "desk", "pi", "old")
    pi.stop()
    register_many(desk, 100, LEGAL_METADATA)
    first_release.downgrade(old, desk)
    network.settle()
    desk.register("newest")
    network.settle(1)
    desk.tick()
    card = desk.protocol.roster.cards[desk.id]
    assert len(card.agents()) + card.omitted == 101 and card.omitted > 30
    pi.start()
    # As through a hub of the first release, which passes on no feeds
    for device in (laptop, pi):
        device.receive(desk.id, Sync("", 0, [], [card.record.to_wire()]))
    assert (len(on(laptop, desk)), len(on(pi, desk))) == (101, 101 - card.omitted)
    assert f"desk ({card.omitted} left out)" in registry.list_agents(pi.spool)["warning"]
    network.settle()
    assert (len(on(pi, desk)), registry.list_agents(pi.spool).get("warning")) == (101, None)


def test_through_nats_a_sleeping_nodes_agents_outlast_a_wipe(network):
    laptop, desk, pi = network.mesh("laptop", "desk", "pi")
    cluster = MemoryCluster(network, random.Random(0))
    cluster.settle()
    pi.stop()
    desk.register("bob")
    cluster.settle()
    desk.stop()
    cluster.wipe()
    cluster.settle(4, 5)
    laptop.stop()
    pi.start()
    cluster.settle()
    assert "bob@desk" in pi.agents()
    assert not any(b"bob" in entry.data for _, entry in cluster.log)


def test_nats_gets_heartbeats_in_batches_and_nothing_twice(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    cluster = MemoryCluster(network, random.Random(0))
    cluster.settle(6, 5)
    before = len(cluster.log)
    for _ in range(10):
        heartbeat(desk, "bob")
        cluster.settle(1, 5)
    assert 1 <= len(cluster.log) - before <= 3
    cluster.settle(2, 25)
    assert laptop.agents()["bob@desk"]["last_seen"][:19] == desk.agents()["bob@desk"]["last_seen"][:19]
    before = len(cluster.log)
    cluster.settle(4, 25)
    assert len(cluster.log) == before
