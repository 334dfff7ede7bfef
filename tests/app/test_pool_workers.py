"""The SDK and the MCP server as workers of a pool."""

import pytest

from agent_comm.mcp.session import AgentSession
from agent_comm.node.agents import registry
from agent_comm.node.mail import cancelling, pulse, queries, send, status
from agent_comm.node.mail.messages import Draft
from support import refused, wait_until


@pytest.fixture
def quick_pulse(monkeypatch):
    monkeypatch.setattr(pulse, "INTERVAL_SECONDS", 0.01)


def assignment(node, id, agent):
    with node.spool.read() as db:
        return queries.inbox_delivery(db, id, agent)


def test_a_client_gives_signs_of_life_for_its_task_until_it_is_closed(node, quick_pulse, monkeypatch):
    ana, bob = node.client("ana"), node.client("bob", capabilities=["work"])
    id = ana.send("pool:work", "x")
    bob.poll(lease_seconds=3600)
    first = assignment(node, id, "bob").pulse_until
    wait_until(lambda: assignment(node, id, "bob").pulse_until > first)
    monkeypatch.setattr(pulse, "TIMEOUT_SECONDS", 0.3)
    wait_until(lambda: assignment(node, id, "bob").pulse_until < first)
    bob.close()
    cy = node.client("cy", capabilities=["work"])
    assert [(task.id, task.attempt) for task in cy.poll(wait=30)] == [(id, 2)]


def test_the_command_line_polls_without_a_pulse_since_it_ends_before_the_work(node):
    node.json("register", "bob", "-c", "work")
    id = node.client("ana").send("pool:work", "x")
    assert node.json("poll", "bob")["count"] == 1
    assert assignment(node, id, "bob").pulse_until is None


def test_slots_are_kept_beside_other_metadata(node):
    ana, bob = node.client("ana"), node.client("bob", capabilities=["work"], metadata={"gpu": True}, slots=2)
    assert node.json("register", "bob", "--slots", "3")["agent"]["metadata"] == {"gpu": True, "slots": 3}
    ana.send_many({"to": "pool:work", "body": body} for body in "abcd")
    assert [task.body for task in bob.poll()] == ["a", "b", "c"]


@pytest.mark.parametrize(("written", "slots"), [(2, 2), ("2", 2), (2.0, 2), (True, 1), (-2, 1), ("many", 1), ([2], 1)])
def test_slots_in_metadata_count_as_a_model_may_write_them(node, written, slots):
    bob = node.client("bob", capabilities=["work"], metadata={"slots": written})
    node.client("ana").send_many({"to": "pool:work", "body": body} for body in "abc")
    assert len(bob.poll()) == slots


@pytest.mark.parametrize("slots", [0, 1001, "two"])
def test_a_number_of_slots_that_makes_no_sense_is_refused(node, slots):
    with refused("invalid_input", "number of slots"):
        node.client("bob", slots=slots)


def test_a_client_learns_that_it_should_stop_and_the_ack_of_the_notice_frees_its_slot(node):
    ana, bob = node.client("ana"), node.client("bob", capabilities=["work"])
    first, second = ana.send_many({"to": "pool:work", "body": body} for body in "ab")
    (task,) = bob.poll(lease_seconds=3600)
    assert (task.is_task, bob.should_stop(task)) == (True, False)
    cancelling.cancel(node.spool, first)
    (notice,) = bob.poll()
    assert (notice.is_task, bob.should_stop(task), bob.should_stop(first)) == (False, True, True)
    bob.ack(notice.id)
    assert ([task.id for task in bob.poll()], ana.status(first)["status"]) == ([second], "failed")
    with refused("unknown_message"):
        bob.should_stop("no-such-id")


def test_a_server_stops_renewing_a_cancelled_task(spool, clock):
    registry.register(spool, "bob", "work")
    session, id = AgentSession(spool, "bob", clock), send.send(spool, "ana", Draft("pool:work", "x")).id
    session.track(1, "bob", session.mailbox.take("bob"), renew=True)

    def status_after_two_leases():
        for _ in range(4):
            clock.advance(spool.settings.lease_seconds / 2)
            session.tend()
        return status.message_status(spool, id)["status"]

    assert status_after_two_leases() == "leased"
    cancelling.cancel(spool, id)
    assert status_after_two_leases() == "failed"


@pytest.mark.long
@pytest.mark.anyio
async def test_a_model_sets_its_slots_and_is_told_what_to_do_with_a_task(node):
    ana = node.client("ana")
    ids = ana.send_many({"to": "pool:work", "body": body} for body in "abc")
    async with node.mcp("--agent", "bob") as call:
        await call("comm_register_agent", capabilities=["work"], metadata={"slots": 2})
        polled = await call("comm_poll")
        assert [(task["id"], task["to"]) for task in polled["messages"]] == [(id, "pool:work") for id in ids[:2]]
        assert "comm_send with reply_to and ack" in polled["note"]
        assert assignment(node, ids[0], "bob").pulse_until
        assert "note" not in await call("comm_poll")
