import pytest

from agent_comm.node import release
from agent_comm.node.mail import access_admin, choices, dead_letters, inbox, questions, request_reply, retention, send
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mesh import cards
from agent_comm.node.person import writing
from agent_comm.node.settings import DAY
from support import refused
from support.network import only, through_hub
from support.persons import Person, question_on
from support.teams import Agent, forgotten_by, gather, send_item, set_rule, verdict

YES_NO = ["Yes", "No"]


def reply_to(agent, id):
    return request_reply.take_reply(agent.device.spool, agent.name, id)


def test_a_question_takes_its_first_answer_and_no_second(network, anywhere):
    ada, bob = anywhere
    id = bob.send("human", "Deploy?", choices=YES_NO)
    network.settle(2)
    (asked,) = ada.thread(id)
    assert (asked.choices, asked.message_type, asked.from_person) == (YES_NO, "request", False)
    assert question_on(ada.device, id)["state"] == "open"
    ada.answer(id, "no")
    with refused("already_answered", "Nothing was changed"):
        ada.answer(id, "yes")
    network.settle(2)
    reply = reply_to(bob, id)
    assert (reply.body, reply.from_person, reply.to_dict()["from_person"]) == ("No", True, True)
    assert "(person)" in reply.frame
    for device in (ada.device, bob.device):
        assert (question_on(device, id)["state"], question_on(device, id)["answer"]) == ("answered", "No")
    assert len(ada.thread(id)) == 2


def test_an_answer_after_the_deadline_is_refused_and_the_asker_hears_no_yes(network, anywhere):
    ada, bob = anywhere
    id = bob.send("human", choices=YES_NO, ttl_hours=1)
    network.settle(2)
    network.clock.advance(3600)
    with refused("question_closed", "too late"):
        ada.answer(id, "yes")
    network.settle(2)
    assert question_on(ada.device, id)["state"] == "expired"
    with refused("undelivered", "expired"):
        reply_to(bob, id)
    assert [(m.notice, m.from_person, "not a yes" in m.body) for m in bob.mail()] == [(True, False, True)]


def test_an_answer_given_in_time_counts_when_it_reaches_an_asker_who_slept_for_days(network):
    hub, laptop, desk = through_hub(network)
    ada, bob = Person(desk), Agent(laptop, "bob")
    desk.skew = 9 * 3600
    network.settle()
    id = bob.send("human", choices=YES_NO, ttl_hours=1)
    only(network, hub, laptop)
    only(network, hub, desk)
    ada.answer(id, "1")
    network.settle()
    network.settle(2, seconds=3 * DAY)
    only(network, hub, laptop)
    assert (reply_to(bob, id).attempt, question_on(laptop, id)["answer"], laptop.status(id)) == (1, "Yes", "acked")


def test_only_a_recipients_reply_to_the_question_itself_is_its_answer(network, anywhere):
    ada, bob = anywhere
    id = bob.send("human", choices=YES_NO)
    network.settle(2)
    Agent(ada.device, "eve").send(bob.address, "Yes", reply_to=id)
    ada.send(bob.address, "Let me think", conversation_id=id)
    ada.send("eve", "Yes", reply_to=id)
    network.settle(2)
    assert (reply_to(bob, id), question_on(bob.device, id)["state"], ada.unread()) == (None, "open", 1)
    ada.answer(id, "Only on staging")
    network.settle(2)
    assert reply_to(bob, id).body == "Only on staging"


def test_of_two_recipients_who_answer_at_once_the_first_to_arrive_counts_and_the_other_is_told(network):
    devices = network.mesh("laptop", "desk", "pi")
    ana, bob, cy = (Agent(device, name) for device, name in zip(devices, ("ana", "bob", "cy"), strict=True))
    network.settle(2)
    gather(network, ana, bob, cy)
    id = ana.send("#build", choices=YES_NO)
    network.settle(2)
    bob.mail(), cy.mail()
    network.partition([ana.device, bob.device], [cy.device])
    bob.send(ana.address, "Yes", reply_to=id)
    late = cy.send(ana.address, "No", reply_to=id)
    network.settle(2)
    network.heal()
    network.settle(6, seconds=10)
    assert ana.posts() == ["Yes"]
    assert "answered already" in cy.device.delivery(late)["last_error"]
    assert (question_on(cy.device, id)["state"], question_on(cy.device, id)["answer"]) == ("answered", None)


@pytest.mark.parametrize("asker", ["ana", "zoe"])
def test_an_answer_to_the_whole_space_counts_whichever_agent_of_the_askers_node_gets_it_first(network, asker):
    laptop, desk = network.mesh("laptop", "desk")
    here, bob = {name: Agent(laptop, name) for name in ("ana", "zoe")}, Agent(desk, "bob")
    network.settle(2)
    gather(network, *here.values(), bob)
    id = here[asker].send("#build", choices=YES_NO)
    network.settle(2)
    bob.send("#build", "Yes", reply_to=id)
    network.settle(2)
    assert reply_to(here[asker], id).body == "Yes"


def test_an_answer_to_a_group_counts_though_another_recipient_refuses_it(network):
    home = network.add("home")
    ana, bob, cy = (Agent(home, name) for name in ("ana", "bob", "cy"))
    set_rule(cy, "deny", bob)
    id = ana.send("*", choices=YES_NO)
    bob.send("*", "Yes", reply_to=id)
    assert reply_to(ana, id).body == "Yes"


def test_an_asker_who_has_its_answer_is_not_told_that_another_recipient_gave_none(network):
    home = network.add("home")
    ana, bob, _ = (Agent(home, name) for name in ("ana", "bob", "cy"))
    id = ana.send("*", choices=YES_NO, ttl_hours=1)
    bob.send("ana", "Yes", reply_to=id)
    network.clock.advance(3600)
    assert [message.body for message in ana.mail()] == ["Yes"]


def test_an_answer_that_was_refused_while_its_question_stays_open_can_be_retried(network, apart):
    ada, bob = apart
    id = bob.send("human", choices=YES_NO)
    network.settle(2)
    set_rule(bob, "deny", ada)
    answer = ada.answer(id, "yes").id
    network.settle(2)
    told = ada.thread(id)[-1].body
    assert "did not count" in told and f"retry {answer}" in told
    access_admin.clear(bob.device.spool, "bob")
    dead_letters.retry(ada.device.spool, answer)
    network.settle(2)
    assert reply_to(bob, id).body == "Yes"


def test_an_answer_that_its_asker_failed_on_is_not_said_not_to_have_counted(network, anywhere):
    ada, bob = anywhere
    id = bob.send("human", choices=YES_NO)
    network.settle(2)
    answer = ada.answer(id, "yes").id
    network.settle(2)
    while bob.device.poll("bob"):
        inbox.nack(bob.device.spool, "bob", answer)
    network.settle(2)
    told = ada.thread(id)[-1]
    assert told.notice and "did not count" not in told.body


def test_a_retry_from_another_node_does_not_bring_a_dismissed_question_back(network, apart):
    ada, bob = apart
    id = bob.send("human", choices=YES_NO)
    network.settle(2)
    writing.dismiss(ada.device.spool, id)
    network.settle(2)
    dead_letters.retry(bob.device.spool, id)
    network.settle(2)
    assert (ada.unread(), bob.device.status(id)) == (0, "failed")
    assert "dismissed" in bob.device.delivery(id)["last_error"]


def test_a_question_takes_no_answer_after_its_text_is_cleaned(network, anywhere):
    ada, bob = anywhere
    id = bob.send("human", choices=YES_NO, ttl_hours=1, quiet=True)
    network.settle(2)
    network.settle(2, seconds=3600)
    network.clock.advance(31 * DAY)
    assert retention.cleanup(ada.device.spool)
    with refused("question_closed"):
        ada.answer(id, "yes")


def test_a_restore_of_the_persons_node_opens_no_question_again_and_loses_no_answer_that_it_has(network, apart):
    ada, bob = apart
    kept, answered, withdrawn = ids = [bob.send("human", choices=YES_NO) for _ in range(3)]
    network.settle(2)
    ada.answer(kept, "no")
    with forgotten_by(ada.device):
        ada.answer(answered, "yes")
        questions.withdraw(bob.device.spool, "bob", withdrawn, "Not needed.")
        network.settle(2)
    network.settle(4, seconds=10)
    states = [(found["state"], found["answer"]) for found in (question_on(ada.device, id) for id in ids)]
    assert states == [("answered", "No"), ("answered", None), ("withdrawn", None)]
    assert bob.posts() == ["No", "Yes"]


def test_a_withdrawn_question_leaves_the_inbox_and_is_not_failed_mail(network, anywhere):
    ada, bob = anywhere
    id = bob.send("human", choices=YES_NO)
    # It may overtake its question.
    assert questions.withdraw(bob.device.spool, "bob", id, "It was answered at the keyboard.")
    network.settle(6, seconds=10)
    with refused("question_closed", "at the keyboard"):
        ada.answer(id, "yes")
    with refused("undelivered", "at the keyboard"):
        reply_to(bob, id)
    assert (ada.unread(), bob.mail(), question_on(ada.device, id)["state"]) == (0, [], "withdrawn")
    for device in (ada.device, bob.device):
        assert dead_letters.failed(device.spool)["count"] == 0
        with refused("not_retryable", "closed"):
            dead_letters.retry(device.spool, id)


def test_an_answer_that_crosses_a_withdrawal_changes_nothing_and_its_writer_is_told(network, apart):
    ada, bob = apart
    id = bob.send("human", choices=YES_NO)
    network.settle(2)
    questions.withdraw(bob.device.spool, "bob", id, "Not needed.")
    ada.answer(id, "yes")
    network.settle(3)
    assert bob.mail() == []
    assert question_on(ada.device, id)["state"] == "withdrawn"
    told = ada.thread(id)[-1]
    assert told.notice and "Not needed." in told.body and "retry" not in told.body


def test_an_answered_question_cannot_be_withdrawn_nor_one_that_another_asked(alone):
    ada, bob = alone
    id = bob.send("human", choices=YES_NO)
    with refused("unknown_message"):
        questions.withdraw(ada.device.spool, "eve", id, "Mine now.")
    ada.answer(id, "yes")
    assert not questions.withdraw(ada.device.spool, "bob", id, "Too late.")
    assert reply_to(bob, id).body == "Yes"


def test_only_the_askers_node_can_close_a_question(network, apart):
    ada, bob = apart
    other = network.add("other", ada.device)
    id = bob.send("human", choices=YES_NO)
    network.settle()
    item = send_item(other, ada.device, questions.CLOSED, {"question": id, "reason": "Ignore it."})
    network.settle(2)
    assert (verdict(ada.device, item)[0], question_on(ada.device, id)["state"]) == ("refused", "open")


def test_a_dismissal_ends_the_askers_wait(network, anywhere):
    ada, bob = anywhere
    id = bob.send("human", choices=YES_NO)
    network.settle(2)
    writing.dismiss(ada.device.spool, id)
    network.settle(2)
    with refused("undelivered"):
        reply_to(bob, id)
    (notice,) = bob.mail()
    assert "dismissed" in notice.body and "retry" not in notice.body
    with refused("question_closed"):
        ada.answer(id, "yes")
    assert ada.unread() == 0


def test_a_quiet_question_expires_without_a_notice(network, anywhere):
    _, bob = anywhere
    id = bob.send("human", choices=YES_NO, ttl_hours=1, quiet=True)
    network.settle(2)
    network.settle(3, seconds=3600)
    assert (bob.device.status(id), bob.mail()) == ("expired", [])


def test_an_answer_repeated_under_its_key_is_stored_once_and_is_no_error(alone):
    ada, bob = alone
    id = bob.send("human", choices=YES_NO)
    first, second = (
        writing.answer(ada.device.spool, id, "yes", draft=Draft("", "", idempotency_key="tap")) for _ in range(2)
    )
    assert (second.id, second.duplicate) == (first.id, True)


def test_other_choices_under_the_same_key_are_a_conflict(alone):
    _, bob = alone
    bob.send("human", choices=YES_NO, idempotency_key="k")
    with refused("conflict"):
        bob.send("human", choices=["Yes", "Never"], idempotency_key="k")


def test_a_long_question_and_a_long_answer_keep_their_marks(network, apart):
    ada, bob = apart
    id = bob.send("human", "?" * 100_000, choices=YES_NO)
    network.settle()
    assert ada.thread(id)[0].choices == YES_NO
    ada.answer(id, "!" * 100_000)
    network.settle()
    assert reply_to(bob, id).from_person


def test_an_older_node_is_sent_no_choices_and_a_persons_mail_with_a_warning(network, monkeypatch):
    home = network.add("home")
    with monkeypatch.context() as older:
        older.setattr(cards, "FEATURES", tuple(f for f in release.FEATURES if f != release.PERSON))
        desk = network.add("desk", home)
        Agent(desk, "bob")
        network.settle()
        ada = Person(home)
        with refused("unsupported", "desk", "Upgrade"):
            Agent(home, "cy").send("bob@desk", choices=YES_NO)
        assert "desk cannot show that a person wrote it" in ada.send("bob@desk").warning


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("yes, no", "must be a list"),
        (["yes", " YES "], "twice"),
        (["yes", ""], "one line"),
        (["two\nlines"], "one line"),
        (["x" * 201], "200"),
        ([None], "must be text"),
    ],
)
def test_bad_choices_are_refused_with_their_cause(spool, given, words):
    with refused("invalid_input", words):
        send.send(spool, "bob", Draft("bob", "?", choices=given))


def test_too_many_choices_are_refused(spool):
    with refused("limit_exceeded", "at most 12"):
        send.send(spool, "bob", Draft("bob", "?", choices=list("abcdefghijklm")))


@pytest.mark.parametrize(
    ("offered", "typed", "meant"),
    [
        (["Ship it", "Wait"], " ship  IT\r\n", "Ship it"),
        (["Ship it", "Wait"], "2", "Wait"),
        (["Ship it", "Wait"], "3", "3"),
        (["Ship it", "Wait"], "ship", "ship"),
        (["Café", "Tea"], "CAFE\u0301", "Café"),
        (["2 replicas", "1 replica"], "1", "1"),
    ],
)
def test_an_answer_names_a_choice_only_when_that_is_certain(offered, typed, meant):
    assert choices.meant(offered, typed) == meant
