"""A coding agent as a pool's worker, and a turn whose message is cancelled."""

import pytest

from agent_comm.bridges.worker import prompts
from agent_comm.node.agents import registry
from agent_comm.node.mail import cancelling, inbox, queries
from agent_comm.node.person import admin
from agent_comm.node.person import inbox as persons_inbox
from support.bridging import bodies, delivery, eventually
from support.workers import is_gone

pytestmark = pytest.mark.anyio


@pytest.fixture
def ana(node):
    return node.client("ana")


async def test_each_slot_is_a_session_and_a_tasks_status_shows_its_step(node, ana, coder):
    registry.register(node.spool, "coder", "work", slots=3)
    ids = [ana.send("pool:work", f"[[step Part {n}]] [[wait go]] [[say {n}]]") for n in "123"]
    async with coder.running(slots=3):
        await eventually(lambda: [delivery(ana, id).get("step") for id in ids] == ["Part 1", "Part 2", "Part 3"])
        coder.switch("go")
        await eventually(lambda: all(delivery(ana, id)["status"] == "acked" for id in ids))
    assert sorted(bodies(ana)) == ["1", "2", "3"]
    assert "to pool:work, which has given this task to you" in coder.prompts[0]


async def test_a_cancel_ends_the_turn_its_commands_and_its_request_and_the_next_turn_is_told(node, ana, coder):
    admin.add(node.spool, "ada")
    id = ana.send("coder", "[[narrate Half]] [[child pid]] [[ask touch unwanted]]")
    async with coder.running():
        (thread,) = await eventually(lambda: persons_inbox.threads(node.spool, "ada")["threads"])
        (request,) = persons_inbox.thread(node.spool, "ada", thread["conversation_id"], 9)[0].messages
        cancelling.cancel(node.spool, id)
        await eventually(lambda: delivery(ana, id)["status"] == "failed")
        await eventually(lambda: is_gone(int((coder.state / "pid").read_text())))
        with node.spool.read() as db:
            assert queries.closed_question(db, queries.header(db, request.id)["seq"])
        assert ana.poll() == []
        ana.send("coder", "[[say Next]]", conversation_id=id)
        assert await eventually(lambda: bodies(ana)) == ["Next"]
    assert prompts.WITHDRAWN in coder.prompts[1] and "unwanted" not in coder.prompts[1]
    assert not (coder.folder / "unwanted").exists()


async def test_a_stop_notice_from_before_the_bridge_started_begins_no_turn(node, ana, coder):
    id = ana.send("coder", "Never mind")
    inbox.poll(node.spool, "coder")
    cancelling.cancel(node.spool, id)
    assert ((await coder.once()).processed, coder.starts) == (1, [])
    assert (inbox.count_waiting(node.spool, "coder"), delivery(ana, id)["status"]) == (0, "failed")
