import pytest

from agent_comm.node.agents import registry, rename, secrets
from agent_comm.node.mail import access_admin, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.person import admin, inbox
from agent_comm.node.settings import DAY
from support import refused
from support.persons import Person
from support.teams import Agent


def sent(agent, to, **options):
    return send.send(agent.device.spool, agent.name, Draft(to, "hello", **options))


@pytest.mark.parametrize("address", ["human", " Human ", "@human", "HUMAN@home", "ada", "Ada@home"])
def test_human_is_the_only_person_of_the_mesh(network, apart, address):
    ada, bob = apart
    result = sent(bob, address)
    network.settle(2)
    assert (result.to, result.warning) == ("ada@home", None)
    assert [thread["id"] for thread in ada.threads()] == [result.id]


def test_human_without_a_person_says_how_to_add_one(network):
    with refused("unknown_agent", "person add NAME"):
        Agent(network.add("home"), "bob").send("human")


def test_several_persons_are_listed_and_one_can_be_picked_by_its_node(network, apart):
    _, bob = apart
    assert "ada@home" in admin.add(bob.device.spool, "ben")["warning"]
    with refused("ambiguous_address", "ben@desk", "ada@home"):
        bob.send("human")
    assert sent(bob, "human@home").to == "ada@home"
    assert [(p["address"], p["unread"]) for p in admin.listing(bob.device.spool)["persons"]] == [
        ("ben@desk", 0),
        ("ada@home", None),
    ]


def test_an_agent_already_called_human_keeps_its_name(network):
    home = network.add("home")
    human, bob = Agent(home, "human"), Agent(home, "bob")
    assert "human@home keeps the name" in admin.add(home.spool, "ada")["warning"]
    registry.register(home.spool, "human", ["again"])
    id = bob.send("human")
    assert [message.id for message in human.mail()] == [id]


def test_no_new_agent_can_take_the_name_human_from_a_person(anywhere):
    _, bob = anywhere
    spool = bob.device.spool
    for attempt in (
        lambda: registry.register(spool, "Human"),
        lambda: rename.rename(spool, "bob", "human"),
        lambda: send.send(spool, "human", Draft("bob", "yes")),
    ):
        with refused("name_taken", "person"):
            attempt()


@pytest.mark.parametrize("first_name", ["human", "cy"])
def test_an_agent_that_was_called_human_and_deregistered_cannot_take_the_name_back(network, first_name):
    home = network.add("home")
    Agent(home, "bob"), Agent(home, first_name).send("bob")
    rename.rename(home.spool, first_name, "human")
    registry.deregister(home.spool, "human")
    Person(home)
    with refused("name_taken", "person"):
        registry.register(home.spool, first_name)


def test_mail_for_human_on_a_node_without_a_person_is_refused_with_where_they_are(apart):
    with refused("unknown_agent", "ada@home"):
        apart[1].send("human@desk")


def test_mail_for_human_from_a_node_that_knows_of_no_person_fails_and_waits_for_no_agent(network):
    home, desk = network.mesh("home", "desk")
    id = Agent(desk, "bob").send("human@home")
    Person(home)
    network.settle(2)
    assert (desk.status(id), home.poll("human")) == ("failed", [])
    assert "by name" in desk.delivery(id)["last_error"]


def test_a_guests_person_is_not_human(network):
    home = network.add("home")
    visitor = network.add("visitor", home, guest=True)
    Person(visitor, "gus")
    network.settle()
    with refused("unknown_agent", "no person"):
        Agent(home, "bob").send("human")


def test_adding_again_changes_nothing(alone):
    ada, _ = alone
    assert admin.add(ada.device.spool, " ADA ") == {
        "success": True,
        "added": False,
        "name": "ada",
        "address": "ada@home",
        "unread": 0,
    }


def test_a_name_that_a_program_has_or_had_cannot_become_a_persons(network):
    home = network.add("home")
    Agent(home, "bob"), Agent(home, "gone").send("bob")
    registry.deregister(home.spool, "gone")
    rename.rename(home.spool, "bob", "robert")
    secrets.generate(home.spool, "signer")
    for name in ("bob", "robert", "gone", "signer", "agent-comm"):
        with refused("name_taken", "Choose another"):
            admin.add(home.spool, name)


def test_mail_that_waited_under_the_name_is_in_the_new_inbox(network):
    home = network.add("home")
    id = Agent(home, "bob").send("ada@home")
    assert [(thread["id"], thread["unread"]) for thread in Person(home).threads()] == [(id, 1)]


def test_a_removed_persons_mail_is_kept_for_them_and_from_agents(network, apart):
    ada, bob = apart
    id = bob.send("human")
    network.settle(2)
    assert "1 unread message waits" in admin.remove(ada.device.spool, "ada")["warning"]
    network.settle(2)
    with refused("unknown_agent"):
        bob.send("human")
    with refused("not_allowed"):
        ada.device.poll("ada")
    with refused("unknown_person"):
        ada.threads()
    assert [thread["id"] for thread in Person(ada.device).threads()] == [id]


def test_a_person_on_another_node_is_named_as_the_place_to_go(apart):
    _, bob = apart
    with refused("unknown_person", "Run this there: ada@home"):
        inbox.threads(bob.device.spool)


def test_mail_to_a_person_lasts_thirty_days_unless_its_sender_says(network, anywhere):
    ada, bob = anywhere
    usual, short = bob.send("human"), bob.send("human", ttl_hours=1)
    network.settle(2)
    network.settle(2, seconds=14.9 * DAY)
    network.settle(2)
    assert (bob.device.status(usual), bob.device.status(short)) == ("queued", "expired")
    network.clock.advance(DAY)
    assert ada.device.status(usual) == "expired"


def test_a_person_is_never_offline_and_gets_no_broadcast(network, anywhere):
    ada, bob = anywhere
    Agent(ada.device, "cy")
    network.settle(4, seconds=DAY)
    network.settle()
    assert bob.device.agents()["ada@home"]["status"] == "idle"
    assert sent(bob, "human").warning is None
    assert bob.device.delivery(bob.send("*"))["recipient_agent_id"].startswith("cy")
    network.settle(2)
    assert ada.unread() == 1


def test_access_rules_guard_a_person_too(network, anywhere):
    ada, bob = anywhere
    access_admin.add(ada.device.spool, "deny", "ada", [bob.address])
    id = bob.send("human")
    network.settle(2)
    assert (bob.device.status(id), ada.threads(), ada.unread()) == ("failed", [], 0)


def test_a_person_is_invited_to_no_space(anywhere):
    _, bob = anywhere
    bob.spaces.create("build")
    with refused("invalid_input", "Send them mail"):
        bob.spaces.invite("build", "human")
