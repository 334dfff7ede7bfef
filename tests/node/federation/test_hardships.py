"""Guests that misbehave, thieves, departures and narrow paths."""

from agent_comm.crypto.encoding import b64, dumps
from agent_comm.crypto.records import Record
from agent_comm.node.agents import peer_list, registry, rename
from agent_comm.node.federation import receiver
from agent_comm.node.federation.wire import RawEnvelope, Sync
from agent_comm.node.mail import dead_letters, inbox, status
from agent_comm.node.mesh import admin, roster
from agent_comm.node.mesh.membership import MEMBER, Admission
from support import refused
from support.network import seal


def merge_offered(device, peer, records):
    receiver.merge_records(device.spool, device.protocol.keys, device.protocol.roster, peer, records)


def with_guest(network, **options):
    desk = network.add("desk", **options)
    guest = network.add("visitor", desk, guest=True)
    network.settle()
    return desk, guest


def merge(device, *records):
    with device.spool.write() as tx:
        roster.merge(tx, list(records))


def test_a_card_that_another_process_might_fail_to_parse_is_not_stored(network):
    desk, guest = with_guest(network)
    known, identity = guest.protocol.roster, guest.protocol.keys.identity
    stored = []
    for depth in (139, 140, 800):
        fields = {**known.cards[known.me].record.content, "version": depth}
        text = dumps(fields)[:-1] + ',"x":' + "[" * depth + "]" * depth + "}"
        card = Record("card", text, b64(identity.sign(f"agent-comm/card/v1\n{text}".encode())))
        merge_offered(desk, guest.id, [card.to_wire()])
        stored.append(desk.value("SELECT count(*) FROM records WHERE id = ?", card.id))
    assert stored == [1, 0, 0]


def test_a_guest_cannot_make_the_mesh_keep_a_pile_of_farewells(network):
    laptop, desk = network.mesh("laptop", "desk")
    guest = network.add("visitor", desk, guest=True)
    network.settle()
    known, identity = guest.protocol.roster, guest.protocol.keys.identity
    for member in (laptop, desk):
        fields = {"mesh": known.mesh, "node": known.me, "keep": []}
        farewells = [
            Record.sign(identity, "revocation", {**fields, "x": f"{member.name}{n}" + "x" * 60_000}) for n in range(9)
        ]
        merge_offered(member, known.me, [record.to_wire() for record in farewells])
    guest.stop()
    network.settle(rounds=10)
    new = network.add("new", desk)
    assert (list(new.peers()), new.value("SELECT count(*) FROM records WHERE kind = 'revocation'")) == (
        ["desk", "laptop"],
        1,
    )


def test_revoking_with_invited_voids_a_node_that_has_admitted_the_revoker_again(network):
    desk, stolen = network.mesh("desk", "stolen")
    puppet = network.add("puppet", stolen)
    network.settle()
    merge(
        puppet, Admission.sign(puppet.protocol.keys.identity, puppet.protocol.roster.mesh, desk.id, "desk", MEMBER, "n")
    )
    network.settle()
    admin.revoke(desk.spool, "stolen", with_invited=True)
    assert list(desk.peers()) == []


def test_revoke_lists_every_node_that_stays_in_through_the_revoked_one(network):
    desk, stolen = network.mesh("desk", "stolen")
    middle = network.add("middle", stolen)
    network.add("puppet", middle)
    network.settle()
    merge(stolen, admin.revocation(stolen.protocol.roster, stolen.protocol.keys, middle.id))
    network.settle()
    result = admin.revoke(desk.spool, "stolen")
    assert result["kept"] == list(desk.peers()) == ["puppet"]


def test_acked_mail_is_not_called_failed_after_its_sender_leaves_and_joins_again(network):
    desk, laptop = network.mesh("desk", "laptop")
    id = laptop.send("ana", "bob@desk")
    laptop.tick()
    network.call(laptop, desk.id, "push")
    desk.ack("bob", *[m.id for m in desk.poll("bob")])
    assert desk.status(id) == "acked"
    laptop.stop()
    admin.revoke(desk.spool, "laptop")
    admin.replace_identity(laptop.spool)
    laptop.start()
    network.join(laptop, desk)
    network.settle(rounds=8)
    delivery = status.message_status(laptop.spool, id)["deliveries"][0]
    assert delivery["status"] == "unconfirmed", delivery["last_error"]
    with refused("not_retryable", "anew"):
        dead_letters.retry(laptop.spool, id)


def test_mail_to_the_new_name_of_a_deregistered_agent_gets_its_receipt(network):
    desk, laptop = network.mesh("desk", "laptop")
    desk.register("bob")
    rename.rename(desk.spool, "bob", "rob")
    registry.deregister(desk.spool, "rob")
    network.settle()
    id = laptop.send("ana", "rob@desk")
    network.settle()
    desk.ack("rob", *[m.id for m in desk.poll("rob")])
    network.settle(rounds=6, seconds=30)
    assert (desk.status(id), laptop.status(id)) == ("acked", "acked")


def test_unread_mail_on_a_revoked_node_comes_to_a_visible_end(network):
    desk, laptop = network.mesh("desk", "laptop")
    id = desk.send("ana", "bob@laptop")
    network.settle()
    laptop.stop()
    admin.revoke(desk.spool, "laptop")
    network.settle(rounds=3, seconds=86400)
    assert (desk.status(id), len(desk.poll("ana"))) == ("unconfirmed", 1)


def test_one_message_that_a_proxy_refuses_does_not_block_the_rest(network, monkeypatch):
    desk, laptop = network.mesh("desk", "laptop")
    network.blocked = {(desk, laptop)}
    deliver = network.deliver
    monkeypatch.setattr(
        network, "deliver", lambda a, b, request: None if len(request.body) > 2**20 else deliver(a, b, request)
    )
    laptop.send("ana", "bob@desk", "x" * 2**20)
    small = laptop.send("ana", "bob@desk")
    network.settle(rounds=20, seconds=60)
    assert laptop.status(small) == "queued"


def test_small_messages_reach_a_node_with_a_low_request_limit_through_a_hub(network):
    hub = network.add("hub", hub=True)
    laptop, pi = network.add("laptop", hub), network.add("pi", hub, config="[limits]\nrequest_bytes = 500000\n")
    network.blocked = {(laptop, pi), (pi, laptop)}
    network.settle()
    for _ in range(10):
        laptop.send("ana", "bob@pi", "x" * 50_000)
    network.settle(rounds=20, seconds=600)
    assert len(pi.poll("bob")) == 10


def test_a_notice_that_quotes_a_guest_is_marked(network):
    desk, guest = with_guest(network, config="max_attempts = 1\n")
    id = desk.send("ana", "eve@visitor")
    for _ in range(3):
        network.settle()
        guest.poll("eve")
        inbox.nack(guest.spool, "eve", id, "Words of the guest's choosing.")
    network.settle()
    [notice] = desk.poll("ana")
    assert (notice.guest, "guest's choosing" in notice.body) == (True, True)


def test_a_guests_items_other_than_mail_count_against_its_quota(network):
    desk, guest = with_guest(network, config="[limits]\norigin_bytes = 10000\n")
    items = [{"kind": "novel", "id": f"{n:0200}"} for n in range(1000)]
    envelope = seal(
        guest.protocol.keys.identity, guest.protocol.roster.mesh, desk.id, desk.protocol.keys.current.public, items
    )
    desk.receive(guest.id, Sync("", 1, [], envelopes=[RawEnvelope(envelope.to_bytes())]))
    assert 0 < desk.value("SELECT total(length(id)) FROM handled") <= 10000
    guest.stop()
    network.settle(rounds=2, seconds=40 * 86400)
    assert desk.value("SELECT count(*) FROM handled") == 0


def test_revoking_ones_own_inviter_with_its_invited_spares_only_ones_own_way_in(network):
    _, desk, other = network.mesh("stolen", "desk", "other")
    merge(other, Admission.sign(other.protocol.keys.identity, other.protocol.roster.mesh, desk.id, "desk", MEMBER, "n"))
    network.settle()
    desk.stop()
    desk.start()
    assert admin.revoke(desk.spool, "stolen", with_invited=True)["voided"] == ["other"]
    assert "warning" not in peer_list.list_peers(desk.spool)
