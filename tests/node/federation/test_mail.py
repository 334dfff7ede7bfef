"""Mail between nodes, on the real protocol code."""

import contextlib
import dataclasses
import itertools
import json
import shutil
import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_comm.crypto.keys import key_id
from agent_comm.node.federation.wire import RawEnvelope, Sync
from agent_comm.node.mail import dead_letters, inbox, retention, status
from agent_comm.node.mesh import rotation
from support.network import Network, only, seal, through_hub


def test_a_message_crosses_and_its_ack_comes_back(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = laptop.send("ana", "bob@desk")
    assert laptop.status(id) == "outbound"
    network.settle()
    assert laptop.status(id) == "queued"
    assert [(m.id, m.from_agent) for m in desk.poll("bob")] == [(id, "ana@laptop")]
    network.settle()
    assert (laptop.status(id), desk.status(id)) == ("queued", "leased")
    desk.ack("bob", id)
    network.settle()
    assert laptop.status(id) == "acked"
    assert [device.value("SELECT count(*) FROM outbox") for device in (laptop, desk)] == [0, 0]


def replace_spool(device, backup=None):
    """By hand, while it is stopped."""
    device.stop()
    device.spool.close()
    for path in device.home.path.glob("coordination.db*"):
        if path.is_file():
            path.unlink()
    if backup:
        shutil.copy(backup, device.home.spool)
    device.open()
    device.start()


def back_up(device, path):
    with contextlib.closing(sqlite3.connect(device.home.spool)) as connection:
        connection.execute("VACUUM INTO ?", [str(path)])
    return path


def post(device, to, *items):
    """Delivers items that no honest node would make."""
    protocol = device.protocol
    envelope = seal(protocol.keys.identity, protocol.roster.mesh, to.id, to.protocol.keys.current.public, list(items))
    return hand(device, to, envelope)


def hand(device, to, envelope):
    to.protocol.refresh()
    return to.receive(device.id, Sync("", 1, [], envelopes=[RawEnvelope(envelope.to_bytes())]))


def item(id, body="hello", **content):
    content = {"from": "ana", "timestamp": "2026-01-30T14:30:22Z", "body": body, **content}
    return {"kind": "message", "id": id, "to": "bob", "ttl": 60, "content": content}


def answers(device):
    with device.spool.read() as db:
        return [
            json.loads(row[0]) for row in db.rows("SELECT content FROM outbox WHERE content IS NOT NULL ORDER BY seq")
        ]


def test_every_field_crosses_unchanged_even_when_json_makes_it_six_times_as_long(network):
    laptop, desk = network.mesh("laptop", "desk")
    options = {
        "subject": "Grüße",
        "priority": "urgent",
        "payload_type": "task_result",
        "payload_data": {"n": [1.5, None]},
    }
    id = laptop.send(
        "ana", "bob@desk", "\x01" * (2**20 - 100), conversation_id="c", metadata={"extra": {"a": 1}}, **options
    )
    network.settle()
    (got,) = desk.poll("bob")
    assert got == dataclasses.replace(
        status.find_message(laptop.spool, id), from_agent="ana@laptop", to_agent="bob", attempt=1
    )


@pytest.mark.parametrize("skew", [61, 86400, -86400])
def test_mail_flows_and_keeps_its_ttl_when_one_clock_is_off(network, skew):
    laptop, desk = network.mesh("laptop", "desk")
    desk.skew = skew
    there, back = laptop.send("ana", "bob@desk", ttl_hours=0.01), desk.send("bob", "ana@laptop", ttl_hours=0.01)
    network.settle()
    assert (laptop.status(there), desk.status(back)) == ("queued", "queued")
    network.settle(seconds=10)
    assert (laptop.status(there), desk.status(back)) == ("expired", "expired")


def test_a_remote_failure_gives_one_notice_and_a_retry_is_not_taken_for_a_repeat(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = laptop.send("ana", "bob@desk")
    network.settle()
    for _ in range(3):
        inbox.nack(desk.spool, "bob", desk.poll("bob")[0].id, "index locked")
    network.settle()
    assert [m.payload_data for m in laptop.poll("ana")] == [
        {"message_id": id, "to": "bob@desk", "status": "failed", "error": "index locked"}
    ]
    dead_letters.retry(laptop.spool, id)
    network.settle()
    assert (laptop.status(id), [m.id for m in desk.poll("bob")]) == ("queued", [id])


def test_held_back_receipts_give_unconfirmed_and_then_acked_but_never_expired(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = laptop.send("ana", "bob@desk", ttl_hours=1)
    laptop.tick()
    network.call(laptop, desk.id, "push")
    network.partition([laptop], [desk])
    desk.ack("bob", desk.poll("bob")[0].id)
    seen = []
    for step in range(8):
        if step == 4:
            network.heal()
        network.settle(1, 1500)
        seen.append(laptop.status(id))
    assert list(dict.fromkeys(seen)) == ["outbound", "unconfirmed", "acked"]
    assert [m.payload_data["status"] for m in laptop.poll("ana")] == ["unconfirmed"]


def test_mail_that_never_arrived_in_time_ends_as_expired_and_is_not_handed_out(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.stop()
    id = laptop.send("ana", "bob@desk", ttl_hours=1)
    network.settle(seconds=1000)
    assert laptop.status(id) == "unconfirmed"
    desk.start()
    network.settle(6)
    assert (laptop.status(id), desk.poll("bob"), len(laptop.poll("ana"))) == ("expired", [], 1)


def test_a_retry_that_never_arrived_still_comes_to_the_destinations_word(network):
    laptop, desk = network.mesh("laptop", "desk")
    id = laptop.send("ana", "bob@desk", ttl_hours=1)
    network.settle(seconds=1500)
    assert laptop.status(id) == "expired"
    desk.stop()
    dead_letters.retry(laptop.spool, id)
    network.settle(seconds=1500)
    assert laptop.status(id) == "unconfirmed"
    desk.start()
    network.settle(6)
    assert laptop.status(id) == "expired"


def test_a_repeat_after_cleanup_does_not_enter_the_inbox_and_other_content_is_a_conflict(network):
    laptop, desk = network.mesh("laptop", "desk")
    post(laptop, desk, item("m1"))
    desk.ack("bob", desk.poll("bob")[0].id)
    network.clock.advance(61)
    assert retention.cleanup(desk.spool) == 1
    post(laptop, desk, item("m1"), item("m1", "something else"))
    assert (desk.poll("bob"), desk.status("m1")) == ([], "acked")
    assert [(a["status"], "different message" in a["error"]) for a in answers(desk)] == [("failed", True)]


def test_mail_that_overtook_other_mail_is_still_read_in_its_senders_order(network):
    laptop, desk = network.mesh("laptop", "desk")
    for position in (3, 5, 1, 4, 2):
        post(laptop, desk, item(f"m{position}") | {"position": position})
    assert [m.id for m in desk.poll("bob")] == ["m1", "m2", "m3", "m4", "m5"]


def test_bad_and_unknown_items_are_answered_and_hold_up_nothing(network):
    laptop, desk = network.mesh("laptop", "desk")
    bad = [
        None,
        {"kind": "message"},
        item("m1", 7),
        item("m2", **{"from": "a@b"}),
        item("m3", **{"from": "agent-comm"}),
    ]
    post(laptop, desk, *bad, {"kind": "hologram", "id": "e1"}, item("m4", novelty=1, priority="cosmic") | {"new": 1})
    assert [(m.id, m.priority) for m in desk.poll("bob")] == [("m4", "normal")]
    assert [(a["id"], a["status"]) for a in answers(desk)] == [
        *[("m1", "failed"), ("m2", "failed"), ("m3", "failed"), ("e1", "unsupported")]
    ]


@given(st.data())
@settings(max_examples=150)
def test_no_value_in_any_field_of_an_item_stops_the_items_after_it(fuzzed_pair, data):
    laptop, desk, numbers = fuzzed_pair
    id, after = f"m{next(numbers)}", f"m{next(numbers)}"
    receipt = {"kind": "receipt", "id": id, "to": "bob", "epoch": "", "status": "acked", "generation": 0, "revision": 1}
    odd = data.draw(
        st.sampled_from([item(id), receipt, {"kind": "ask", "id": id, "to": "bob"}, {"kind": "x", "id": id}])
    )
    part = data.draw(st.sampled_from([odd, odd.get("content", odd)]))
    fields = [
        *part,
        "ttl",
        "after",
        "group",
        "depth",
        "payload_type",
        "payload_data",
        "metadata",
        "ttl_hours",
        "position",
    ]
    part[data.draw(st.sampled_from(fields))] = data.draw(
        st.sampled_from(
            [None, True, -1, 2**53 - 1, 2**70, 1e308, "", "#", "\x00", "x" * 5000, [], [[]], {}, {"a": None}]
        )
    )
    assert post(laptop, desk, odd, item(after)).confirmed
    assert after in [m.id for m in desk.poll("bob")]


@pytest.fixture(scope="module")
def fuzzed_pair(tmp_path_factory):
    with contextlib.closing(Network(tmp_path_factory.mktemp("fuzzed"))) as network:
        yield *network.mesh("laptop", "desk"), itertools.count()


def test_a_destination_with_lower_limits_fails_the_message_visibly(network):
    laptop = network.add("laptop")
    network.add("desk", laptop, config="[limits]\nmessage_bytes = 10\nrequest_bytes = 80000")
    ids = [laptop.send("ana", "bob@desk", body) for body in ("x" * 30000, "x" * 300000, "eleven long", "short")]
    network.settle()
    assert [laptop.status(id) for id in ids] == ["outbound", "failed", "failed", "queued"]
    assert "request_bytes" in laptop.delivery(ids[0])["last_error"]
    assert "message_bytes" in laptop.poll("ana")[0].body


def test_no_node_can_speak_for_another(network):
    laptop, desk, pi = network.mesh("laptop", "desk", "pi")
    id = laptop.send("ana", "bob@desk")
    epoch = desk.protocol.roster.epoch
    post(
        pi,
        laptop,
        {"kind": "receipt", "id": id, "to": "bob", "epoch": epoch, "status": "acked", "generation": 0, "revision": 9},
    )
    assert laptop.status(id) == "outbound"

    post(pi, desk, item("m1"))
    assert desk.poll("bob")[0].from_agent == "ana@pi"

    genuine = seal(
        laptop.protocol.keys.identity,
        laptop.protocol.roster.mesh,
        desk.id,
        desk.protocol.keys.current.public,
        [item("m2")],
    )
    own = seal(pi.protocol.keys.identity, genuine.mesh, desk.id, desk.protocol.keys.current.public, [item("m3")])
    taken_over = dataclasses.replace(genuine, origin=pi.id)
    taken_over = dataclasses.replace(taken_over, signature=pi.protocol.keys.identity.sign(taken_over._signed))
    forgeries = [dataclasses.replace(own, origin=laptop.id), taken_over]
    assert [hand(pi, desk, forged).refused[0].error for forged in forgeries] == ["bad_signature", "wrong_origin"]
    assert desk.poll("bob") == []


def test_nodes_that_are_never_online_together_talk_through_a_hub_that_is_wiped_midway(network):
    hub, laptop, desk = through_hub(network)
    only(network, hub, laptop)
    id = laptop.send("ana", "bob@desk")
    network.settle()
    assert laptop.status(id) == "relayed"
    for wiped_before in (desk, laptop):
        # The first wipe takes the message, and the second its ack.
        replace_spool(hub)
        only(network, hub, laptop)
        only(network, hub, desk)
        if wiped_before is desk:
            desk.ack("bob", *[m.id for m in desk.poll("bob")])
            network.settle()
    only(network, hub, laptop)
    assert (laptop.status(id), desk.status(id), desk.value("SELECT count(*) FROM messages")) == ("acked", "acked", 1)


def test_a_hub_lets_go_of_what_the_destination_has_confirmed(network):
    hub, laptop, desk = through_hub(network)
    laptop.send("ana", "bob@desk")
    network.settle(6)
    assert (len(desk.poll("bob")), hub.value("SELECT count(*) FROM held")) == (1, 0)
    assert (laptop.peers()["desk"]["online"], laptop.peers()["desk"]["via"]) == (True, "hub")
    desk.stop()
    network.settle(seconds=4)
    assert not laptop.peers()["desk"]["online"]


def test_a_hub_gets_nothing_while_the_destination_can_be_reached(network):
    hub, laptop, desk = through_hub(network)
    network.heal()
    network.settle()
    laptop.send("ana", "bob@desk")
    network.settle()
    assert (len(desk.poll("bob")), hub.value("SELECT count(*) FROM sqlite_sequence WHERE name = 'held'")) == (1, 0)


def test_a_big_message_that_waits_a_day_leaves_a_handful_of_copies_at_the_hub(network):
    hub, laptop, desk = through_hub(network)
    only(network, hub, laptop)
    id = laptop.send("ana", "bob@desk", "x" * 2**20, ttl_hours=48)
    for _ in range(24):
        network.settle(4, 900)
        # Its confirms outlive a restart, once the hub's word has reached it.
        network.settle(1)
        laptop.stop()
        laptop.start()
    assert 2 <= hub.value("SELECT count(*) FROM held") <= 5
    only(network, hub, desk)
    network.settle(6)
    assert [m.id for m in desk.poll("bob")] == [id]


def test_time_spent_at_a_hub_counts_against_the_ttl(network):
    hub, laptop, desk = through_hub(network)
    only(network, hub, laptop)
    short, long = laptop.send("ana", "bob@desk", ttl_hours=1), laptop.send("ana", "bob@desk", ttl_hours=3)
    network.settle()
    network.clock.advance(7200)
    only(network, hub, desk)
    assert (desk.status(short), desk.status(long)) == ("expired", "queued")


def test_a_hub_drops_what_it_has_held_for_thirty_days(network):
    hub, laptop, _ = through_hub(network)
    only(network, hub, laptop)
    laptop.send("ana", "bob@desk")
    network.settle()
    only(network, hub)
    network.settle(1, 29 * 86400)
    assert hub.value("SELECT count(*) FROM held") == 1
    network.settle(1, 2 * 86400)
    assert hub.value("SELECT count(*) FROM held") == 0


def test_mail_over_a_hubs_quota_waits_with_its_sender_who_is_told_why(network):
    hub, laptop, desk = through_hub(network, config="[limits]\norigin_bytes = 150000")
    only(network, hub, laptop)
    ids = []
    for _ in range(2):
        ids.append(laptop.send("ana", "bob@desk", "x" * 100000))
        network.settle()
    assert [laptop.status(id) for id in ids] == ["relayed", "outbound"]
    assert "origin_bytes" in laptop.peers()["hub"]["last_error"]
    desk.start()
    network.settle(6, 20)
    assert [m.id for m in desk.poll("bob")] == ids


def test_mail_in_flight_survives_a_key_rotation_and_old_keys_go_after_the_longest_ttl(network):
    hub, laptop, desk = through_hub(network)
    only(network, hub, laptop)
    before = laptop.send("ana", "bob@desk")
    network.settle()
    rotation.rotate(desk.spool)
    key = rotation.rotate(desk.spool)
    only(network, hub, desk)
    assert [m.id for m in desk.poll("bob")] == [before]
    only(network, hub, laptop)
    assert key_id(laptop.protocol.roster.cards[desk.id].key) == key
    only(network, desk)
    network.settle(1, 32 * 86400)
    # By now that key is a month old, and has been replaced in its turn.
    assert desk.protocol.keys.by_id.keys() == {key, desk.protocol.keys.current.id}


def test_an_envelope_sealed_to_a_lost_key_is_sealed_again(network):
    laptop, desk = network.mesh("laptop", "desk")
    rotation.rotate(desk.spool)
    for path in desk.home.keys.glob("retired-*"):
        path.unlink()
    id = laptop.send("ana", "bob@desk")
    laptop.tick()
    network.call(laptop, desk.id, "push")
    assert desk.poll("bob") == []
    network.settle()
    assert [m.id for m in desk.poll("bob")] == [id]


@pytest.mark.parametrize("changes_since", [0, 3])
def test_a_node_restored_by_hand_gets_its_unread_mail_again(network, tmp_path, changes_since):
    laptop, desk = network.mesh("laptop", "desk")
    backup, epoch = back_up(desk, tmp_path / "backup.db"), desk.protocol.roster.epoch
    for number in range(changes_since):
        desk.register(f"agent{number}")
        network.settle(2)
    done, unread = laptop.send("ana", "bob@desk"), laptop.send("ana", "bob@desk")
    network.settle()
    desk.ack("bob", desk.poll("bob", limit=1)[0].id)
    network.settle()
    replace_spool(desk, backup)
    network.settle(6)
    assert [m.id for m in desk.poll("bob")] == [unread]
    assert (laptop.status(done), laptop.status(unread)) == ("acked", "queued")
    assert (desk.protocol.roster.epoch != epoch) == bool(changes_since)


def test_a_sender_restored_by_hand_learns_what_became_of_its_mail(network, tmp_path):
    laptop, desk = network.mesh("laptop", "desk")
    id = laptop.send("ana", "bob@desk")
    network.settle()
    backup = back_up(laptop, tmp_path / "backup.db")
    desk.ack("bob", desk.poll("bob")[0].id)
    network.settle()
    replace_spool(laptop, backup)
    network.settle(3, 200)
    assert (laptop.status(id), desk.poll("bob")) == ("acked", [])
