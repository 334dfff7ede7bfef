"""A worker when things cross, lapse or change under it."""

import asyncio
import contextlib
import sqlite3
import sys
import time

import pytest

from agent_comm.bridges.target import Unavailable
from agent_comm.bridges.worker import prompts, records, scheduler, turn
from agent_comm.node.errors import AgentCommError
from agent_comm.node.mail import status
from agent_comm.node.mesh import admin
from agent_comm.node.team.moves import move_handoff
from support.bridging import eventually
from support.network import only
from support.persons import Person, question_on
from support.repositories import Repo, needs_git
from support.teams import Agent
from support.workers import Coder, commit, last_note, moves, offer

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="the agent runs sh commands")]


@pytest.fixture
def ana(node):
    return Agent(node, "ana")


def delivery(node, id):
    return status.message_status(node.spool, id)["deliveries"][0]


async def started(coder, **flags):
    """A run of the worker, once its agent has reached `[[touch started]]`."""
    work = asyncio.create_task(coder.once(**flags))
    await eventually(lambda: coder.has("started"))
    return work


@pytest.mark.long
async def test_a_repeat_is_called_one_even_if_other_mail_came_between(ana, coder):
    id = ana.send("coder", "[[once crash]] [[say Done.]]")
    await coder.once()
    ana.send("coder", "[[say First.]]", conversation_id=id, priority="high")
    await coder.once()
    assert (ana.posts(), prompts.REPEAT in coder.prompts[2]) == (["First.", "Done."], True)


async def test_an_interrupted_question_stays_open_and_its_sender_gets_the_answer_too(node, ana, coder):
    bea = Agent(node, "bea")
    id = ana.send("coder", "Which? [[once touch started]] [[once wait never]]", choices=("Red", "Blue"))
    work = await started(coder)
    bea.send("coder", "[[say Blue]]", conversation_id=id, priority="urgent")
    await work
    assert (bea.posts(), question_on(node, id)["answer"]) == (["Blue"], "Blue")


@pytest.mark.long
async def test_a_result_reaches_the_asker_whose_question_has_had_its_one_answer(node, ana, coder):
    ada = Person(node)
    ana.send("coder", '[[tool comm_send {"to_agent": "human", "body": "May we?"}]]', choices=("Yes", "No"))
    await coder.once()
    ada.answer(ada.threads()[0]["id"], "[[say Yes]]")
    await coder.once()
    assert ana.posts()[1:] == ["Yes"]


@pytest.mark.long
async def test_a_lease_that_lapses_in_a_sleep_is_taken_up_again(node, ana, coder, monkeypatch):
    id = ana.send("coder", "[[touch started]] [[wait go]] [[flood]]")
    work, now = await started(coder), node.spool.clock
    monkeypatch.setattr(node.spool, "clock", lambda: now() + 3600)
    assert delivery(node, id)["status"] == "queued"
    coder.switch("go")
    await work
    assert (delivery(node, id)["status"], len(coder.prompts)) == ("failed", 1)


@pytest.mark.long
async def test_an_answer_outlasts_a_busy_spool(node, tmp_path, caplog):
    object.__setattr__(node.spool.settings, "lock_seconds", 0.05)
    ana, coder = Agent(node, "ana"), Coder(node, tmp_path)
    async with coder.running():
        id = ana.send("coder", "[[touch started]] [[wait go]] [[say First.]]")
        second = ana.send("coder", "[[say Second.]]", conversation_id=id)
        await eventually(lambda: coder.has("started"))
        other = sqlite3.connect(node.spool.home.spool)
        other.execute("BEGIN IMMEDIATE")
        coder.switch("go")
        await eventually(lambda: caplog.text.count("stayed busy") >= 4)
        other.close()
        await eventually(lambda: delivery(node, second)["status"] == "acked")
    assert (ana.posts(), len(coder.prompts)) == (["First.", "Second."], 2)


@pytest.mark.long
async def test_too_many_denials_end_the_asking_and_nothing_else(node, ana, coder, monkeypatch):
    monkeypatch.setattr(turn, "MAX_DENIALS", 1)
    ada = Person(node)
    ana.send("coder", "[[ask touch one]] [[ask touch two]] [[edit three 3]]")
    work = asyncio.create_task(coder.once(permissions="edits", permission_timeout=20))
    (asked,) = await eventually(lambda: [thread for thread in ada.threads() if thread["question"]])
    ada.answer(asked["id"], "Deny")
    await work
    (reply,) = ana.posts()
    assert reply.startswith("Denied: touch one\nDenied: touch two\nWrote three") and "No answer" not in reply


@pytest.mark.long
async def test_an_agent_that_refuses_each_prompt_blocks_a_handoff_only_once(ana, coder):
    coder.switch("quota")
    id = offer(ana, "[[say Done.]]")
    for _ in range(2):
        with pytest.raises(Unavailable):
            await coder.once()
    # Real agents store a session only once it has had a prompt.
    for session in (coder.state / "sessions").iterdir():
        session.unlink()
    coder.switch("quota", on=False)
    await coder.once()
    assert (moves(ana, id), last_note(ana, id)) == (["offer", "accept", "block", "accept", "submit"], "")


async def test_mail_after_a_cancellation_is_not_told_to_finish_the_work(ana, coder):
    id = offer(ana, "Paint it.")
    ana.send("coder", "In red. [[once touch started]] [[once wait never]]", conversation_id=id, priority="high")
    work = await started(coder)
    ana.handoffs.cancel(id)
    ana.send("coder", "How far did you get?", conversation_id=id)
    await work
    assert "In red" not in coder.prompts[1] and "no longer yours" in coder.prompts[1]


async def test_an_update_that_crosses_the_submission_is_still_acted_on(network, tmp_path):
    laptop, desk = network.mesh("laptop", "desk")
    ana, coder = Agent(laptop, "ana"), Coder(desk, tmp_path)
    network.settle()
    id = offer(ana, "[[say Painted.]]", "coder@desk")
    network.settle()
    await coder.once()
    ana.handoffs.update(id, "[[say Varnished.]]")
    for _ in range(2):
        network.settle()
        await coder.once()
    assert (moves(ana, id), ana.posts()) == (["offer", "update", "accept", "submit"], ["Varnished."])


@pytest.mark.long
async def test_work_that_ended_while_its_home_was_gone_is_submitted_to_the_next(network, tmp_path):
    laptop, desk = network.mesh("laptop", "desk")
    ana, coder = Agent(laptop, "ana"), Coder(desk, tmp_path)
    network.settle()
    id = offer(ana, "[[touch started]] [[wait go]] [[say Painted.]]", "coder@desk")
    network.settle()
    work = await started(coder)
    network.settle()
    laptop.stop()
    admin.revoke(desk.spool, "laptop")
    network.settle()
    coder.switch("go")
    await work
    move_handoff(desk.spool, id)
    await coder.once()
    assert Agent(desk, "coder").handoffs.show(id)["state"] == "submitted"


async def test_an_offer_whose_notice_another_reader_took_is_found_at_the_start(node, ana, coder):
    id = offer(ana, "[[say Done.]]")
    Agent(node, "coder").mail()
    await coder.once()
    assert moves(ana, id) == ["offer", "accept", "submit"]


async def test_handoffs_that_wait_for_their_home_hold_up_no_other_mail(network, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_PAUSED", 2)
    laptop, desk = network.mesh("laptop", "desk")
    ana, bea, coder = Agent(laptop, "ana"), Agent(desk, "bea"), Coder(desk, tmp_path)
    network.settle()
    for _ in range(4):
        offer(ana, "Paint it.", "coder@desk,bea@desk")
    only(network, laptop, desk)
    bea.send("coder", "[[say Here.]]")
    await coder.once()
    assert bea.posts() == ["Here."]


async def test_the_first_of_very_many_answers_stays_in_the_proof(ana, coder, monkeypatch):
    monkeypatch.setattr(records, "MAX_ENTRIES", 3)
    id = offer(ana, "[[say Painted.]]")
    for number in range(4):
        ana.send("coder", f"[[say Coat {number}.]]", conversation_id=id)
    await coder.once()
    proof = ana.handoffs.show(id)["proof"]
    assert proof.startswith("Painted.") and "left out" in proof and proof.endswith("Coat 3.")


def test_an_answer_of_many_empty_lines_is_read_at_once():
    began = time.process_time()
    assert prompts.why_blocked("Done." + "\n" * 50_000 + "Bye.") is None
    assert time.process_time() - began < 1


@needs_git
@pytest.mark.long
async def test_what_git_had_to_say_reaches_the_model_after_a_failed_start(node, ana, tmp_path):
    theirs = Repo.create(tmp_path / "theirs")
    ours, coder = theirs.clone(tmp_path / "ours"), Coder(node, tmp_path, theirs.path)
    ours.git("checkout", "-b", "fix")
    ours.commit("Try")
    offer(ana, "[[say Done.]]", branch="fix", repo=ours.path)
    coder.switch("login")
    with pytest.raises(Unavailable):
        await coder.once(worktree=True)
    coder.switch("login", on=False)
    await coder.once(worktree=True)
    assert "starts from the sender's branch" in coder.prompts[0]


@needs_git
@pytest.mark.long
async def test_a_session_does_not_go_on_in_another_folder_as_if_nothing_had_changed(node, ana, tmp_path):
    coder = Coder(node, tmp_path, Repo.create(tmp_path / "theirs").path)
    id = offer(ana, f"{commit('One')} [[once touch started]] [[once wait never]] [[recall]]")
    work = await started(coder, worktree=True)
    work.cancel()
    await asyncio.wait([work])
    await coder.once()
    assert (ana.handoffs.show(id)["proof"], "--worktree" in last_note(ana, id)) == ("Earlier: nothing", True)


async def test_work_that_is_cancelled_and_reopened_is_not_given_as_new(ana, coder):
    id = offer(ana, "[[once touch started]] [[once wait never]] [[say Done.]]")
    work = await started(coder)
    ana.handoffs.cancel(id)
    ana.handoffs.reopen(id, "After all.")
    await work
    assert (ana.handoffs.show(id)["proof"], "do not do it twice" in coder.prompts[1]) == ("Done.", True)


async def test_conversations_that_start_together_share_the_turns_of_the_hour(ana, coder):
    for _ in range(2):
        ana.send("coder", "[[say Done.]]")
    await coder.once(max_turns=1)
    assert ana.posts() == ["Done."]


async def test_a_worker_whose_spool_was_upgraded_ends_so_that_its_service_restarts_it(node, ana, coder):
    work = asyncio.create_task(coder.forever())
    await eventually(lambda: node.agent("coder@laptop")["activity"] == "idle")
    ana.send("coder", "Hello")
    with contextlib.closing(sqlite3.connect(node.spool.home.spool)) as other:
        other.execute("PRAGMA user_version = 9999")
    with pytest.raises(AgentCommError, match="Upgrade agent-comm"):
        await asyncio.wait_for(work, 60)
