"""Agents that answer each other without `reply_to` are halted, and long conversations that are no ring are not."""

import itertools

import pytest

from agent_comm import AgentCommError
from agent_comm.node import release
from agent_comm.node.agents.directory import Peer
from agent_comm.node.mail import hops, queries, responder
from support import refused
from support.persons import Person

LIMIT = 6
CONFIG = f"[limits]\nreply_depth = {LIMIT}"
TALK = {"conversation_id": "talk"}
LONG = 3 * LIMIT


@pytest.fixture
def home(network):
    home = network.add("home", config=CONFIG)
    for name in "abc":
        home.register(name)
    return home


def read(device, agent, **options):
    taken = device.poll(agent, **options)
    device.ack(agent, *(message.id for message in taken))
    return taken


def hops_until_halted(network, ring, at_most=10 * LIMIT):
    """How many messages a ring of (device, agent, address) sends, each on reading the last. None if it goes on."""
    for sent, (device, agent, onward) in enumerate(itertools.islice(itertools.cycle(ring), at_most)):
        assert bool(read(device, agent)) == bool(sent)
        try:
            device.send(agent, onward, **TALK)
        except AgentCommError as error:
            assert (error.code, "answering each other forever" in error.message) == ("limit_exceeded", True)
            return sent
        network.settle()
    return None


@pytest.fixture
def mixed(network, home, monkeypatch):
    """`home` and `old`, whose release gives no depth to mail without `reply_to`."""
    depth, supports = hops.depth, Peer.supports
    monkeypatch.setattr(Peer, "supports", lambda p, what: supports(p, what) and (p.name, what) != ("old", release.HOPS))
    monkeypatch.setattr(hops, "depth", lambda db, *key: 0 if db.meta("name") == "old" else depth(db, *key))
    old = network.add("old", home, config=CONFIG)
    old.register("x"), old.register("y")
    network.settle()
    return home, old


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_a_ring_is_halted_where_a_chain_of_replies_would_be(network, home, names):
    ring = [(home, agent, onward) for agent, onward in zip(names, names[1:] + names[0], strict=True)]
    assert hops_until_halted(network, ring) == LIMIT + 1


def test_a_ring_across_nodes_is_halted_just_as_soon(network, home):
    far = network.add("far", home, config=CONFIG)
    far.register("x")
    network.settle()
    assert hops_until_halted(network, [(home, "a", "x"), (far, "x", "b"), (home, "b", "a")]) == LIMIT + 1


@pytest.mark.parametrize(("onward", "says_ok"), [("reply_to", False), ("conversation_id", True)])
def test_a_ring_is_halted_though_one_of_it_uses_reply_to(home, onward, says_ok):
    home.send("a", "b", **TALK)
    with refused("limit_exceeded", "answering each other forever"):
        for _ in range(LONG):
            id = read(home, "b")[-1].id
            home.send("b", "c", **({"reply_to": id} if onward == "reply_to" else TALK))
            if says_ok:
                home.send("b", "a", "OK", reply_to=id)
            for agent, following in ("ca", "ab"):
                read(home, agent)
                home.send(agent, following, **TALK)


def test_a_ring_of_pools_is_halted(network, home):
    home.register("a", "first"), home.register("b", "second")
    assert hops_until_halted(network, [(home, "a", "pool:second"), (home, "b", "pool:first")]) == LIMIT + 1


def test_a_ring_that_forks_is_halted_though_its_agents_fall_ever_further_behind(network):
    home = network.add("home")
    for name in "abc":
        home.register(name)
    home.send("a", "*", **TALK)
    with refused("limit_exceeded", "from agent to agent 100 times", "start a new conversation"):
        for agent in "bca" * 50:
            read(home, agent, limit=1)
            home.send(agent, "*", **TALK)


def test_a_halted_agent_can_still_tell_the_person_whose_word_starts_the_count_again(network, home):
    ada = Person(home)
    assert hops_until_halted(network, [(home, "a", "b"), (home, "b", "a")]) == LIMIT + 1
    home.send("b", "human", "We were halted.", **TALK)
    ada.send("b", "Go on", **TALK)
    read(home, "b")
    home.send("b", "a", **TALK)


def test_a_conversation_that_a_person_keeps_going_is_not_halted_on_any_node(network, home):
    far = network.add("far", home, config=CONFIG)
    far.register("x")
    ada = Person(home)
    network.settle()
    for _ in range(LIMIT):
        ada.send("a", "Ask x again", **TALK)
        for device, agent, onward in ((home, "a", "x"), (far, "x", "a")):
            read(device, agent)
            device.send(agent, onward, **TALK)
            network.settle()


def test_a_stream_is_not_halted_nor_is_any_stage_or_bridge_that_passes_it_on(home):
    home.register("d")
    for _ in range(LONG):
        home.send("a", "b", **TALK)
        for agent, onward in ("bc", "cd"):
            read(home, agent)
            home.send(agent, onward, **TALK)
        (last,) = home.poll("d")
        responder.check_chain(home.spool, "d", last)
        responder.answer(home.spool, "d", last, responder.Reply("done"))
        (result,) = home.poll("c")
        responder.check_chain(home.spool, "c", result)
        home.ack("c", result.id)


@pytest.mark.long
def test_a_stream_to_or_from_an_older_node_is_not_halted(network, mixed):
    home, old = mixed
    for _ in range(LONG):
        old.send("x", "a", **TALK)
        network.settle()
        for agent, onward in ("ab", "by"):
            read(home, agent)
            id = home.send(agent, onward, **TALK)
    network.settle()
    with old.spool.read() as there, home.spool.read() as here:
        assert (queries.header(here, id)["depth"], queries.header(there, id)["depth"]) == (2, 0)


def test_a_stream_is_not_halted_by_what_its_sender_never_reads(home):
    home.send("b", "a", "Stream the log", **TALK)
    read(home, "a")
    for _ in range(LONG):
        home.send("a", "b", **TALK)
        read(home, "b")
        home.send("b", "a", "Got it", **TALK)


def test_one_who_asks_question_after_question_is_not_halted(home):
    for _ in range(LONG):
        id = home.send("a", "b", **TALK)
        read(home, "b")
        home.send("b", "a", reply_to=id)
        read(home, "a")


def test_one_who_thanks_for_each_answer_is_not_halted(home):
    for _ in range(LONG):
        answer = home.send("b", "a", reply_to=home.send("a", "b", **TALK))
        read(home, "a")
        home.send("a", "b", "Thanks", reply_to=answer)


def test_one_who_hands_out_work_is_not_halted_by_its_workers_reports(home, monkeypatch):
    # Each worker's last result is then out of the window, as when there are many workers or reports.
    monkeypatch.setattr(hops, "WINDOW", 3)
    for worker in "bc" * LIMIT:
        id = home.send("a", worker, **TALK)
        read(home, worker)
        home.send(worker, "a", "Done", reply_to=id)
        for _ in range(3):
            home.send(worker, "a", "Cleaning up", **TALK)
        read(home, "a")


def test_one_who_feeds_a_pipeline_of_replies_and_reads_its_results_is_not_halted(home):
    for _ in range(LONG):
        home.send("c", "a", reply_to=home.send("b", "c", reply_to=home.send("a", "b", **TALK)))
        read(home, "a")


def test_a_pools_many_tasks_are_not_halted_though_its_worker_reports_on_each(home):
    home.register("b", "work")
    for _ in range(LONG):
        id = home.send("a", "pool:work", **TALK)
        assert [task.id for task in home.poll("b")] == [id]
        home.send("b", "a", "Started", **TALK)
        home.send("b", "a", "Done", reply_to=id)
        home.ack("b", id)
        assert len(read(home, "a")) == 2


def test_a_repeated_send_stays_a_repeat_after_its_conversation_was_halted(network, home):
    id = home.send("b", "c", idempotency_key="once", **TALK)
    assert hops_until_halted(network, [(home, "a", "b"), (home, "b", "a")]) == LIMIT + 1
    assert home.send("b", "c", idempotency_key="once", **TALK) == id


def test_mail_without_a_conversation_looks_at_no_other_mail(home, monkeypatch):
    monkeypatch.delattr(queries, "entries")
    assert home.status(home.send("b", "a", reply_to=home.send("a", "b"))) == "queued"


def test_the_file_transport_halts_a_ring_and_not_one_who_asks(node):
    node.configure(f'transport = "file"\n{CONFIG}')
    a, b = node.client("a"), node.client("b")
    for _ in range(LIMIT):
        a.send("b", "next?", conversation_id="asking")
        (question,) = b.poll()
        b.send("a", "looking", conversation_id="asking")
        b.reply(question, "here")
        a.poll()
    with refused("limit_exceeded", "answering each other forever"):
        for sent, (client, onward) in enumerate([(a, "b"), (b, "a")] * LIMIT):  # noqa: B007
            client.poll()
            client.send(onward, "round", **TALK)
    assert sent == LIMIT + 1
