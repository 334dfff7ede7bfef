"""Names, the registry, and what an address means."""

import pytest

from agent_comm.node import names, urls
from agent_comm.node.agents import registry
from agent_comm.node.mail import inbox, send, status
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import admin
from support import refused


@pytest.mark.parametrize(
    ("registered", "typed"),
    [
        ("Bob", " bOB "),
        ("Zoë", "ZOE\u0308"),
        ("straße", "STRASSE"),
        ("ｂｏｂ", "bob"),
        ("हिन्दी", "हिन्दी"),
        ("潮汐.1", "潮汐.1"),
    ],
)
def test_case_form_and_spaces_do_not_matter_in_a_name(spool, registered, typed):
    registry.register(spool, registered)
    send.send(spool, typed, Draft(typed, "to myself"))
    (message,) = inbox.poll(spool, typed)
    assert message.from_agent == message.to_agent == names.display_name(registered)
    assert registry.list_agents(spool)["count"] == 1


@pytest.mark.parametrize(
    "name", ["", " ", "-x", ".x", "a b", "a/b", "a\nb", "a~b", "a\x1b", "a\u202e", "x" * 65, None, 7]
)
def test_a_bad_name_is_refused(spool, name):
    with refused("invalid_name"):
        registry.register(spool, name)


def test_registering_again_keeps_what_is_left_out(spool):
    registry.register(spool, "bob", " code, MCP ,,code", device="desk", metadata={"model": "x"})
    assert registry.register(spool, "BOB").to_dict() | {"last_seen": 0, "address": 0} == {
        "agent_id": "bob",
        "capabilities": ["code", "MCP"],
        "transport": "sqlite",
        "device": "desk",
        "status": "active",
        "last_seen": 0,
        "metadata": {"model": "x"},
        "address": 0,
        **dict.fromkeys(("activity", "folder", "repo", "branch")),
    }
    assert [registry.list_agents(spool, wanted)["count"] for wanted in ("mcp", "mc")] == [1, 0]


def test_a_quiet_agent_turns_idle_then_offline_and_a_poll_revives_it(spool, clock):
    registry.register(spool, "bob")
    seen = []
    for seconds in (299, 2, 3600):
        clock.advance(seconds)
        seen.append(registry.list_agents(spool)["agents"][0]["status"])
    inbox.poll(spool, "bob")
    inbox.poll(spool, "stranger")
    assert [*seen, *(a["status"] for a in registry.list_agents(spool)["agents"])] == [
        "active",
        "idle",
        "offline",
        "active",
    ]


def test_a_mistyped_capability_is_refused_with_the_nearest(spool):
    registry.register(spool, "bob", "Review, deploy")
    registry.register(spool, "cy", "Review")
    with refused("unknown_agent", 'Did you mean "cap:Review"? See'):
        send.send(spool, "ana", Draft("cap:reviw", "hi"))


def test_a_deregistered_sender_can_still_be_answered(spool):
    registry.register(spool, "ana")
    send.send(spool, "worker", Draft("ana", "result"))
    registry.deregister(spool, "worker")
    sent = send.send(spool, "ana", Draft(inbox.poll(spool, "ana")[0].from_agent, "thanks"))
    assert "will wait" in sent.warning


def test_refusing_a_mistyped_name_does_not_read_all_mail_while_others_wait(spool):
    def steps():
        """Hundreds of SQLite's instructions."""
        counted = []
        spool._writer.set_progress_handler(lambda: counted.append(1), 100)
        with refused("unknown_agent", "Did you mean bob?"):
            send.send(spool, "ana", Draft("bbo", "hi"))
        return len(counted)

    registry.register(spool, "bob")
    send.send(spool, "ana", Draft("bob", "hi"))
    before = steps()
    send.send_many(spool, "ana", [Draft("bob", "hi")] * 1000)
    assert steps() <= before + 3


def test_a_bare_name_is_the_local_agent_else_the_only_remote_one(network):
    laptop, desk, pi = network.mesh("laptop", "desk", "pi")
    desk.register("bob")
    network.settle()
    assert send.send(laptop.spool, "ana", Draft("bob", "hi")).to == "bob@desk"
    with refused("unknown_agent", "Did you mean bob@desk?"):
        laptop.send("ana", "bbo")
    pi.register("bob")
    network.settle()
    with refused("ambiguous_address", "bob@desk", "bob@pi"):
        laptop.send("ana", "bob")
    laptop.register("bob")
    assert send.send(laptop.spool, "ana", Draft("bob", "hi")).to == "bob"


def test_an_agent_made_by_sending_hides_no_remote_one(network):
    laptop, desk = network.mesh("laptop", "desk")
    desk.register("bob")
    laptop.register("ana")
    network.settle()
    laptop.send("bob", "ana")
    with refused("ambiguous_address", "bob@laptop", "bob@desk"):
        laptop.send("ana", "bob")
    assert laptop.poll("ana")[0].from_agent == "bob@laptop"


def test_a_remote_send_warns_of_an_unregistered_agent_a_cut_ttl_and_a_stopped_relay(network):
    laptop, desk = network.mesh("laptop", "desk")
    laptop.stop()
    sent = send.send(laptop.spool, "ana", Draft("bob@desk", "hi", ttl_hours=24 * 365))
    for words in (
        "No agent bob is registered on desk",
        "cut to 30 days",
        f"agent-comm --home {laptop.home.path} serve",
    ):
        assert words in sent.warning
    laptop.start()
    network.settle()
    desk.register("bob")
    assert [m.id for m in desk.poll("bob")] == [sent.id]


def test_star_reaches_every_other_agent_on_member_nodes_and_shows_the_least_advanced(network):
    laptop, desk = network.mesh("laptop", "desk")
    visitor = network.add("visitor", laptop, guest=True)
    for device, agent in ((laptop, "ana"), (laptop, "cy"), (desk, "bob"), (desk, "di"), (visitor, "eve")):
        device.register(agent)
    network.settle()
    id = laptop.send("ana", "*")
    laptop.ack("cy", laptop.poll("cy")[0].id)
    assert laptop.status(id) == "outbound"
    network.settle()
    assert [d["recipient_agent_id"] for d in status.message_status(laptop.spool, id)["deliveries"]] == [
        "cy",
        "bob@desk",
        "di@desk",
    ]
    assert [m.to_agent for agent in ("bob", "di") for m in desk.poll(agent)] == ["*", "*"]
    assert (laptop.status(id), visitor.poll("eve")) == ("queued", [])


def test_cap_picks_a_live_agent_and_names_the_offline_ones_when_there_is_none(network):
    laptop, desk, pi = network.mesh("laptop", "desk", "pi")
    desk.register("bob", "Research")
    pi.register("cy", "research")
    network.settle()
    desk.stop()
    network.settle(seconds=5)
    assert {send.send(laptop.spool, "ana", Draft("cap:research", "hi")).to for _ in range(8)} == {"cy@pi"}
    pi.stop()
    network.settle(seconds=5)
    with refused("unknown_agent", "bob@desk", "cy@pi"):
        laptop.send("ana", "cap:research")


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("desk", "http://desk:8420"),
        (" 192.0.2.7:9000/ ", "http://192.0.2.7:9000"),
        ("fd00::1", "http://[fd00::1]:8420"),
        ("HTTPS://Desk.example.ts.net/comm/", "https://desk.example.ts.net/comm"),
        ("http://bücher.example", "http://xn--bcher-kva.example"),
    ],
)
def test_a_url_as_typed_becomes_a_base_url(typed, url):
    assert urls.base_url(typed) == url


@pytest.mark.parametrize(
    "typed", ["", "ftp://a", "http://a:99999", "http://u:p@a", "http://a/?q", "http://a b", "http://[x"]
)
def test_a_bad_url_is_refused(typed):
    with refused("invalid_input", "http://"):
        urls.base_url(typed)


def test_loopback_lan_and_tailnet_are_nearby_and_the_rest_is_not():
    nearby = [
        "127.0.0.1",
        "[::1]",
        "192.168.1.2",
        "10.0.0.1",
        "100.101.1.2",
        "[fd7a:115c::1]",
        "desk",
        "a.local",
        "a.b.ts.net",
    ]
    assert [host for host in [*nearby, "hub.example.org", "8.8.8.8"] if urls.is_nearby(f"http://{host}:1")] == nearby


def test_a_revoked_node_says_so_when_it_is_asked_to_send(network):
    laptop, desk = network.mesh("laptop", "desk")
    admin.revoke(laptop.spool, "desk")
    network.settle()
    with refused("unknown_node", "This node was revoked"):
        desk.send("bob", "ana@laptop")
    with refused("unknown_node", "See: agent-comm peers"):
        laptop.send("ana", "bob@desk")


def test_a_name_that_nobody_has_gets_a_suggestion_only_if_one_is_near(network):
    laptop, desk = network.mesh("laptop", "desk")
    laptop.register("ana"), desk.register("Bob"), desk.register("worker")
    network.settle()

    def warning(to):
        return send.send(laptop.spool, "ana", Draft(to, "hi")).warning.partition("The mail will wait.")[2]

    assert warning("bbo@desk") == warning("bob@laptop") == " Did you mean Bob@desk?"
    assert warning("coder@desk") == warning("human@laptop") == ""
    with refused("unknown_agent") as raised:
        laptop.send("ana", "humans")
    assert "Did you mean" not in raised.value.message
    with refused("unknown_agent", "Did you mean ana?"):
        registry.deregister(laptop.spool, "anna")
