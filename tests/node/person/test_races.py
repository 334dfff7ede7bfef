"""Answers, dismissals and withdrawals in any order, between nodes that sleep and crash, directly and through a hub."""

import random

import pytest

from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import questions
from agent_comm.node.person import writing
from support.network import only, through_hub
from support.persons import Person, question_on
from support.teams import Agent

# What a person is told who comes too late, or before the question
REFUSALS = ("already_answered", "question_closed", "unknown_message")


@pytest.mark.parametrize("seed", range(3))
def test_the_asker_gets_one_answer_at_most_and_the_person_learns_whether_theirs_counted(network, seed):
    random.seed(seed)
    chance, (hub, laptop, desk) = random.Random(seed), through_hub(network)
    ada, bob = Person(desk), Agent(laptop, "bob")
    network.settle()
    asked, answers, withdrawn = [], {}, set()

    def ask():
        asked.append(bob.send("human", choices=["Yes", "No"]))

    def answer():
        id, text = chance.choice(asked[-4:]), chance.choice(["Yes", "No"])
        sent = ada.answer(id, text)
        assert id not in answers
        answers[id] = sent.id, text

    def withdraw():
        if questions.withdraw(laptop.spool, "bob", id := chance.choice(asked[-4:]), "Not needed."):
            withdrawn.add(id)

    def dismiss():
        writing.dismiss(desk.spool, chance.choice(asked[-4:]))

    def let_some_talk():
        network.blocked = chance.choice([set(), {(laptop, desk), (desk, laptop)}])
        only(network, *chance.sample([hub, laptop, desk], 2))

    ask()
    for step in chance.choices([ask, answer, withdraw, dismiss, let_some_talk], [4, 8, 3, 1, 4], k=90):
        try:
            step()
        except AgentCommError as error:
            assert error.code in REFUSALS, error.message
    only(network, hub, laptop, desk)
    network.settle(4, seconds=61)

    received = [message for message in bob.mail() if not message.notice]
    counted = {id: text for id, (_, text) in answers.items() if id not in withdrawn}
    assert sorted((m.reply_to, m.body, m.from_person) for m in received) == [
        (*p, True) for p in sorted(counted.items())
    ]
    for id in withdrawn & answers.keys():
        assert desk.status(answers[id][0]) == "failed"
        assert "did not count" in ada.thread(id)[-1].body
    for id in (*counted, *withdrawn):
        assert question_on(desk, id)["state"] == question_on(laptop, id)["state"] != "open"
    assert counted and withdrawn
