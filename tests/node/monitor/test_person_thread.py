import pytest

from agent_comm.node.mail import send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.monitor import person_thread, previews
from agent_comm.node.monitor.person_thread import MAX_SHOWN, Window
from agent_comm.node.person import admin, inbox


@pytest.fixture(autouse=True)
def ada(spool):
    admin.add(spool, "ada")


def mail(spool, count=1, to="ada", body="text", **options):
    drafts = [Draft(to, body, conversation_id="talk", **options) for _ in range(count)]
    return [sent.id for sent in send.send_many(spool, "bob", drafts)]


def view(spool, **window):
    return person_thread.view(spool, "ada", "talk", Window(**window), previews.FileListing(lambda *_: ""))


def ids_in(thread):
    return [message["id"] for message in thread["messages"]]


def test_a_thread_reaches_back_to_its_first_unread_message_within_a_bound(spool):
    ids = mail(spool, 150)
    assert ids_in(view(spool)) == ids[50:]
    assert inbox.mark_shown(spool, None, ids[:110]) == 110
    assert ids_in(view(spool)) == ids[110:]
    assert inbox.mark_shown(spool, None, ids) == 40
    assert (ids_in(view(spool)), view(spool)["earlier"]) == (ids[120:], ids[119])


def test_what_is_shown_stays_while_mail_comes_until_the_window_is_full(spool):
    ids = mail(spool, MAX_SHOWN)
    assert ids_in(view(spool, first=ids[-5])) == ids[-5:]
    assert ids_in(view(spool, first=ids[-5], earlier=True)) == ids[-5 - previews.PAGE :]
    ids += mail(spool)
    full = view(spool, first=ids[0])
    assert (ids_in(full), full["is_full"], full["later"]) == (ids[1:], True, False)
    before = view(spool, until=full["earlier"])
    assert (ids_in(before), before["later"]) == (ids[:1], True)


def test_a_text_is_given_once_and_is_cut_unless_it_is_an_open_question_or_asked_for(spool):
    long = "x" * 900_000
    ids = [*mail(spool, 2, body=long), *mail(spool, 3, body=long, choices=["a", "b"])]
    texts = [message["text"] for message in view(spool, whole=ids[1:2])["messages"]]
    # The oldest question is past what one look gives whole.
    assert [(text["cut"], text["body"] == long) for text in texts] == [(cut, not cut) for cut in (1, 0, 1, 0, 0)]
    assert ["text" in message for message in view(spool, known=ids[1:])["messages"]] == [True] + [False] * 4


def test_an_open_question_stays_unread_and_ends_with_its_deadline(spool, clock):
    ids = mail(spool, choices=["a", "b"], ttl_hours=1)
    assert inbox.mark_shown(spool, None, ids) == 0
    assert view(spool)["messages"][0]["question"]["state"] == "open"
    clock.advance(3600)
    assert view(spool)["messages"][0]["question"]["state"] == "expired"


def test_a_link_opens_as_the_person_whose_thread_it_is_and_shows_no_others_mail(spool):
    admin.add(spool, "bea")
    ids = mail(spool, to="bea")
    with spool.read() as db:
        assert [person_thread.reader(db, "ada", id) for id in ("talk", "other")] == ["bea", "ada"]
    assert (ids_in(view(spool)), inbox.mark_shown(spool, "ada", ids)) == ([], 0)
