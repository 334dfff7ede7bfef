"""bob on desk asks ada, who is on home."""

import asyncio
import contextlib

import pytest

from agent_comm.node import liveness
from agent_comm.node.agents.directory import LOCAL, AgentRef, Directory
from agent_comm.node.mail import questions, retention
from agent_comm.node.mail.messages import Draft
from agent_comm.node.mail.send import Submission
from agent_comm.node.person import admin, away, permissions, writing
from agent_comm.node.person.actions import Action, Part
from agent_comm.node.person.permissions import Outcome
from agent_comm.node.wake import policy
from support import refused

ACTION = Action("Bash", "run a command", (Part("Command", "make test"),), "/shop")
HOUR = 3600


def report(spool, id):
    with spool.read() as db:
        return questions.report(Directory(db), id)


def waiting(spool):
    with spool.read() as db:
        return [each["id"] for each in away.report(db)["waiting"]]


def look(request):
    return request.outcome(lambda: None)


class Mesh:
    def __init__(self, network, stack):
        self.network, self._stack = network, stack
        self.home, self.desk = network.mesh("home", "desk")
        admin.add(self.home.spool, "ada")
        self.desk.register("bob")
        network.settle()
        self.ada = AgentRef(self.home.id, "ada")

    def ask(self):
        request = permissions.Request(self.desk.spool, "bob", self.ada, ACTION, HOUR)
        self._stack.callback(request.close)
        self.network.settle()
        return request

    def answer(self, request, text):
        writing.answer(self.home.spool, request.id, text)
        self.network.settle()

    def at_home(self, request):
        self.network.settle()
        found = report(self.home.spool, request.id)
        return found["state"], found["reason"]

    def leaves_bob_alone(self):
        self.network.settle()
        return not policy.is_due(self.desk.spool, "bob", "idle") and self.desk.poll("bob") == []


@pytest.fixture
def mesh(network):
    with contextlib.ExitStack() as stack:
        yield Mesh(network, stack)


def test_only_allow_allows_and_the_answer_never_reaches_the_agents_inbox(mesh):
    denied = "The user (ada@home) denied this"
    expected = {
        "Allow": Outcome("allow"),
        "Deny": Outcome("deny", f"{denied}."),
        "yes": Outcome("deny", f"{denied}, and said: yes"),
        "Allow, but only in staging": Outcome("deny", f"{denied}, and said: Allow, but only in staging"),
        "x" * 5000: Outcome("deny", f"{denied}, and said: {'x' * permissions.MAX_REASON_CHARACTERS}… (cut)"),
    }
    requests = {text: mesh.ask() for text in expected}
    for text, request in requests.items():
        assert look(request) is None
        mesh.answer(request, text)
        assert mesh.leaves_bob_alone()
        assert look(request) == expected[text]
        request.close()
        assert mesh.at_home(request) == ("answered", None)
    assert waiting(mesh.desk.spool) == []


def test_an_allow_from_anyone_else_or_outside_the_question_decides_nothing(mesh):
    request = mesh.ask()
    admin.add(mesh.home.spool, "eve")
    mesh.desk.send("bob", "bob", "Allow", reply_to=request.id)
    mesh.home.send("mallory", "bob@desk", "Allow", reply_to=request.id)
    writing.send(mesh.home.spool, "eve", Draft("bob@desk", "Allow", reply_to=request.id))
    writing.send(mesh.home.spool, "ada", Draft("bob@desk", "Allow", conversation_id=request.id))
    mesh.network.settle()
    assert len(mesh.desk.poll("bob")) == 4
    assert look(request) is None
    # As a node would that does not mark what its person writes
    with mesh.home.spool.write() as tx:
        Submission(tx).accept("ada", Draft("bob@desk", "Allow", reply_to=request.id))
    mesh.network.settle()
    assert look(request) == Outcome(None, "The answer was not marked as the person's own.")


def test_after_the_deadline_there_is_no_decision_and_an_answer_that_was_on_its_way_is_refused(mesh):
    request = mesh.ask()
    writing.answer(mesh.home.spool, request.id, "Allow")
    mesh.network.clock.advance(HOUR)
    assert look(request) == Outcome(None, "No answer came in time.")
    request.close()
    assert mesh.at_home(request) == ("withdrawn", "No answer came in time.")
    assert mesh.leaves_bob_alone()


def test_a_request_that_is_no_longer_needed_is_withdrawn_and_an_answer_then_does_not_count(mesh):
    first, second = mesh.ask(), mesh.ask()
    mesh.answer(second, "Allow")
    assert [each.outcome(lambda: "Gone.") for each in (first, second)] == [Outcome(None, "Gone.")] * 2
    assert mesh.at_home(first) == ("withdrawn", "Gone.")
    with refused("question_closed", "Gone."):
        mesh.answer(first, "Allow")
    assert mesh.leaves_bob_alone()


def test_a_dismissal_is_no_decision(mesh):
    request = mesh.ask()
    writing.dismiss(mesh.home.spool, request.id)
    mesh.network.settle()
    assert look(request) == Outcome(None, writing.DISMISSED)
    assert mesh.leaves_bob_alone()


def test_a_removed_person_ends_the_wait_and_nobody_who_comes_later_is_asked(mesh):
    request = mesh.ask()
    admin.remove(mesh.home.spool, "ada")
    admin.add(mesh.desk.spool, "ada")
    mesh.network.settle()
    assert look(request).decision is None
    with refused("unknown_person", "ada@home"):
        mesh.ask()
    assert mesh.leaves_bob_alone()


def test_a_request_outlasts_a_restart_of_the_relay_but_not_its_end(mesh, monkeypatch):
    request, grace = mesh.ask(), permissions.RELAY_GRACE_SECONDS
    for is_running, seconds in ((False, 0), (False, grace - 1), (True, 0), (False, grace), (False, grace - 1)):
        monkeypatch.setattr(liveness, "relay_is_running", lambda _, answer=is_running: answer)
        mesh.network.clock.advance(seconds)
        assert look(request) is None
    mesh.network.clock.advance(1)
    assert look(request) == Outcome(None, "The relay of the agent's node is not running.")
    with refused("unreachable", "relay is not running"):
        mesh.ask()


def test_an_agents_open_requests_are_bounded_and_a_live_one_is_not_taken_for_abandoned(spool):
    admin.add(spool, "ada")
    arguments = spool, "bob", AgentRef(LOCAL, "ada"), ACTION, HOUR
    requests = [permissions.Request(*arguments) for _ in range(permissions.MAX_OPEN)]
    with refused("limit_exceeded", "bob"):
        permissions.Request(*arguments)
    permissions.withdraw_abandoned(spool)
    assert waiting(spool) == [request.id for request in requests]
    for request in requests:
        request.close()
    assert {report(spool, request.id)["state"] for request in requests} == {"withdrawn"}


def test_a_request_that_was_abandoned_until_its_text_was_cleaned_is_still_forgotten(spool, clock):
    admin.add(spool, "ada")
    permissions.Request(spool, "bob", AgentRef(LOCAL, "ada"), ACTION, HOUR)._lock.close()
    clock.advance(32 * 24 * HOUR)
    assert retention.cleanup(spool)
    permissions.withdraw_abandoned(spool)
    assert waiting(spool) == []


@pytest.mark.anyio
async def test_asyncio_code_gets_the_decision_and_withdraws_by_cancelling(spool):
    admin.add(spool, "ada")

    async def start():
        task = asyncio.create_task(permissions.ask_async(spool, "bob", AgentRef(LOCAL, "ada"), ACTION, HOUR))
        async with asyncio.timeout(30):
            while not (ids := waiting(spool)):
                await asyncio.sleep(0.01)
        return task, ids[0]

    task, id = await start()
    writing.answer(spool, id, "allow")
    assert await task == Outcome("allow")
    task, id = await start()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (report(spool, id)["state"], waiting(spool)) == ("withdrawn", [])
