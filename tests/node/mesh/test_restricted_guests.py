"""A guest that was invited with `--share`: what it sees, what it reaches, and when it cannot be invited."""

import random
from dataclasses import replace

import pytest

from agent_comm.node.agent_state import access as state_access
from agent_comm.node.agent_state import share_admin
from agent_comm.node.agents import access, peer_list, rename
from agent_comm.node.agents.directory import AgentRef
from agent_comm.node.mail import access_admin, send, status
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import admin, pairing
from agent_comm.node.wake import auto_names
from support import first_release, refused
from support.broker import MemoryCluster

HIDDEN = ("secret-plan", "secret-deploy", "secret-late", "secret-folder", "secret-skill", "secret-alias")


def leaks(*texts):
    return [word for word in HIDDEN if any(word.encode() in text for text in texts)]


def invite(device, *share):
    return pairing.invite(device.spool, guest=True, share=share)


def last_error(device, id):
    return status.message_status(device.spool, id)["deliveries"][0]["last_error"]


@pytest.mark.parametrize("way", ["directly", "through a hub", "through NATS"])
def test_no_hidden_name_reaches_the_guest_and_the_guest_reaches_no_hidden_agent(recording, way):
    network = recording
    laptop = network.add("laptop", hub=way == "through a hub")
    desk, upgraded = network.add("desk", laptop), network.add("upgraded", laptop)
    cluster = MemoryCluster(network, random.Random(0))
    settle = (lambda: cluster.settle(5, 6)) if way == "through NATS" else (lambda: network.settle(5, 6))
    laptop.register("secret-plan", "secret-skill")
    desk.register("secret-deploy")
    desk.register("helper", "review")
    rename.rename(desk.spool, "secret-deploy", "secret-alias")
    window = auto_names.claim(
        desk.spool, auto_names.Window("claude", "/secret-folder", auto_names.Process(1, "claude"))
    )
    settle()
    # For a time the mesh has a node of the first release, so that its cards list their agents in clear.
    first_release.downgrade(upgraded, laptop, desk)
    settle()
    assert "secret-plan" in desk.protocol.roster.cards[laptop.id].record.text
    upgraded.start()
    settle()

    guest = network.add("guest", laptop, share=["helper@desk"])
    guest.register("eve")
    if way == "through a hub":
        network.blocked = {(guest, desk), (desk, guest)}
    elif way == "through NATS":
        network.partition(*([device] for device in network.devices))
    desk.register("secret-late")
    settle()
    assert guest.agents().keys() == {"helper@desk", "eve@guest"}
    assert "eve@guest" in desk.agents() and guest.agents()["helper@desk"]["status"] == "active"

    asked = guest.send("eve", "helper@desk")
    settle()
    assert [message.id for message in desk.poll("helper")] == [asked]
    desk.send("helper", "eve@guest", "an answer", reply_to=asked)
    desk.send("secret-deploy", "*")
    with refused("not_allowed", "is not shared with the guest"):
        desk.send("secret-deploy", "eve@guest")
    settle()
    assert [message.body for message in guest.poll("eve")] == ["an answer"]
    wire = network.wire_of(guest) + b"".join(cluster.member(guest).connection.received if way == "through NATS" else [])
    assert b"helper" in guest.files() and leaks(guest.files(), wire) == []

    # Even by guessing, it cannot tell a hidden agent from one that does not exist.
    guesses = ("secret-plan@laptop", "secret-deploy@desk", "secret-alias@desk", "nobody@desk", f"{window.agent}@desk")
    ids = [guest.send("eve", address, reply_to=asked) for address in guesses]
    settle()
    assert {(guest.status(id), last_error(guest, id)) for id in ids} == {("failed", access.REFUSAL)}
    assert [device.value("SELECT count(*) FROM messages WHERE sender = 'eve'") for device in (laptop, desk)] == [0, 1]
    window.close()


def test_a_card_that_lists_agents_is_kept_from_the_guest_while_its_node_sleeps(recording):
    laptop, desk, old = recording.mesh("laptop", "desk", "old")
    laptop.register("helper")
    desk.register("secret-deploy")
    first_release.downgrade(old, laptop, desk)
    recording.settle()
    desk.stop()
    admin.revoke(laptop.spool, "old")
    guest = recording.add("guest", laptop, share=["helper"])
    recording.settle()
    assert "secret-deploy" in laptop.protocol.roster.cards[desk.id].record.text
    assert not laptop.protocol.has_news(guest.id)
    desk.start()
    recording.settle()
    assert desk.id in guest.protocol.roster.cards
    assert leaks(guest.files(), recording.wire_of(guest)) == []


def test_one_guest_learns_nothing_of_what_another_has(recording):
    laptop = recording.add("laptop")
    for name in ("helper", "secret-plan"):
        laptop.register(name)
    other = recording.add("other", laptop, share=["secret-plan"])
    other.register("secret-late")
    # It may say that it is a hub, and is then given what it cannot read.
    guest = recording.add("guest", laptop, hub=True, share=["helper"])
    recording.settle()
    assert (guest.agents().keys(), len(other.agents())) == ({"helper@laptop"}, 2)
    assert guest.value("SELECT count(*) FROM feeds WHERE audience = ?", other.id) > 0
    assert leaks(guest.files(), recording.wire_of(guest)) == []


def test_an_agents_own_node_can_show_it_to_the_guest_and_hide_it_again(network):
    laptop, desk = network.mesh("laptop", "desk")
    laptop.register("helper")
    desk.register("bob")
    guest = network.add("guest", laptop, share=["helper"])
    network.settle()
    access_admin.add(desk.spool, "allow", "bob", ["members", "*@guest"])
    access_admin.add(laptop.spool, "deny", "helper", ["guests"])
    network.settle()
    assert guest.agents().keys() == {"bob@desk"}
    with laptop.spool.read() as db:
        assert not access.is_hidden(db, AgentRef(desk.id, "bob"), guest.id)
    access_admin.clear(desk.spool, "bob")
    access_admin.clear(laptop.spool, "helper")
    network.settle()
    assert guest.agents().keys() == {"helper@laptop"}
    with laptop.spool.read() as db:
        assert access.is_hidden(db, AgentRef(desk.id, "bob"), guest.id)


def test_a_receipt_tells_no_name_that_an_agent_took_after_it_was_hidden(recording):
    laptop = recording.add("laptop")
    laptop.register("helper")
    guest = recording.add("guest", laptop, share=["helper"])
    id = guest.send("eve", "helper@laptop")
    recording.settle()
    access_admin.add(laptop.spool, "deny", "helper", ["guests"])
    rename.rename(laptop.spool, "helper", "secret-alias")
    laptop.ack("helper", laptop.poll("helper")[0].id)
    recording.settle()
    assert (guest.status(id), leaks(guest.files(), recording.wire_of(guest))) == ("acked", [])
    assert "is shared with this node" in send.send(guest.spool, "eve", Draft("helper@laptop", "again")).warning


def test_a_hidden_agents_state_is_not_shared_either(network, tmp_path):
    laptop = network.add("laptop")
    laptop.register("helper")
    guest = network.add("guest", laptop, share=["helper"])
    (folder := tmp_path / "state").mkdir()
    for agent in ("helper", "secret-plan"):
        share_admin.share(laptop.spool, agent, str(folder), ["*@guest"])
    with laptop.spool.read() as db:
        assert state_access.folder_of(db, "helper", AgentRef(guest.id, "eve"))
        with refused("not_shared"):
            state_access.folder_of(db, "secret-plan", AgentRef(guest.id, "eve"))


def test_a_later_invitation_can_add_rights_and_cannot_take_any(network):
    laptop, desk = network.mesh("laptop", "desk")
    for name in ("ana", "bob", "cy"):
        desk.register(name)
    network.settle()
    guest = network.add("guest", laptop, share=["ana"])
    for options, seen in (({"share": ["bob@desk"]}, 2), ({"guest": True}, 3)):
        network.join(guest, laptop, **options)
        network.settle()
        assert (len(guest.agents()), desk.peers()["guest"]["restricted"]) == (seen, seen < 3)
    with refused("already_in_mesh", "wider rights", "agent-comm leave"):
        network.join(guest, laptop, share=["ana"])


def test_a_share_follows_a_rename_and_waits_for_an_agent_that_is_not_there_yet(network):
    laptop = network.add("laptop")
    laptop.register("ana")
    rename.rename(laptop.spool, "ana", "Anna")
    invitation = invite(laptop, " @ANNA, later@Laptop ", "ana")
    assert invitation["share"] == ["Anna@laptop", "later@laptop"]
    assert "No agent later@laptop" in invitation["warning"] and "only Anna@laptop, later@laptop" in invitation["rights"]
    network.join(guest := network.add("guest"), laptop, token=invitation["token"])
    laptop.register("later")
    rename.rename(laptop.spool, "anna", "Annie")
    network.settle()
    assert guest.agents().keys() == {"Annie@laptop", "later@laptop"}


def test_an_invitation_says_what_is_wrong_with_its_share(network):
    laptop = network.add("laptop")
    laptop.register("ana")
    for address, code in (
        ("*", "invalid_input"),
        ("", "invalid_input"),
        ("anna", "unknown_agent"),
        ("a@b", "unknown_node"),
    ):
        with refused(code):
            invite(laptop, address)
    with refused("invalid_input", "Add --guest"):
        pairing.invite(laptop.spool, share=["ana"])
    access_admin.add(laptop.spool, "allow", "ana", ["members"])
    assert "keep the guest out" in invite(laptop, "ana")["warning"]
    access_admin.add(laptop.spool, "allow", "ana", ["guests"])
    assert "also see and reach ana@laptop" in invite(laptop, "bob@laptop")["warning"]
    assert "bridges included" in pairing.invite(laptop.spool, guest=True)["rights"]
    names = [f"{number:064}@laptop" for number in range(60)]
    with refused("limit_exceeded", "access allow"):
        invite(laptop, *names)
    # The longest share that is accepted, with the longest name, makes an admission that other nodes take.
    guest = network.add("guest")
    network.join(guest, laptop, share=names[:38], name="𠀀" * 64)
    assert peer_list.list_peers(guest.spool)["peers"]


def test_no_restricted_guest_is_admitted_beside_a_node_that_would_not_restrict_it(network):
    laptop, desk = network.mesh("laptop", "desk")
    laptop.register("ana")
    token, guest = invite(laptop, "ana")["token"], network.add("guest")
    first_release.downgrade(desk, laptop)
    for attempt in (lambda: invite(laptop, "ana"), lambda: network.join(guest, laptop, token=token)):
        with refused("unsupported", "desk would show the guest every agent"):
            attempt()
    desk.start()
    network.settle(6)
    network.join(guest, laptop, token=token)

    for token in (invite(laptop, "ana")["token"], pairing.invite(laptop.spool)["token"]):
        application = pairing.apply((old := network.add(f"old-{token[-8:]}")).spool, token)
        with refused("unsupported", "Upgrade it"):
            network.apply(
                old, laptop, replace(application, card=first_release.card_of(old, laptop.protocol.roster.mesh, 1))
            )
