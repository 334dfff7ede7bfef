"""A worker and handoffs, with the stand-in agent and real git. Nodes talk on the network in memory."""

import asyncio
import sys

import pytest

from agent_comm.bridges.target import Unavailable
from agent_comm.node.agents import access
from agent_comm.node.mail import trust_admin
from support import acp_agent
from support.bridging import eventually
from support.network import only, through_hub
from support.repositories import Repo, needs_git
from support.teams import Agent, set_rule
from support.workers import Coder, commit, last_note, moves, offer

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="the agent runs sh commands")]


@pytest.fixture
def ana(node):
    return Agent(node, "ana")


@pytest.fixture
def clones(tmp_path):
    """The project on desk, and ana's clone of it, which is on a branch with one commit of its own."""
    theirs = Repo.create(tmp_path / "theirs")
    ours = theirs.clone(tmp_path / "ours")
    ours.git("checkout", "-b", "fix")
    ours.commit("Try")
    return ours, theirs


def worktrees(repo):
    return repo.git("worktree", "list", "--porcelain").count("worktree ") - 1


async def test_an_offer_is_accepted_and_submitted_and_a_reopening_goes_on_in_its_session(ana, coder, tmp_path):
    (spec := tmp_path / "spec.txt").write_text("in red")
    id = offer(ana, "Paint it. [[files]]", proof_bar="A photo", dead_ends=["Blue"], attachments=[spec])
    await coder.once()
    shown = ana.handoffs.show(id)
    assert (shown["state"], shown["owner"], shown["proof"]) == ("submitted", "coder", "spec.txt: in red")
    (first,) = coder.prompts
    assert f"You own the handoff {id} from ana@laptop" in first and "Dead ends:\n- Blue" in first
    ana.handoffs.reopen(id, "Darker. [[say Darker now.]]")
    await coder.once()
    assert (ana.handoffs.show(id)["proof"], "Paint it" in coder.prompts[1]) == ("Darker now.", False)
    ana.handoffs.approve(id)
    await coder.once()
    assert moves(ana, id) == ["offer", "accept", "submit", "reopen", "submit", "approve"]
    assert (len(coder.prompts), len(acp_agent.calls(coder.state, "session/new")), ana.posts()) == (2, 1, [])


async def test_a_correction_during_the_work_is_part_of_the_one_submission(node, ana, coder):
    id = offer(ana, "[[say Painted.]]")
    Agent(node, "bea").send("coder", "[[say And varnished.]]", conversation_id=id)
    await coder.once()
    assert moves(ana, id) == ["offer", "accept", "submit"]
    assert ana.handoffs.show(id)["proof"] == "Painted.\n\nAfter the message from bea:\nAnd varnished."


@pytest.mark.parametrize(
    ("objective", "reason"),
    [
        ("[[say **BLOCKED:** No paint.]]", "No paint."),
        ("[[silent]]", "ended its turn without an answer."),
        ("[[say Half]] [[stop max_tokens]]", "reached its model's limit on tokens."),
        pytest.param("[[crash]]", "exited with status 3: boom", marks=pytest.mark.long),
    ],
)
async def test_work_that_cannot_be_finished_is_blocked_with_the_reason_until_there_is_news(
    ana, coder, objective, reason
):
    id = offer(ana, objective)
    async with coder.running():
        await eventually(lambda: "block" in moves(ana, id))
        assert last_note(ana, id).endswith(reason)
        ana.handoffs.update(id, objective="[[say Done.]]")
        await eventually(lambda: "submit" in moves(ana, id))
    assert moves(ana, id) == ["offer", "accept", "block", "update", "accept", "submit"]


async def test_a_missing_log_in_blocks_once_and_the_work_starts_by_itself_afterwards(ana, coder):
    coder.switch("login")
    id = offer(ana, "[[say Done.]]")
    for _ in range(2):
        with pytest.raises(Unavailable):
            await coder.once()
    assert "log" in last_note(ana, id)
    coder.switch("login", on=False)
    await coder.once()
    assert moves(ana, id) == ["offer", "accept", "block", "accept", "submit"]


async def test_cancelling_ends_the_turn(ana, coder):
    id = offer(ana, "[[touch started]] [[wait never]]")
    work = asyncio.create_task(coder.once())
    await eventually(lambda: coder.has("started"))
    ana.handoffs.cancel(id)
    await work
    assert (moves(ana, id), len(acp_agent.calls(coder.state, "session/cancel")) > 0) == (
        ["offer", "accept", "cancel"],
        True,
    )


async def test_work_is_reassigned_to_a_worker_and_away_from_it_which_ends_the_turn(node, ana, coder):
    Agent(node, "bob").handoffs.accept(id := offer(ana, "[[touch started]] [[wait never]]", "bob"))
    ana.handoffs.reassign(id, "coder", deadline="2d")
    work = asyncio.create_task(coder.once())
    await eventually(lambda: coder.has("started"))
    ana.handoffs.reassign(id, "bob")
    await work
    (prompt,) = coder.prompts
    assert "The handoff's deadline: in " in prompt and acp_agent.calls(coder.state, "session/cancel")
    assert moves(ana, id)[-3:] == ["accept", "recall", "reassign"]


async def test_a_new_deadline_alone_starts_no_turn(ana, coder):
    id = offer(ana, "[[say BLOCKED: No paint.]]")
    await coder.once()
    ana.handoffs.update(id, deadline="1h")
    await coder.once()
    assert len(coder.prompts) == 1


async def test_an_answer_too_long_for_a_proof_goes_whole_as_a_file(ana, coder):
    id = offer(ana, "[[run seq 3000]]")
    await coder.once()
    shown = ana.handoffs.show(id)
    (whole,) = shown["files"][-1]["attachments"]
    assert shown["proof"].endswith("the whole answer is in answer.md)")
    with open(whole["path"]) as file:
        assert file.read().split() == [str(number) for number in range(1, 3001)]


async def test_a_sole_candidate_works_while_the_home_sleeps_and_a_rival_waits_for_its_word(network, tmp_path):
    hub, laptop, desk = through_hub(network)
    ana, bob, coder = Agent(laptop, "ana"), Agent(hub, "bob"), Coder(desk, tmp_path)
    network.settle()
    alone, won, lost = (offer(ana, "[[say Done.]]", to) for to in ("coder@desk", *["coder@desk,bob@hub"] * 2))
    network.settle()
    bob.handoffs.accept(lost)
    only(network, hub, laptop)
    bob.handoffs.decline(won)
    only(network, hub, laptop)
    laptop.stop()
    await coder.once()
    assert [moves(Agent(desk, "coder"), id)[1:] for id in (alone, won, lost)] == [
        ["accept", "submit"],
        *[["accept"]] * 2,
    ]
    assert len(coder.prompts) == 1
    only(network, hub, laptop, desk)
    await coder.once()
    network.settle()
    owners = [(shown["state"], shown["owner"]) for shown in map(ana.handoffs.show, (alone, won, lost))]
    assert owners == [("submitted", "coder@desk"), ("submitted", "coder@desk"), ("accepted", "bob@hub")]
    assert len(coder.prompts) == 2


async def test_a_guest_starts_nothing_and_interrupts_nothing_without_a_rule(network, tmp_path):
    (desk,) = network.mesh("desk")
    eve, ana, coder = Agent(network.add("visitor", desk, guest=True), "eve"), Agent(desk, "ana"), Coder(desk, tmp_path)
    network.settle()
    # Or its urgent mail would not get as far as the worker.
    trust_admin.grant(desk.spool, "eve@visitor", "3")
    ana.send("coder", "[[touch started]] [[wait go]] [[say Whole.]]", conversation_id="shared")
    work = asyncio.create_task(coder.once())
    await eventually(lambda: coder.has("started"))
    refused = eve.send("coder@desk", "Stop.", conversation_id="shared", priority="urgent")
    network.settle()
    # Whoever answers this has looked at the guest's mail before.
    ana.send("coder", "[[run touch ../agent/go]] [[say Other.]]")
    await work
    network.settle()
    assert (sorted(ana.posts()), eve.device.delivery(refused)["last_error"]) == (["Other.", "Whole."], access.REFUSAL)
    set_rule(Agent(desk, "coder"), "allow", "eve@visitor")
    eve.send("coder@desk", "[[say Welcome.]]")
    network.settle()
    await coder.once()
    assert "eve@visitor (an agent on a guest's device)" in coder.prompts[-1]


@needs_git
@pytest.mark.long
async def test_a_worktree_goes_only_when_its_commits_are_back_and_comes_again_for_a_reopening(
    network, clones, tmp_path
):
    (ours, theirs), (hub, laptop, desk) = clones, through_hub(network)
    ana, coder = Agent(laptop, "ana"), Coder(desk, tmp_path, theirs.path)
    network.settle()
    only(network, hub, laptop)
    id = offer(ana, f"{commit('One')} [[cwd]]", "coder@desk", branch="fix", repo=ours.path)
    network.settle(seconds=4)
    only(network, hub, desk)
    await coder.once(worktree=True)
    network.settle(seconds=4)
    await coder.once(worktree=True)
    assert (worktrees(theirs), theirs.subjects(), theirs.git("status", "--short")) == (1, ["Begin"], "")

    only(network, hub, laptop, desk)
    await coder.once(worktree=True)
    assert worktrees(theirs) == 0
    folder = ana.handoffs.show(id)["proof"].split()[-1]
    ana.handoffs.reopen(id, "[[run echo Two >Two]] [[cwd]]")
    network.settle()
    await coder.once(worktree=True)
    network.settle()
    assert ana.handoffs.show(id)["proof"].split()[-1] == folder
    branch = ana.handoffs.fetch(id, repo=ours.path)["branch"]
    assert (ours.subjects(branch)[1:], "Two" in ours.files(branch)) == (["One", "Try", "Begin"], True)


@needs_git
@pytest.mark.long
async def test_commits_after_the_submission_reach_the_creator_whoever_asked_for_them(node, ana, clones, tmp_path):
    (ours, theirs), bea = clones, Agent(node, "bea")
    coder = Coder(node, tmp_path, theirs.path)
    id = offer(ana, f"{commit('One')} [[say Done.]]", branch="fix", repo=ours.path)
    await coder.once(worktree=True)
    bea.send("coder", f"{commit('Two')} [[say Also done.]]", conversation_id=id)
    await coder.once(worktree=True)
    assert bea.posts()[0].strip() == "Also done."
    assert "request in this conversation came from bea. 2 commits" in ana.posts()[-1]
    assert ours.subjects(ana.handoffs.fetch(id, repo=ours.path)["branch"]) == ["Two", "One", "Try", "Begin"]


@needs_git
async def test_a_branch_that_cannot_be_checked_out_blocks_with_the_cause(node, ana, clones, tmp_path):
    ours, theirs = clones
    coder, base = Coder(node, tmp_path, theirs.path), ours.head()
    ours.commit("Try again")
    id = offer(ana, "[[say Done.]]", branch="fix", base=base, repo=ours.path)
    await coder.once()
    assert "--worktree" in last_note(ana, id)
    ana.handoffs.update(id, "It has the flag now.")
    await coder.once(worktree=True)
    assert (ana.handoffs.show(id)["state"], base[:12] in last_note(ana, id), coder.starts) == ("blocked", True, [])
    theirs.git("fetch", ours.path, f"{base}:refs/heads/base")
    ana.handoffs.update(id, "It has the commit now.")
    await coder.once(worktree=True)
    assert ana.handoffs.show(id)["proof"] == "Done."


@needs_git
@pytest.mark.long
async def test_the_commits_of_plain_mail_go_with_the_reply_once(node, ana, clones, tmp_path):
    ours, theirs = clones
    coder = Coder(node, tmp_path, theirs.path)
    async with coder.running(worktree=True, idle_timeout=0.5):
        id = ana.send("coder", f"{commit('One')} [[say Done.]]")
        ana.send("coder", "[[say Nothing more.]]", conversation_id=id)
        await eventually(lambda: len(coder.prompts) == 2 and worktrees(theirs) == 0)
    first, second = ana.mail()
    assert (ours.subjects(ours.take(first.attachments[0].path)), "1 commit" in first.body) == (["One", "Begin"], True)
    assert (second.body, second.attachments) == ("Nothing more.", [])
