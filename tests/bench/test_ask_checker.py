"""The fault run's checks of questions and of prompts to workers, on logs that are written here."""

import pytest

from faults.asks import checker
from faults.asks.checker import FALSE_REPLY, TWO_REPLIES, UNALLOWED, UNANSWERED, Asks
from faults.judge import Timeline
from support.fault_logs import event, judged, restore


def asked(fate, to="human"):
    return [event("laptop", "asking", 0, serial=1, to=to, fate=fate), event("laptop", "asked", 0.1, serial=1, id="m")]


def answer(at, text="Keep", outcome="answered"):
    return [event("hub", "answering", at, serial=1, question="m", text=text), event("hub", outcome, at + 0.1, serial=1)]


def reply(at, body="Keep", id="r", from_person=True):
    return event("laptop", "reply", at, id=id, about="m", body=body, from_person=from_person)


def done(at, id="r"):
    return reply(at, "Done: 1", id, from_person=False)


def ends(status):
    return event("laptop", "stands", 20, key=1, seen=status)


def killed(at):
    return "run", {"event": "worker killed", "at": at, "node": "desk"}


QUESTION, PROMPT, ACKED = asked("answer"), asked("say", "coder@desk"), ends("acked")
NOTICE = event("laptop", "notice", 19, about="m")

LAWFUL = {
    "answered": [*QUESTION, *answer(1), *answer(2, "Drop", "refused"), reply(3), ACKED],
    "a reply that is handed out twice": [*QUESTION, *answer(1), reply(3), reply(9), ACKED],
    "an answer that a kill cut short": [*QUESTION, answer(1)[0], reply(3), ACKED],
    "dismissed": [*asked("dismiss"), event("hub", "dismissing", 1, serial=1), NOTICE, ends("failed")],
    "ignored": [*asked("ignore"), NOTICE, ends("expired")],
    "a prompt": [*PROMPT, done(3), ACKED],
}

BROKEN = {
    "never answered": (UNANSWERED, [*QUESTION, ends("queued")]),
    "an answer that never arrives": (UNANSWERED, [*QUESTION, *answer(1), ACKED]),
    "an answer lost from before the backup": (UNANSWERED, [*QUESTION, *answer(1), restore("hub", 2, 3), ACKED]),
    "no notice": (UNANSWERED, [*asked("ignore"), ends("expired")]),
    "expired with a day to spare": (UNANSWERED, [*QUESTION, NOTICE, ends("expired")]),
    "a prompt that is acked without a reply": (UNANSWERED, [*PROMPT, ACKED]),
    "failed after two kills": (UNANSWERED, [*PROMPT, killed(1), killed(2), NOTICE, ends("failed")]),
    "a second answer is taken": (TWO_REPLIES, [*QUESTION, *answer(1), *answer(2, "Drop"), reply(3), ACKED]),
    "two answers reach the asker, though only the person's node was restored": (
        TWO_REPLIES,
        [*QUESTION, *answer(1), reply(2), restore("hub", 0.5, 3), *answer(4), reply(5, id="o"), ACKED],
    ),
    "a second reply, though the backup had the first": (
        TWO_REPLIES,
        [*PROMPT, done(2), ACKED, restore("desk", 500, 505), done(600, "o")],
    ),
    "the other choice": (FALSE_REPLY, [*QUESTION, *answer(1), reply(3, "Drop"), ACKED]),
    "not marked as the person's": (FALSE_REPLY, [*QUESTION, *answer(1), reply(3, from_person=False), ACKED]),
    "another prompt's reply": (FALSE_REPLY, [*PROMPT, reply(3, "Done: 2", from_person=False), ACKED]),
}

ALLOWED = {
    checker.FORGOTTEN: [*QUESTION, restore("laptop", 0, 1), ends("not found")],
    checker.REPLY_FORGOTTEN: [*QUESTION, *answer(1), restore("hub", 0.5, 2), ACKED],
    checker.AGAIN: [*PROMPT, done(2), restore("desk", 1, 3), done(4, "o"), ACKED],
    checker.EXHAUSTED: [*PROMPT, killed(1), killed(2), killed(3), NOTICE, ends("failed")],
}


@pytest.mark.parametrize("name", LAWFUL)
def test_what_is_lawful_passes(name):
    assert judged(Asks, LAWFUL[name]) == ([], set())


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_guarantee_is_named(name):
    kind, entries = BROKEN[name]
    assert judged(Asks, entries)[0] == [kind]


@pytest.mark.parametrize("allowance", ALLOWED)
def test_what_a_fault_may_do_is_counted_and_is_a_finding_without_one(allowance):
    assert judged(Asks, ALLOWED[allowance]) == ([], {allowance})
    assert judged(Asks, [(node, entry) for node, entry in ALLOWED[allowance] if node != "run"])[0]


@pytest.mark.parametrize(
    ("text", "runs", "kinds"), [("Allow", 1, []), ("Allow", 2, [UNALLOWED]), ("Deny", 1, [UNALLOWED])]
)
def test_a_command_runs_only_as_often_as_it_was_allowed(text, runs, kinds):
    judge = Asks(Timeline())
    for node, entry in (*PROMPT, *answer(1, text), done(3), ACKED):
        judge.add(node, [entry])
    judge.ran[1] = runs
    assert [kind for kind, _ in judge.findings()] == kinds
