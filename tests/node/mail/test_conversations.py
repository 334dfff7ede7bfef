"""A conversation is found through two indexes: one has the message that started it, the other the rest."""

import pytest

from agent_comm.node.agents import registry
from agent_comm.node.agents.directory import Directory
from agent_comm.node.mail import conversations, queries
from agent_comm.node.mail import send as mail_send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.monitor import listings, previews


def send(spool, sender, to, body, **options):
    return mail_send.send(spool, sender, Draft(to, body, **options)).id


@pytest.fixture
def started(spool):
    """Someone has used its id as a conversation's name before its first message is there."""
    for agent in ("ana", "bob"):
        registry.register(spool, agent)
    send(spool, "bob", "ana", "early", conversation_id="first")
    send(spool, "ana", "bob", "question", id="first")
    send(spool, "ana", "bob", "elsewhere", id="second", conversation_id="other")
    send(spool, "bob", "ana", "answer", reply_to="first")
    return spool


def own(spool, conversation, after=None):
    return [m.body for m in conversations.page(spool, conversation, after=after, visible_to="ana").messages]


def latest(spool):
    with spool.read() as db:
        return listings.latest(Directory(db), ())


READERS = {
    "history": lambda spool, id: [message.body for message in conversations.page(spool, id).messages],
    "page": lambda spool, id: [message["body"] for message in previews.page(spool, id)["messages"]],
    "own": own,
}


@pytest.mark.parametrize("reader", READERS)
def test_it_holds_its_messages_in_order_and_no_others(started, reader):
    assert READERS[reader](started, "first") == ["early", "question", "answer"]
    assert READERS[reader](started, "other") == ["elsewhere"]
    assert READERS[reader](started, "second") == []


def test_a_page_can_begin_or_end_at_the_first_message(started):
    assert [message.body for message in conversations.page(started, "first", after="first").messages] == ["answer"]
    assert own(started, "first", "first") == ["answer"]
    page = previews.page(started, "first", until="first")
    assert [message["body"] for message in page["messages"]] == ["early", "question"]
    assert page["later"] == conversations.page(started, "first").messages[-1].id


def steps(spool, look):
    """How many of SQLite's instructions it takes."""
    counted = []
    (reader,) = spool._idle
    reader.set_progress_handler(lambda: counted.append(1), 1)
    look(spool)
    reader.set_progress_handler(None, 0)
    return len(counted)


def answers_taken(spool):
    with spool.read() as db:
        return queries.count_deep_replies(db, "first", "ana")


def first_reply(spool):
    with spool.read() as db:
        return queries.first_reply(db, "first", "ana")


LOOKS = {
    **{name: lambda spool, reader=reader: reader(spool, "first") for name, reader in READERS.items()},
    "a later page": lambda spool: previews.page(spool, "first", until="first"),
    "a reply": lambda spool: first_reply(spool),
    "answers taken": answers_taken,
}


@pytest.mark.parametrize("look", LOOKS)
def test_other_mail_does_not_add_to_the_work(started, look):
    before = steps(started, LOOKS[look])
    mail_send.send_many(started, "bob", [Draft("ana", "hi"), Draft("ana", "hi", conversation_id="chatter")] * 500)
    assert steps(started, LOOKS[look]) <= before + 3


@pytest.mark.parametrize(
    "look",
    [lambda spool: conversations.page(spool, "first", 10), LOOKS["page"], latest],
    ids=["history", "page", "latest"],
)
def test_a_page_of_a_long_conversation_costs_no_more_than_one_of_a_shorter(started, look):
    more = [Draft("ana", "hi", conversation_id="first")] * 2000
    mail_send.send_many(started, "bob", more)
    before = steps(started, look)
    mail_send.send_many(started, "bob", more)
    assert steps(started, look) <= before + 3


def test_the_end_of_a_long_conversation_is_read_without_its_beginning(started):
    def work():
        last = mail_send.send_many(started, "bob", [Draft("ana", "hi", conversation_id="first")] * 1000)[-3].id
        assert own(started, "first", last) == ["hi", "hi"]
        return steps(started, lambda spool: own(spool, "first", last))

    before = work()
    assert work() <= before + 3
