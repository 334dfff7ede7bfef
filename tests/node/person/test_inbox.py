import random

import pytest

from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import dead_letters, questions, retention, store
from agent_comm.node.person import inbox, writing
from agent_comm.node.settings import DAY
from support import refused
from support.persons import Person
from support.teams import Agent


def test_unread_threads_come_first_and_the_most_urgent_of_them(alone):
    ada, bob = alone
    urgent = bob.send("human", priority="urgent")
    question = bob.send("human", choices=["yes", "no"])
    plain = [bob.send("human") for _ in range(60)]
    ada.read(plain[-1])
    own = ada.send("bob").id
    listed = [thread["id"] for thread in ada.threads(limit=100)]
    assert listed == [urgent, question, *plain[-2::-1], own, plain[-1]]
    assert [(t["urgent"], t["question"]) for t in ada.threads(limit=2)] == [
        (True, None),
        (False, {"id": question, "choices": ["yes", "no"]}),
    ]

    paged, after = [], None
    while True:
        page = inbox.threads(ada.device.spool, after=after, limit=7)
        paged += [thread["id"] for thread in page["threads"]]
        if not (after := page.get("next")):
            break
    assert paged == listed
    with refused("invalid_input", '"next"'):
        inbox.threads(ada.device.spool, after="top")


def test_reading_acknowledges_up_to_what_was_shown(network, anywhere):
    ada, bob = anywhere
    first = bob.send("human", subject="Report")
    second = bob.send("human", "more", conversation_id=first)
    network.settle(2)
    assert (ada.read(first, until=first), ada.read(first, until=first)) == (1, 0)
    network.settle(2)
    assert (bob.device.status(first), bob.device.status(second)) == ("acked", "queued")
    (thread,) = ada.threads()
    assert (thread["subject"], thread["body"], thread["unread"]) == ("Report", "more", 1)


def test_a_question_stays_unread_until_it_is_answered(alone):
    ada, bob = alone
    id = bob.send("human", choices=["yes", "no"])
    assert (ada.read(id), ada.unread()) == (0, 1)
    ada.answer(id, "no")
    assert (ada.unread(), bob.device.status(id)) == (0, "acked")


def test_looking_at_a_question_after_its_deadline_does_not_keep_its_asker_from_hearing_so(network, alone):
    ada, bob = alone
    id = bob.send("human", choices=["Yes"], ttl_hours=1)
    network.clock.advance(3600)
    assert (ada.read(id), inbox.mark_shown(ada.device.spool, None, [id])) == (0, 0)
    assert [message.payload_data["status"] for message in bob.mail()] == ["expired"]


def test_mail_that_is_replied_to_after_it_expired_is_no_longer_failed_mail(network, alone):
    ada, bob = alone
    id = bob.send("human", ttl_hours=1)
    network.clock.advance(3600)
    assert dead_letters.failed(ada.device.spool)["count"] == 1
    ada.answer(id, "Sorry, I was away")
    assert dead_letters.failed(ada.device.spool)["count"] == 0


def test_a_thread_with_an_open_question_is_listed_by_that_and_not_by_later_mail(alone):
    ada, bob = alone
    id = bob.send("human", "Drop the table?", choices=["Yes"])
    Agent(ada.device, "eve").send("human", "Shall I fix a typo?", conversation_id=id)
    (thread,) = ada.threads()
    assert (thread["id"], thread["with"], thread["body"], thread["unread"]) == (id, "bob", "Drop the table?", 2)


def test_mail_that_was_answered_never_becomes_failed_mail(network, anywhere):
    ada, bob = anywhere
    id = bob.send("human")
    network.settle(2)
    ada.answer(id, "thanks")
    network.settle(2)
    assert [(m.body, m.from_person, m.reply_to) for m in bob.mail()] == [("thanks", True, id)]
    network.settle(2, seconds=20 * DAY)
    assert dead_letters.failed(ada.device.spool)["count"] == dead_letters.failed(bob.device.spool)["count"] == 0
    assert bob.mail() == []


def test_a_thread_shows_nothing_of_what_agents_wrote_to_each_other(alone):
    ada, bob = alone
    Agent(ada.device, "cy")
    first = bob.send("cy", "between us", subject="Private plans")
    bob.send("human", "a word", conversation_id=first)
    assert [message.body for message in ada.thread(first)] == ["a word"]
    assert ada.threads()[0]["subject"] is None


def test_reading_a_long_thread_takes_several_commits(alone, monkeypatch):
    ada, bob = alone
    monkeypatch.setattr(store, "MAX_EXPIRED_AT_ONCE", 4)
    first = bob.send("human", choices=["yes"])
    for _ in range(10):
        bob.send("human", conversation_id=first)
    assert (ada.read(first), ada.threads()[0]["unread"]) == (10, 1)


def test_a_person_in_a_chain_of_replies_keeps_it_from_being_halted(network):
    home = network.add("home", config="[limits]\nreply_depth = 3")
    ada, bob = Person(home), Agent(home, "bob")
    id = bob.send("human")
    for _ in range(5):
        id = bob.send("human", reply_to=ada.answer(id, "go on").id)
    assert ada.threads()[0]["id"] == id


@pytest.mark.parametrize("seed", range(5))
def test_the_list_of_threads_always_agrees_with_the_mail(network, alone, seed):
    ada, bob = alone
    spool, chance, ids = ada.device.spool, random.Random(seed), [bob.send("human")]

    def write():
        options = {"conversation_id": chance.choice([None, *ids]), "ttl_hours": chance.choice([1, 30, 2000])}
        if chance.random() < 0.3:
            ids.append(ada.send("bob", **options).id)
        else:
            ids.append(bob.send("human", choices=chance.choice([None, ["yes"]]), **options))

    steps = [
        *[write] * 4,
        lambda: ada.read(chance.choice(ids)),
        lambda: ada.answer(chance.choice(ids), "yes"),
        lambda: writing.dismiss(spool, chance.choice(ids)),
        lambda: questions.withdraw(spool, "bob", chance.choice(ids), "Not needed."),
        lambda: dead_letters.retry(spool, chance.choice(ids)),
        lambda: (network.clock.advance(DAY), retention.cleanup(spool)),
    ]
    for _ in range(150):
        try:
            chance.choice(steps)()
        except AgentCommError:
            continue
        with spool.read() as db:
            expected = db.rows(
                """SELECT conversation_id, max(seq), sum(agent = 'ada' AND status = 'queued') FROM messages
                JOIN deliveries ON message = seq WHERE 'ada' IN (sender, agent) AND NOT cleaned GROUP BY 1"""
            )
            kept = db.rows("SELECT conversation, newest, unread, urgency > 0 FROM person_threads ORDER BY 1")
        assert [tuple(row) for row in kept] == [(*row, row[2] > 0) for row in expected]
