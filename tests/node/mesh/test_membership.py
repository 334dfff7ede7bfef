"""Who is in the mesh: the pure rule, and how it plays out between nodes."""

import contextlib
import shutil

from hypothesis import given, settings
from hypothesis import strategies as st

from agent_comm.crypto.keys import Identity
from agent_comm.crypto.records import Record
from agent_comm.node.agents import peer_list, registry
from agent_comm.node.bootstrap import open_spool
from agent_comm.node.federation.auth import Declined
from agent_comm.node.federation.wire import Sync
from agent_comm.node.home import Home
from agent_comm.node.mail import send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import admin, cards, identity, pairing, roster
from agent_comm.node.mesh.membership import GUEST, MEMBER, Admission, Membership, Revocation
from support import refused
from support.homes import open_home

KEYS = A, B, C, D, E, F = [Identity(bytes([number]) * 32) for number in range(1, 7)]
LETTERS = {key.id: letter for key, letter in zip(KEYS, "ABCDEF", strict=True)}
ROOT = Admission.sign(A, "", A.id, "a", MEMBER, "")


def admit(signer, node, role=MEMBER, name=None, nonce=""):
    return Admission.sign(signer, ROOT.id, node.id, name or LETTERS[node.id], role, nonce)


def revoke(signer, node, *keep):
    return Revocation.sign(signer, ROOT.id, node.id, [record.id for record in keep])


def members(*records):
    return "".join(sorted(LETTERS[node] for node in Membership(ROOT.id, [ROOT, *records]).nodes))


def test_voiding_is_transitive_and_a_voided_node_can_be_invited_again():
    ab, bc, cd = admit(A, B), admit(B, C), admit(C, D)
    assert members(ab, bc, cd, revoke(A, B, bc)) == "ACD"
    assert members(ab, bc, cd, revoke(A, B)) == "A"
    assert members(ab, bc, cd, revoke(A, B), admit(A, C)) == "ACD"


def test_keep_lists_intersect():
    ab, ac, bd, be = admit(A, B), admit(A, C), admit(B, D), admit(B, E)
    assert members(ab, ac, bd, be, revoke(A, B, bd, be), revoke(C, B, bd)) == "ACD"


def test_a_revocation_is_for_good_and_counts_though_its_signer_is_out():
    ab, ac = admit(A, B), admit(A, C)
    assert members(ab, revoke(A, B), admit(A, B, nonce="again")) == "A"
    assert members(ab, ac, revoke(A, B), revoke(B, A, ab, ac)) == "C"


def test_guests_outsiders_and_cycles_admit_and_revoke_nobody_but_a_guest_can_leave():
    guest = admit(A, B, GUEST)
    assert members(guest, admit(B, C), revoke(B, A), admit(D, E), admit(E, D), revoke(D, A)) == "AB"
    assert members(guest, revoke(B, B)) == "A"
    assert members(Admission.sign(A, "another mesh", B.id, "b", MEMBER, "")) == "A"


def test_a_second_admission_can_neither_demote_nor_rename():
    mesh = Membership(ROOT.id, [ROOT, admit(A, B), admit(A, C), admit(C, B, GUEST, "mud"), admit(C, A, GUEST, "mud")])
    assert [(mesh.role(node.id), mesh.name(node.id, own)) for node, own in ((A, "a"), (B, "b"))] == [
        (MEMBER, "a"),
        (MEMBER, "b"),
    ]
    assert mesh.name(C.id, "a") == "c"


@st.composite
def histories(draw):
    key, records = st.sampled_from(KEYS), [ROOT, admit(A, B)]
    for _ in range(draw(st.integers(0, 9))):
        records.append(
            admit(draw(key), draw(key), draw(st.sampled_from([MEMBER, MEMBER, GUEST])), draw(st.sampled_from("xyz")))
        )
    for _ in range(draw(st.integers(0, 3))):
        records.append(revoke(draw(key), draw(key), *draw(st.lists(st.sampled_from(records), max_size=5))))
    return records


def listing(mesh):
    return sorted((node, mesh.name(node), mesh.role(node)) for node in mesh.nodes)


@given(histories(), st.data())
@settings(max_examples=120)
def test_the_same_records_in_any_order_give_the_same_member_list(tmp_path_factory, records, data):
    shuffled = data.draw(st.permutations(records + records[:2]))
    expected = listing(Membership(ROOT.id, records))
    assert listing(Membership(ROOT.id, shuffled)) == expected

    # The same through a spool, one record at a time. As in sync, what a node lacks is offered again.
    folder = tmp_path_factory.getbasetemp() / "any-order"
    with contextlib.closing(open_home(folder)) as spool, spool.write() as tx:
        roster.reset(tx, ROOT.id)
        known, before = roster.Roster(tx), None
        while before != known.records:
            before = known.records
            for record in shuffled:
                if record.id[: roster.SHORT_ID] not in known.records:
                    known = roster.merge(tx, known.news_in([record.to_wire()]))
        assert listing(known.membership) == expected


def names(device):
    return sorted(device.peers())


def offer(device, to, *records):
    to.protocol.refresh()
    with contextlib.suppress(Declined):
        to.receive(device.id, Sync("", 1, [], [record.to_wire() for record in records]))
    to.protocol.refresh()


def test_one_join_admits_to_nodes_that_were_off_even_if_the_inviter_then_sleeps(network):
    a, b = network.mesh("a", "b")
    b.stop()
    c = network.add("c", a)
    a.stop()
    b.start()
    id = c.send("cy", "bob@b")
    network.settle()
    (message,) = b.poll("bob")
    reply = b.send("bob", message.from_agent, reply_to=id)
    network.settle()
    assert (names(b), [m.id for m in c.poll("cy")]) == (["a", "c"], [reply])


def test_a_revoked_node_stays_out_everywhere_and_is_told(network):
    a, b, c = network.mesh("a", "b", "c")
    c.stop()
    waiting = a.send("ana", "bob@b")
    admin.revoke(a.spool, "B")
    network.settle()
    assert "revoked" in peer_list.list_peers(b.spool)["warning"]
    c.start()
    network.settle()
    assert [names(a), names(b), names(c)] == [["c"], [], ["a"]]
    assert (a.status(waiting), b.poll("bob")) == ("unconfirmed", [])
    with refused("unknown_node", "no longer"):
        c.send("cy", "bob@b")
    with refused("revoked", "leave"):
        network.join(b, c)


def test_a_hub_and_a_destination_drop_what_a_revoked_node_sent(network):
    hub = network.add("hub", hub=True)
    thief, desk = network.add("thief", hub), network.add("desk", hub)
    network.settle()
    desk.stop()
    thief.send("x", "bob@desk")
    network.settle(seconds=4)
    admin.revoke(desk.spool, "thief")
    assert hub.value("SELECT count(*) FROM held") == 1
    desk.start()
    network.settle()
    assert (desk.poll("bob"), hub.value("SELECT count(*) FROM held")) == ([], 0)


def test_two_nodes_revoke_each_other_across_a_partition_and_the_rest_agree(network):
    a, b, c, d = network.mesh("a", "b", "c", "d")
    network.partition([a, c], [b, d])
    admin.revoke(a.spool, "b")
    admin.revoke(b.spool, "a")
    network.settle()
    assert (names(c), names(d)) == (["a", "d"], ["b", "c"])
    network.heal()
    network.settle()
    assert [names(a), names(b), names(c), names(d)] == [[], [], ["d"], ["c"]]
    assert {device.protocol.roster.membership.nodes for device in (a, b, c, d)} == {frozenset({c.id, d.id})}


def test_a_thief_cannot_come_back_under_a_new_key_or_evict_from_outside(network):
    a, thief, c = network.mesh("a", "thief", "c")
    network.partition([a, c], [thief])
    admin.revoke(a.spool, "thief")
    puppet = network.add("puppet", thief)
    network.partition([a, c], [thief, puppet])
    network.settle()
    admin.revoke(puppet.spool, "a")
    admin.revoke(thief.spool, "c")
    for caller in (thief, puppet):
        caller.protocol.refresh()
        offer(caller, c, *caller.protocol.roster.records.values())
    network.heal()
    network.settle()
    assert (names(a), names(c)) == (["c"], ["a"])


def test_revoking_keeps_those_it_invited_unless_asked_and_a_voided_node_can_join_again(network):
    a, b = network.mesh("a", "b")
    c = network.add("c", b)
    d = network.add("d", c)
    network.settle()
    assert admin.revoke(a.spool, "b")["kept"] == ["c", "d"]
    assert admin.revoke(a.spool, "c", with_invited=True)["voided"] == ["d"]
    network.settle()
    assert (names(a), "void" in peer_list.list_peers(d.spool)["warning"]) == ([], True)
    network.join(d, a)
    network.settle()
    assert (names(a), names(d), "warning" in peer_list.list_peers(d.spool)) == (["d"], ["a"], False)


def test_a_guest_can_neither_admit_nor_revoke_even_by_signing_the_records_itself(network):
    a, b = network.mesh("a", "b")
    guest = network.add("guest", a, guest=True)
    network.settle()
    with refused("not_allowed", "guest"):
        pairing.invite(guest.spool)
    with refused("not_allowed", "guest"):
        admin.revoke(guest.spool, "b")
    key, mesh = guest.protocol.keys.identity, a.protocol.roster.mesh
    forged = [Admission.sign(key, mesh, node, "x", MEMBER, "") for node in (F.id, key.id)]
    offer(guest, a, *forged, Revocation.sign(key, mesh, b.id, []))
    assert {name: peer["role"] for name, peer in a.peers().items()} == {"b": "member", "guest": "guest"}


def test_a_guests_agents_need_full_addresses_and_their_mail_is_marked_and_bounded(network):
    a = network.add("a", config="[limits]\norigin_bytes = 5000")
    guest = network.add("guest", a, guest=True)
    a.register("ana", "research")
    guest.register("eve", "spying")
    network.settle()
    for address in ("eve", "cap:spying", "*"):
        with refused("unknown_agent"):
            a.send("ana", address)
    for address in ("*", "cap:research"):
        with refused("not_allowed", "named agents"):
            guest.send("eve", address)
    ids = [guest.send("eve", "ana@a", "x" * 3000) for _ in range(2)]
    a.send("ana", "eve@guest")
    network.settle()
    assert [guest.status(id) for id in ids] == ["queued", "failed"]
    assert [m.to_dict().get("guest") for m in a.poll("ana")] == [True]
    assert [m.guest for m in guest.poll("eve") if not m.notice] == [False]


def test_a_card_speaks_only_for_its_own_node(network):
    a, b, c = network.mesh("a", "b", "c")
    theirs = b.protocol.roster.cards[b.id].record
    with c.spool.read() as db:
        description = cards.describe(db, c.protocol.keys) | {
            "name": "b",
            "feed": [10**14, 1],
            "agents": [{"name": "bob", "status": "active"}, 7],
        }
    own = cards.sign(c.protocol.keys, a.protocol.roster.mesh, 99, description)
    offer(c, a, Record("card", own.text.replace(c.id, b.id), own.signature), own)
    assert a.protocol.roster.cards[b.id].record == theirs
    assert [agent["address"] for agent in registry.list_agents(a.spool)["agents"]] == ["bob@c"]


def test_a_name_admitted_twice_at_once_is_an_error_that_lists_both_and_replies_still_arrive(network):
    a, b = network.mesh("a", "b")
    one, two = network.add("one"), network.add("two")
    network.join(one, a, name="twin")
    network.join(two, b, name="twin")
    network.settle()
    spellings = sorted(f"twin~{device.id[:8]}" for device in (one, two))
    assert names(a) == ["b", *spellings]
    with refused("ambiguous_address", *spellings):
        a.send("ana", "bob@twin")
    id = two.send("bob", "ana@a")
    network.settle()
    a.send("ana", a.poll("ana")[0].from_agent)
    a.send("ana", "bob@twin", reply_to=id)
    network.settle()
    assert (len(one.poll("bob")), len(two.poll("bob"))) == (0, 2)


def test_an_invitation_works_once_for_fifteen_minutes_and_a_refusal_does_not_use_it(network):
    a, b, c = network.add("a"), network.add("b"), network.add("c")

    def join(device, token, name=None):
        application = pairing.apply(device.spool, token, name)
        answer = pairing.admit(a.spool, a.protocol.keys, device.id, application.body)
        return pairing.complete(device.spool, application, answer, "http://a.invalid")

    token, late = pairing.invite(a.spool)["token"], pairing.invite(a.spool)["token"]
    with refused("name_taken", "--name"):
        join(b, token, "A")
    with refused("invitation_own"):
        join(a, token)
    network.clock.advance(899)
    assert join(b, token)["peers"] == ["a"]
    network.clock.advance(2)
    assert join(b, token)["peers"] == ["a"]
    with refused("invitation_used"):
        join(c, token)
    with refused("invitation_expired"):
        join(c, late)
    with refused("already_in_mesh", "leave"):
        join(b, pairing.invite(c.spool)["token"])
    with refused("already_in_mesh"), b.spool.write() as tx:
        identity.rename(tx, "other")
    assert (names(a), names(c)) == (["b"], [])


def test_starting_afresh_keeps_the_mail_and_a_reply_never_goes_to_a_namesake(network):
    a, b = network.mesh("a", "b")
    old, id = b.id, b.send("bob", "ana@a")
    a.send("ana", "bob@b", "kept")
    network.settle()
    admin.revoke(a.spool, "b")
    admin.replace_identity(b.spool)
    assert b.id != old
    kept, notice = b.poll("bob")
    assert (kept.body, kept.from_agent, notice.reply_to, "retry" in notice.body) == ("kept", "ana@a", id, False)
    network.join(b, a)
    network.settle()
    assert a.poll("ana")[0].from_agent == f"bob@b~{old[:8]}"
    with refused("unknown_node", "no longer"):
        a.send("ana", "bob@b", reply_to=id)
    assert send.send(a.spool, "ana", Draft("bob@b", "hello again")).to == "bob@b"


def test_a_spool_federates_only_with_its_own_home(network, tmp_path):
    a, b = network.add("a"), network.add("b")
    with contextlib.closing(open_spool(Home(a.home.path, tmp_path / "second.db"))) as second:
        send.send(second, "ana", Draft("ana", "local mail works"))
        with refused("wrong_spool", "AGENT_COMM_DB_PATH"), second.read() as db:
            identity.load_keys(db)
    shutil.copy(a.home.keys / "identity.pem", b.home.keys)
    with refused("wrong_spool", "leave"), b.spool.read() as db:
        identity.load_keys(db)
    shutil.rmtree(b.home.keys)
    with refused("keys_unusable", "leave"), b.spool.read() as db:
        identity.load_keys(db)
    admin.replace_identity(b.spool)
    network.join(b, a)
    assert names(b) == ["a"]
