"""What a target is told, and when, on a clock that the test moves."""

import math
import re

import pytest

from agent_comm.node.mail import dead_letters, questions, store
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.send import send, send_many
from agent_comm.node.person import admin, inbox, notifications, notify_targets, writing
from agent_comm.node.person.notifications import Outgoing
from support import refused

BASE = "https://desk.example.net"
INBOX = f"{BASE}/dashboard/#/inbox"


class Phone:
    """One of ada's targets, driven as the relay drives it."""

    def __init__(self, spool, clock, url="json://127.0.0.1/a", link=BASE, **options):
        self.spool, self.clock = spool, clock
        admin.add(spool, "ada")
        self.id = notify_targets.add(spool, "ada", url, "JSON", link=link, **options)["id"]

    def mail(self, body="text", to="ada", **options):
        return send(self.spool, "builder", Draft(to, body, **options)).id

    def ask(self, body="Deploy?", **options):
        return self.mail(body, choices=["yes", "no"], **options)

    def due(self):
        return notifications.due(self.spool, self.id)

    def next(self, failure=None):
        """Moves the clock to the next notification and sends it. Returns it, and notes how long that took."""
        began = self.clock()
        while not isinstance(due := self.due(), Outgoing):
            assert due < math.inf
            self.clock.advance(due)
        self.waited = self.clock() - began
        notifications.record(self.spool, due, failure)
        return due.notification

    def times_told(self, arrive, every, seconds):
        """The seconds at which it is told, while `arrive` is called at regular intervals."""
        times = []
        for second in range(0, seconds, every):
            arrive()
            self.clock.advance(every)
            if isinstance(due := self.due(), Outgoing):
                notifications.record(self.spool, due, None)
                times.append(second)
        return times


@pytest.fixture
def phone(spool, clock):
    return Phone(spool, clock)


def test_a_question_is_told_once_as_a_count_and_a_link_to_it(phone):
    id = phone.ask("Drop the table?", subject="Schema")
    assert phone.next() == ("agent-comm: 1 new question", f"{INBOX}/{id}", f"{INBOX}/{id}")
    assert (phone.waited, phone.due()) == (0.5, math.inf)


def test_mail_for_agents_and_for_another_person_is_not_told(phone):
    admin.add(phone.spool, "grace")
    phone.mail(to="builder"), phone.mail(to="grace")
    assert phone.due() == math.inf


def test_a_burst_makes_one_notification_which_links_to_the_inbox(phone):
    send_many(phone.spool, "builder", [Draft("ada", "text")] * 1200)
    phone.clock.advance(0.25)
    phone.ask(), phone.ask(priority="urgent")
    title = "agent-comm: 2 new questions and 1,200 new messages (1 urgent)"
    assert (phone.next(), phone.due()) == ((title, INBOX, INBOX), math.inf)


def test_mail_that_never_lulls_is_told_after_two_seconds(phone):
    for _ in range(8):
        phone.mail()
        assert not isinstance(phone.due(), Outgoing)
        phone.clock.advance(0.25)
    assert isinstance(phone.due(), Outgoing)


def test_mail_that_keeps_coming_is_told_ever_more_seldom_until_a_quiet_spell(phone):
    assert phone.times_told(phone.mail, 30, 3000) == [0, 60, 180, 420, 900, 1800, 2700]
    phone.next()
    phone.clock.advance(1800)
    assert phone.times_told(phone.mail, 30, 90) == [0, 60]


def test_questions_that_keep_coming_are_told_once_a_minute(phone):
    assert phone.times_told(phone.ask, 5, 200) == [0, 10, 30, 70, 130, 190]


def test_an_agent_that_withdraws_each_question_does_not_reset_the_gap(phone):
    asked = []

    def ask_anew():
        if asked:
            questions.withdraw(phone.spool, "builder", asked.pop(), "Never mind.")
        asked.append(phone.ask())

    assert phone.times_told(ask_anew, 5, 100) == [0, 10, 30, 70]


@pytest.mark.parametrize("options", [{"choices": ["yes", "no"]}, {"priority": "urgent"}])
def test_ordinary_mail_does_not_hold_back_a_question_or_urgent_mail(phone, options):
    phone.times_told(phone.mail, 30, 930)
    phone.mail(**options)
    phone.next()
    assert phone.waited <= 0.5


def test_a_person_who_answers_hears_of_each_next_question_at_once(phone):
    for _ in range(5):
        id = phone.ask()
        phone.next()
        assert phone.waited == 0.5
        writing.answer(phone.spool, id, "yes")


@pytest.mark.parametrize(
    "end",
    [
        lambda phone: inbox.mark_read(phone.spool, "ada", phone.mail()),
        lambda phone: writing.answer(phone.spool, phone.ask(), "yes"),
        lambda phone: writing.dismiss(phone.spool, phone.ask()),
        lambda phone: questions.withdraw(phone.spool, "builder", phone.ask(), "Never mind."),
        lambda phone: (phone.ask(ttl_hours=0.01), phone.clock.advance(36)),
    ],
    ids=["read", "answered", "dismissed", "withdrawn", "expired"],
)
def test_mail_that_no_longer_waits_notifies_nobody(phone, end):
    end(phone)
    assert phone.due() == math.inf


def test_an_expired_question_that_is_retried_is_told_again(phone):
    id = phone.ask(ttl_hours=1)
    phone.next()
    phone.clock.advance(3600)
    store.expire_due(phone.spool)
    dead_letters.retry(phone.spool, id)
    assert (phone.next().title, phone.due()) == ("agent-comm: 1 new question", math.inf)


@pytest.mark.parametrize(("arrive", "longest"), [(Phone.mail, 900), (Phone.ask, 60)])
def test_a_failure_is_retried_with_a_bounded_back_off_and_nothing_is_lost(phone, arrive, longest):
    arrive(phone)
    waits = [phone.next(failure=500) and phone.waited for _ in range(12)]
    assert (waits[:5], waits[-1]) == ([0.5, 2, 4, 8, 16], longest)
    arrive(phone)
    assert phone.next().title.startswith("agent-comm: 2 new")
    assert notify_targets.listed(phone.spool)["targets"][0]["last_error"] is None


def test_each_target_is_told_by_itself(phone):
    other = Phone(phone.spool, phone.clock, "json://127.0.0.1/b")
    phone.ask()
    phone.next(failure="refused"), other.next()
    assert (phone.due(), other.due()) == (2, math.inf)


def test_mail_that_arrives_during_a_send_is_told_next(phone):
    phone.mail()
    phone.clock.advance(1)
    sending = phone.due()
    phone.ask()
    notifications.record(phone.spool, sending, None)
    assert phone.next().title == "agent-comm: 1 new question"


def test_a_clock_that_is_set_back_neither_holds_up_nor_repeats_a_notification(phone):
    phone.ask(), phone.next()
    phone.ask(), phone.next(failure=500)
    phone.clock.advance(-86400)
    phone.ask()
    assert (phone.next().title, phone.waited, phone.due()) == ("agent-comm: 2 new questions", 0, math.inf)


def test_a_removed_person_is_not_notified_and_their_urls_are_forgotten(phone):
    phone.ask()
    admin.remove(phone.spool, "ada")
    assert "127.0.0.1" not in (phone.spool.home.keys / "notifications.json").read_text()
    admin.add(phone.spool, "ada")
    assert (phone.due(), notify_targets.listed(phone.spool)["count"]) == (math.inf, 0)


def test_a_conversation_id_that_a_sender_chose_is_not_given_away(phone):
    phone.ask(conversation_id="merger with acme")
    number = re.fullmatch(rf"{BASE}/dashboard/#/mail/(\d+)", phone.next().body)[1]
    assert notifications.linked_thread(phone.spool, number) == "merger with acme"
    phone.mail(to="builder")
    with phone.spool.read() as db, refused("unknown_message"):
        notifications.linked_thread(phone.spool, db.value("SELECT max(seq) FROM messages"))


def test_without_an_open_port_the_notification_says_why_it_has_no_link(spool, clock):
    phone = Phone(spool, clock, link=None)
    phone.ask()
    told = phone.next()
    assert told.link is None and "no open port" in told.body


def test_show_mail_gives_the_start_of_the_three_messages_that_matter_most(spool, clock):
    phone = Phone(spool, clock, show_mail=True)
    phone.ask("Deploy?", subject="Release"), phone.mail("Down", priority="urgent")
    phone.mail("old"), phone.mail("x" * 500)
    lines = ["From builder: Release - Deploy?", "From builder: Down", f"From builder: {'x' * 140}...", "and 1 more"]
    assert phone.next().body.splitlines() == [*lines, INBOX]


def test_shown_mail_cannot_become_markup_a_mention_a_link_or_a_line_of_its_own(spool, clock):
    phone = Phone(spool, clock, show_mail=True)
    hostile = "@everyone <!channel> [a](https://x.example) *b* `c` &lt;\n\x1b[2J\u202e# d"
    phone.mail(hostile, subject="<b>@here</b>")
    line, link = phone.next().body.splitlines()
    assert "＠everyone" in line and line.isprintable() and not re.search(r"[@<>\[\]*`&#]|://", line)
    assert link.startswith(INBOX)
